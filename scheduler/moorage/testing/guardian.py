"""A script that cleans up after an owner who could not: `python guardian.py FOLDER`.

It leads the process group that every program of a control plane joins. Its input is a pipe from the owner,
which closes however the owner ends, `kill -9` included.
"""

import os
import shutil
import signal
import sys
import time


def guard(folder: str) -> None:
    sys.stdin.read()
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Leave the group, so as to outlive it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying program may still add a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    # The kernel sends a hang-up to an orphaned group that has a stopped member.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    guard(sys.argv[1])
