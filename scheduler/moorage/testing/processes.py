"""Child processes that log to a file and never outlive their owner."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import urllib3

from moorage.testing.errors import ControlPlaneError
from moorage.testing.waiting import wait_for

_SHARED_MEMORY = Path("/dev/shm")
_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port below those of outgoing connections, so that it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


class Process:
    """A running server. As a context manager it is stopped on the way out."""

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        log_file: Path,
        url: str,
        ready_path: str,
        http: urllib3.PoolManager,
    ) -> None:
        self.pid = child.pid
        self.url = url
        self.log_file = log_file
        self._child = child
        self._ready_path = ready_path
        self._http = http

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        """All that it has written to its output and error streams."""
        return self.log_file.read_text(errors="replace")

    def get(self, path: str) -> str:
        """The body that it serves at a path such as `/metrics`."""
        return self._http.request("GET", self.url + path).data.decode()

    def wait_ready(self, timeout: float = 60) -> Self:
        try:
            wait_for(self._is_ready, f"{self.log_file.stem} to be ready", timeout)
        except TimeoutError:
            raise self.failure() from None
        return self

    def wait(self, timeout: float = 30) -> int:
        """Waits for it to end, and gives its exit code."""
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Sends SIGTERM, and SIGKILL if it is still there after `timeout`. Gives its exit code."""
        self._child.terminate()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    def failure(self) -> ControlPlaneError:
        """The error to raise when it should be serving and is not."""
        state = "is not ready" if self.running else f"exited with code {self._child.returncode}"
        last_lines = self.log().splitlines()[-20:]
        return ControlPlaneError("\n".join([f"{self.log_file.stem} {state}. Its log ends:", *last_lines]))

    def _is_ready(self) -> bool:
        if not self.running:
            raise self.failure()
        try:
            return self._http.request("GET", self.url + self._ready_path).status == 200
        except urllib3.exceptions.HTTPError:
            return False


class ProcessGroup:
    """Processes and a scratch folder that go when `close` is called or this process ends, however it ends.

    The group is not the terminal's, so Ctrl-C reaches only the owner, which can then stop in good order.
    """

    def __init__(self) -> None:
        in_memory = _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).free > 2 << 30
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-", dir=_SHARED_MEMORY if in_memory else None))
        self.processes: list[Process] = []
        self._numbers = itertools.count(1)
        guardian = [sys.executable, "-IS", str(Path(__file__).with_name("guardian.py")), str(self.folder)]
        self._guardian = subprocess.Popen(guardian, stdin=subprocess.PIPE, process_group=0)

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        url: str,
        ready_path: str,
        http: urllib3.PoolManager,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        log_file = self.folder / f"{name}-{next(self._numbers)}.log"
        with log_file.open("wb") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
                process_group=self._guardian.pid,
            )
        self.processes.append(Process(child, log_file, url, ready_path, http))
        return self.processes[-1]

    def close(self) -> None:
        os.killpg(self._guardian.pid, signal.SIGKILL)
        for process in self.processes:
            process.kill()
        self._guardian.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
