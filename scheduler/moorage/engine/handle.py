"""One plugin's `self.scheduler`.

A plugin may call it from inside a hook, while the engine is in the middle of a step. So whatever would
move a pod is put off until that step is over.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from moorage.cluster.state import Cluster
from moorage.engine.assumptions import Assumptions
from moorage.engine.clock import Clock
from moorage.engine.commands import Problem
from moorage.engine.feasibility import refusal_of
from moorage.engine.holds import Holds
from moorage.engine.outbox import Outbox
from moorage.engine.waiting import Waiting
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import Pod, placed_on


@dataclass(frozen=True)
class Handle:
    _cluster: Cluster
    _profiles: Mapping[str, Profile]
    _waiting: Waiting
    _assumptions: Assumptions
    _holds: Holds
    _clock: Clock
    _outbox: Outbox
    _soon: Callable[[Callable[[], None]], None]
    namespace: str
    profile: str
    _plugin: str

    @property
    def now(self) -> float:
        return self._clock.now

    def refusal(self, pod: Pod, node_name: str) -> Status | None:
        nodes = self._cluster.nodes
        node = nodes.select(nodes.named([node_name]))
        if not len(node):
            return Status.unresolvable("the node is not in the cluster")
        with self._cluster.trial() as trial:
            trial.remove(pod)
            unplaced = placed_on(pod, "") if pod.node_name else pod
            return refusal_of(self._cluster, self._holds, self._profiles[self.profile], unplaced, node)

    def activate(self, pod: Pod) -> None:
        self._soon(partial(self._waiting.queue.activate, pod.key))

    def allow(self, pod: Pod) -> None:
        self._soon(partial(self._assumptions.allow, pod, self._plugin))

    def reject(self, pod: Pod, reason: str) -> None:
        self._soon(partial(self._assumptions.reject, pod, self._plugin, reason))

    def hold(self, pod: Pod, node_name: str, seconds: float) -> None:
        if pod.key not in self._cluster.pods:
            self._holds.put(pod, node_name, seconds)

    def release(self, key: str) -> None:
        self._holds.release(key)

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self._soon(partial(self._outbox.warn, pod, reason, note))

    def log_error(self, message: str) -> None:
        self._soon(partial(self._outbox.send, Problem(f"{self._plugin}: {message}")))
