import pty
import sys
from contextlib import suppress

import pytest

from moorage.cli import app


def on_a_terminal(monkeypatch, *arguments):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w", encoding="utf-8") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        app(arguments, standalone_mode=False)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, suppress(OSError):  # Linux ends a terminal with EIO.
        while more := reader.read(4096):
            shown += more
    return shown.decode()


@pytest.mark.parametrize("command", [["simulate", "--live", "-n", "a"], ["explain", "a/p"]])
def test_a_terminal_shows_progress_which_is_erased_before_the_last_word(monkeypatch, tmp_path, command):
    shown = on_a_terminal(monkeypatch, *command, "--kubeconfig", str(tmp_path / "none"))
    progress, _, last = shown.rpartition("\x1b[2K")
    assert "Reading the cluster" in progress
    assert last.startswith("moorage: kubeconfig")
