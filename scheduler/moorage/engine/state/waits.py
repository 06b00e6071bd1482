"""Pods that are neither refused nor bound, since a plugin or an extender takes its time. They are told so."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from moorage.engine.clock import Clock
from moorage.engine.commands import LONG_SECONDS, STILL_WAITING, Notify
from moorage.engine.outbox import Outbox
from moorage.model.pod import Pod

REPEAT_SECONDS = 1800  # The API server keeps an event for an hour.
MAX_NOTE_LENGTH = 1000
POINTS = ("permit", "pre_bind", "extender")


@dataclass(slots=True)
class _Wait:
    pod: Pod
    point: str
    whom: Callable[[], str]  # As in "for Gate on node n1".
    is_long: bool = False


class Waits:
    def __init__(self, clock: Clock, outbox: Outbox) -> None:
        self._clock, self._outbox = clock, outbox
        self._waits: dict[str, _Wait] = {}

    def counts(self) -> dict[str, int]:
        """Of the long ones."""
        counts = Counter(wait.point for wait in self._waits.values() if wait.is_long)
        return {point: counts[point] for point in POINTS}

    def begin(self, pod: Pod, point: str, whom: Callable[[], str]) -> None:
        """If the pod is waiting already, its time runs on."""
        former = self._waits.get(pod.key)
        self._waits[pod.key] = _Wait(pod, point, whom, former is not None and former.is_long)
        if former is None or former.is_long:
            self._tell_after(LONG_SECONDS, pod.key)

    def end(self, key: str) -> None:
        if self._waits.pop(key, None):
            self._clock.cancel((Waits, key))

    def _tell_after(self, seconds: float, key: str) -> None:
        self._clock.at(self._clock.now + seconds, (Waits, key), partial(self._tell, key))

    def _tell(self, key: str) -> None:
        wait = self._waits[key]
        wait.is_long, pod = True, wait.pod
        note = f"Waiting {wait.whom()}"[:MAX_NOTE_LENGTH]
        self._outbox.send(Notify(pod, "Normal", STILL_WAITING, "Scheduling", note, pod.spec.scheduler_name))
        self._tell_after(REPEAT_SECONDS, key)
