"""The tutorial and the examples work outside the checkout, with Moorage installed from its wheel."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.e2e.daemon.test_installed import PIP, ROOT, run, wheel

PAGE = (ROOT / "docs/plugins/plugin-tutorial.md").read_text()
TOOLS = 'pytest() { python -m pytest "$@"; }; mypy() { python -m mypy "$@"; }'


def blocks(language, text=PAGE):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def section(title):
    return PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The reader's folder. Dependencies and tools are borrowed from this Python, to need no network."""
    folder = tmp_path_factory.mktemp("tutorial")
    run(sys.executable, "-m", "venv", "--without-pip", ".venv", cwd=folder)
    next(folder.glob(".venv/lib/*/site-packages")).joinpath("b.pth").write_text(sysconfig.get_path("purelib"))
    install(folder, wheel(folder))
    for name, text in re.findall(r" as `([\w.]+\.(?:py|yaml))`[^\n]*\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(text)
    return folder


def install(folder, source):
    flags = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(folder / ".venv/bin/python", *PIP[1:], "install", *flags, source, cwd=folder)


def shell(folder, *lines):
    script = "\n".join([". .venv/bin/activate", "shopt -s expand_aliases", TOOLS, *lines])
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(["bash", "-c", script], cwd=folder, env=env, **pipes)


def output(folder, *lines, code=0):
    process = shell(folder, *lines)
    text = process.communicate()[0]
    assert process.returncode == code, text
    return text


def follow(folder, title, *before, code=0):
    """Runs the section's commands. Each must print what the page shows, where `...` stands for anything."""
    [session] = blocks("console", section(title))
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        printed = output(folder, *before, command, code=code)
        assert re.search(
            ".*".join(re.escape(part.strip()) for part in shown.split("...")), printed, re.DOTALL
        )


def test_the_plugin_is_listed_and_passes_mypy_strict_which_sees_a_wrong_type(folder):
    follow(folder, "Write")
    (folder / "wrong.py").write_text(
        (folder / "cool_racks.py").read_text().replace("node.labels", "node.lables")
    )
    assert '"Node" has no attribute "lables"' in output(folder, "mypy --strict wrong.py", code=1)


def test_its_tests_pass_and_fail_as_shown_without_the_hint(folder, tmp_path):
    follow(folder, "Test")
    for name in ("cool_racks.py", "test_cool_racks.py"):
        (tmp_path / name).write_text((folder / name).read_text().replace(" | Change.LABELS", ""))
    [message] = blocks("text")
    assert " ".join(message.split()) in output(folder, f"cd {tmp_path}", "pytest -q", code=1)


def test_the_simulation_leaves_one_replica_pending(folder):
    follow(folder, "Simulate", code=1)


def test_it_runs_in_the_sandbox(folder):
    [command] = blocks("sh", section("Run"))
    with shell(folder, f"exec {command}") as sandbox:
        try:
            printed = list(itertools.takewhile(lambda line: "Ctrl-C" not in line, sandbox.stdout))
            pasted = [line for line in printed if re.match("  (export|alias)", line)]
            assert len(pasted) == 2, printed
            follow(folder, "Run", *pasted)
        finally:
            sandbox.send_signal(signal.SIGINT)


def test_the_examples_install_and_only_a_profile_enables_them(folder):
    def enabled(flags=""):
        listed = json.loads(output(folder, f"moorage plugins -o json {flags}"))["plugins"]
        return {each["name"]: each["enabled"] for each in listed if "moorage_examples" in each["source"]}

    examples = ROOT / "plugins" / "examples"
    [config] = blocks("yaml", (examples / "README.md").read_text())
    (folder / "config.yaml").write_text(config)
    install(folder, examples)
    try:
        off = dict.fromkeys(["CoolRacksByNode", "CoolRacksAsArrays", "LoadAware", "PreparedNodes"], False)
        assert enabled() == off
        assert enabled("--config config.yaml") == off | {"LoadAware": True, "PreparedNodes": True}
        # A reader of the tutorial may have installed them.
        output(folder, "moorage plugins --plugin cool_racks.py")
    finally:
        run(folder / ".venv/bin/python", *PIP[1:], "uninstall", "--yes", "moorage-examples", cwd=folder)
