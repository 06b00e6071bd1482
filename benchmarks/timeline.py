"""Tells when each write happened without watching, which would load the API server that both depend on.

etcd numbers every write, and an object's resourceVersion is the number of its last one. So it is enough to
note the current number now and then, and to list the objects afterwards.
"""

import bisect
import time
from typing import NamedTuple

from benchmarks.usage import cpu_seconds
from moorage.testing.control_plane import ControlPlane

INTERVAL = 0.1
_QUIET_SAMPLES = 20
_IDLE_SHARE_OF_A_CORE = 0.05
_MOST_SECONDS_TO_SETTLE = 120
_BACKGROUND_WRITES = 1  # The API server renews a Lease of its own every ten seconds.
# An empty list that bypasses the watch cache, as events do: it costs one read, and gives etcd's revision.
_EMPTY_LIST = "/api/v1/namespaces/kube-public/events"


class Sample(NamedTuple):
    revision: float
    seconds: float  # Since the scheduler was started.
    scheduler_cpu: float
    server_cpu: float


class Timeline:
    """Create it just before starting the scheduler, or with its process ID just before resuming it."""

    def __init__(self, plane: ControlPlane, scheduler_pid: int | None = None) -> None:
        self._plane = plane
        used = cpu_seconds(scheduler_pid) if scheduler_pid else 0
        self.samples = [Sample(self._revision(), 0, used, cpu_seconds(plane.api_server.pid))]
        self._start = time.monotonic()

    def sample(self, scheduler_pid: int) -> None:
        revision = self._revision()
        seconds = time.monotonic() - self._start
        server_cpu = cpu_seconds(self._plane.api_server.pid)
        self.samples.append(Sample(revision, seconds, cpu_seconds(scheduler_pid), server_cpu))

    @property
    def quiet(self) -> bool:
        """Whether the scheduler has lately neither written nor worked."""
        if len(self.samples) <= _QUIET_SAMPLES:
            return False
        then, now = self.samples[-1 - _QUIET_SAMPLES], self.samples[-1]
        idle = now.scheduler_cpu - then.scheduler_cpu < _IDLE_SHARE_OF_A_CORE * (now.seconds - then.seconds)
        return idle and now.revision - then.revision <= _BACKGROUND_WRITES

    def _revision(self) -> int:
        return int(self._plane.client.request("GET", _EMPTY_LIST)["metadata"]["resourceVersion"])


def wait_until_idle(plane: ControlPlane) -> None:
    """Servers that have just started, or just taken many objects, are still filling their caches."""

    def used() -> float:
        return sum(cpu_seconds(process.pid) for process in plane.processes)

    for _ in range(_MOST_SECONDS_TO_SETTLE):
        before = used()
        time.sleep(1)
        if used() - before < 2 * _IDLE_SHARE_OF_A_CORE:
            return


def moment_of(revision: float, samples: list[Sample]) -> Sample:
    """The state at that write, interpolated between the samples around it."""
    index = bisect.bisect_left(samples, revision, key=lambda sample: sample.revision)
    before, after = samples[index - 1], samples[index]
    share = (revision - before.revision) / (after.revision - before.revision)
    return Sample(*(start + share * (end - start) for start, end in zip(before, after, strict=True)))


def first_write(samples: list[Sample]) -> Sample:
    """The first that cannot be the API server's own."""
    return moment_of(samples[0].revision + _BACKGROUND_WRITES + 1, samples)
