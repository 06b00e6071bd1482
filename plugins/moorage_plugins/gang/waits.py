"""The metrics of gangs that wait."""

from functools import cache
from typing import TYPE_CHECKING

from moorage import Scheduler
from moorage_plugins.gang.formats import GangName

if TYPE_CHECKING:
    from prometheus_client import Gauge, Histogram

BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Waits:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._is_published = scheduler, False
        self.since: dict[GangName, float] = {}

    def publish(self) -> None:
        (waiting, longest, waited), profile = _metrics(), self._scheduler.profile
        waiting.labels(profile).set_function(lambda: len(self.since))
        longest.labels(profile).set_function(self._longest)
        waited.labels(profile)
        self._is_published = True

    def end(self, gang: GangName, is_bound: bool) -> None:
        since = self.since.pop(gang)
        if is_bound and self._is_published:
            _metrics()[2].labels(self._scheduler.profile).observe(max(self._scheduler.now - since, 0))

    def _longest(self) -> float:
        now = self._scheduler.now
        return now - min([now, *self.since.values()])


@cache
def _metrics() -> tuple["Gauge", "Gauge", "Histogram"]:
    from prometheus_client import (
        Gauge,
        Histogram,
    )  # Only the daemon needs it, and it takes a while to import.

    return (
        Gauge(
            "moorage_waiting_gangs", "Gangs that are below their size and have members to place.", ["profile"]
        ),
        Gauge("moorage_gang_longest_wait_seconds", "How long the oldest of them has waited.", ["profile"]),
        Histogram(
            "moorage_gang_wait_seconds",
            "From a gang's first waiting pod to its binding.",
            ["profile"],
            buckets=BUCKETS,
        ),
    )
