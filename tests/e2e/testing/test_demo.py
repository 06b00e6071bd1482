"""`make demo` and `make sandbox` do what they say."""

import itertools
import re
import signal
import subprocess
import sys
from pathlib import Path

from moorage.testing.control_plane import wait_for

SANDBOX = [sys.executable, "-m", "moorage.testing.sandbox"]

ONLY_B2 = """
from moorage import Plugin, Status

class OnlyB2(Plugin):
    def filter(self, pod, node):
        return None if node.name == "b2" else Status.unschedulable("not b2")
"""


def bash(*lines):
    script = "\n".join(["set -e", "shopt -s expand_aliases", *lines])
    return subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_demo_places_a_deployment_finds_a_refused_pod_a_new_node_and_shows_the_three_rules():
    demo = subprocess.run([sys.executable, "-m", "moorage.testing.demo"], capture_output=True, text=True)

    assert demo.returncode == 0, demo.stderr
    assert len(set(re.findall(r"web-\w+-\w+", demo.stdout))) == 9
    assert "0/6 nodes are available: 6 Insufficient cpu." in demo.stdout
    assert re.search(r"c3 16 CPUs +trainer", demo.stdout)

    def per_node(app):
        lines = re.findall(rf"([abc])\d +\d+ CPUs +({app}-.*)", demo.stdout)
        return [(zone, len(pods.split())) for zone, pods in lines]

    assert "zone zone-a already holds 1 of 4 members; quorum allows 1" in demo.stdout
    assert sorted(sum(count for at, count in per_node("etcd") if at == zone) for zone in "abc") == [1, 2, 2]
    assert len(re.findall(r"etcd-\d (\w+) -> \1", demo.stdout)) == 5
    assert per_node("api") == [("a", 4), ("b", 2), ("c", 2)]
    assert "batch waits: Moorage is keeping this room for another pod" in demo.stdout
    assert "cache-0 is back on d1" in demo.stdout
    assert re.search(r"WARNING uneven.*2 moves would.*Nothing is at risk", demo.stdout, re.DOTALL)


def test_the_sandbox_runs_a_given_plugin_and_the_commands_that_it_prints_work(tmp_path):
    plugin = tmp_path / "only_b2.py"
    plugin.write_text(ONLY_B2)
    with subprocess.Popen([*SANDBOX, "--plugin", plugin], stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            printed = list(itertools.takewhile(lambda line: "Ctrl-C" not in line, sandbox.stdout))
            export, alias, create, show = (
                line for line in printed if re.match("  (export|alias|kubectl)", line)
            )
            bash(export, alias, create)
            wait_for(lambda: re.search(r"hello .* Running .* b2 ", bash(export, alias, show)), "hello on b2")
        finally:
            sandbox.send_signal(signal.SIGINT)

    assert sandbox.returncode == 0
    assert not Path(export.partition("=")[2].strip()).parent.exists()


def test_the_sandbox_ends_with_moorages_own_complaint_about_an_argument():
    sandbox = subprocess.run(
        [*SANDBOX, "--config", "absent.yaml"], capture_output=True, text=True, timeout=120
    )

    assert sandbox.returncode == 1
    assert "absent.yaml" in sandbox.stderr
    assert "Traceback" not in sandbox.stderr


def test_the_example_in_the_manual_runs():
    page = Path(__file__).parents[3] / "docs/internals/control-plane.md"
    (example,) = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    scope = {}

    exec(example, scope)

    assert scope["chosen"] == "large"
