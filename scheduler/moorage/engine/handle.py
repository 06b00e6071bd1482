"""One plugin's `self.scheduler`.

A plugin may call it from inside a hook, while the engine is in the middle of a step. So whatever would
move a pod is put off until that step is over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from moorage.engine.assumptions import Assumptions
from moorage.engine.clock import Clock
from moorage.engine.outbox import Outbox
from moorage.engine.waiting import Waiting
from moorage.model.pod import Pod


@dataclass(frozen=True)
class Handle:
    _waiting: Waiting
    _assumptions: Assumptions
    _clock: Clock
    _outbox: Outbox
    _soon: Callable[[Callable[[], None]], None]
    _plugin: str

    @property
    def now(self) -> float:
        return self._clock.now

    def activate(self, pod: Pod) -> None:
        self._soon(partial(self._waiting.queue.activate, pod.key))

    def allow(self, pod: Pod) -> None:
        self._soon(partial(self._assumptions.allow, pod, self._plugin))

    def reject(self, pod: Pod, reason: str) -> None:
        self._soon(partial(self._assumptions.reject, pod, self._plugin, reason))

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self._soon(partial(self._outbox.warn, pod, reason, note))
