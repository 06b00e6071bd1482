"""Work that may be too much for one step, such as waking thousands of entries. It is done in slices."""

from collections import deque
from collections.abc import Iterator
from typing import Protocol

# In units of about a microsecond.
PER_JOB = 500  # Each job may do this much at once, so a small one never waits behind a large one.
PER_TURN = 20_000  # All jobs together may do this much more, until the driver next calls `tick` or `pop`.
_DONE = object()
MOVE_WORK = 15  # To move one entry to another place.


class Meter(Protocol):
    """Counts the queue's work. Its hints add theirs to the same total."""

    total: int

    def add(self, units: int) -> None: ...


class PlainMeter:
    total = 0

    def add(self, units: int) -> None:
        self.total += units


class Backlog:
    """A job is an iterator that adds its work to the meter, and yields wherever it may be paused."""

    def __init__(self, meter: Meter) -> None:
        self.jobs: deque[Iterator[None]] = deque()
        self.spare = PER_TURN
        self._meter = meter

    def begin(self, job: Iterator[None]) -> None:
        """Do as much as is allowed now, and keep the rest for `work_off`."""
        if not self.finish_now(job):
            self.jobs.append(job)

    def finish_now(self, job: Iterator[None]) -> bool:
        """Whether the job came to its end within what is allowed now."""
        own_end = self._meter.total + PER_JOB
        finished = self._run(job, own_end + self.spare)
        self.spare = max(self.spare - max(self._meter.total - own_end, 0), 0)
        return finished

    def work_off(self, units: int) -> None:
        end = self._meter.total + units
        while self.jobs and self._run(self.jobs[0], end):
            self.jobs.popleft()

    def _run(self, job: Iterator[None], end: int) -> bool:
        while self._meter.total < end:
            if next(job, _DONE) is _DONE:
                return True
        return False
