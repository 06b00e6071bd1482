"""The log's two forms."""

import json
import os
import pty
import subprocess
import sys

SCRIPT = r"""
import logging, structlog
from moorage.daemon import logs

logs.configure()
text = "a\x1b]0;title\x07\nforged"
structlog.get_logger().info("pod waits", message=text)
try:
    raise ValueError(text)
except ValueError:
    logging.getLogger("library").exception(text)
"""


def test_off_a_terminal_each_entry_is_one_line_of_json():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    ours, theirs = map(json.loads, done.stderr.splitlines())
    assert ours.keys() == {"event", "level", "timestamp", "message"}
    assert ours["message"] == theirs["event"] == "a\x1b]0;title\x07\nforged"
    assert (theirs["level"], theirs["logger"]) == ("error", "library")
    assert "ValueError" in theirs["exception"]


def test_on_a_terminal_users_text_can_neither_drive_it_nor_forge_a_line():
    reader, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", SCRIPT], stderr=terminal, check=True)
    os.write(terminal, b"END")
    shown = ""
    while not shown.endswith("END"):
        shown += os.read(reader, 65536).decode()
    os.close(reader)
    os.close(terminal)
    assert r"a\x1b]0;title\x07\nforged" in shown
    assert not any(text in shown for text in ("\x1b]", "\x07", "\nforged", '"event"'))
