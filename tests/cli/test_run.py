"""Bad input to `moorage run` ends in a message and exit code 2."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from moorage.cli import app

HEAD = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
KUBECONFIG = """
current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: "https://127.0.0.1:%d"}}]
"""


@pytest.fixture
def refused(tmp_path):
    def refused(*args, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "moorage", "run", *args]
        env = {"HOME": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 2, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    return refused


def test_a_wrong_configuration_names_the_file_the_field_and_the_nearest_name(refused):
    message = refused("--config", "my.yaml", files={"my.yaml": HEAD + "profiles: [{schedulerNam: a}]"})
    assert re.search(r"my\.yaml.*schedulerNam\b.*schedulerName", message, re.DOTALL)


def test_a_plugin_file_that_does_not_import_is_named(refused):
    message = refused("--plugin", "mine.py", files={"mine.py": "import no_such_module"})
    assert re.search(r"mine\.py.*no_such_module", message, re.DOTALL)


def test_the_webhook_needs_a_right_address_and_a_folder(refused):
    assert "needs --webhook-cert-dir" in refused("--webhook-listen", ":1")
    assert "--webhook-listen: expected HOST:PORT" in refused(
        "--webhook-listen", "1", "--webhook-cert-dir", "."
    )


def test_the_configurations_kubeconfig_is_named_if_it_is_missing(refused):
    message = refused("--config", "my.yaml", files={"my.yaml": HEAD + "clientConnection: {kubeconfig: nope}"})
    assert message == "moorage: kubeconfig nope: No such file or directory\n"


def test_with_no_kubeconfig_at_all_the_ways_to_give_one_are_listed(refused):
    assert "pass --kubeconfig, set $KUBECONFIG" in refused()


def test_an_address_without_a_port_is_refused(refused):
    assert "--listen: expected HOST:PORT" in refused("--listen", "localhost")


def test_a_port_that_is_taken_is_named(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refused(
            "--kubeconfig", "k", "--listen", f"127.0.0.1:{port}", files={"k": KUBECONFIG % port}
        )
    assert f"cannot listen on 127.0.0.1:{port}" in message


def test_the_flags_are_those_of_the_manual():
    manual = (Path(__file__).parents[2] / "docs/operating/running.md").read_text()
    table = manual.split("## Flags")[1].split("\n## ")[0]
    parameters = get_command(app).commands["run"].params
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert flags == set(re.findall(r"`(--[\w-]+)", table))
