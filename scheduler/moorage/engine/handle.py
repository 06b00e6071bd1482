"""One plugin's `self.scheduler`.

A plugin may call it from inside a hook, while the engine is in the middle of a step. So whatever would
move a pod is put off until that step is over.
"""

from functools import partial

from moorage.cluster.nodes import Nodes
from moorage.engine.commands import Problem
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.state.state import EngineState
from moorage.framework.status import Status
from moorage.model.pod import Pod, placed_on


class Handle:
    def __init__(self, state: EngineState, profile: str, plugin: str) -> None:
        self.profile = profile
        self.namespace = state.settings.leader_election.resource_namespace
        self._state, self._plugin, self._soon = state, plugin, state.outbox.soon

    @property
    def now(self) -> float:
        return self._state.clock.now

    def refusal(self, pod: Pod, node_name: str) -> Status | None:
        cluster = self._state.cluster
        node = cluster.only(node_name)
        if not len(node):
            return Status.unresolvable("the node is not in the cluster")
        with cluster.trial() as trial:
            trial.remove(pod)
            unplaced = placed_on(pod, "") if pod.node_name else pod
            return refusal_of(cluster, self._state.holds, self._state.profiles[self.profile], unplaced, node)

    def activate(self, pod: Pod) -> None:
        self._soon(partial(self._state.pending.queue.activate, pod.key))

    def allow(self, pod: Pod) -> None:
        self._soon(partial(self._state.assumptions.allow, pod, self._plugin))

    def reject(self, pod: Pod, reason: str) -> None:
        self._soon(partial(self._state.assumptions.reject, pod, self._plugin, reason))

    def hold(self, pod: Pod, node_name: str, seconds: float) -> None:
        if pod.key not in self._state.cluster.pods:
            self._state.holds.put(pod, node_name, seconds)

    def release(self, key: str) -> None:
        self._state.holds.release(key)

    def held_against(self, pod: Pod, nodes: Nodes) -> list[Pod]:
        return self._state.holds.against(pod, nodes)

    def nominate(self, pod: Pod, node_name: str) -> None:
        if rehearsal := self._state.evictions.rehearsing:
            rehearsal.node_name = node_name
            return
        self._state.holds.put(pod, node_name, None)
        self._state.pending.queue.refile(pod.key)
        # They may not fit any more. Their next attempt renews each nomination or clears it.
        for other in self.nominees(node_name):
            if other.priority < pod.priority:
                self.activate(other)

    def nominated_node(self, pod: Pod) -> str:
        nomination = self._state.holds.nomination(pod.key)
        return nomination.node_name if nomination else ""

    def nominees(self, node_name: str) -> list[Pod]:
        return self._state.holds.nominees(node_name)

    def evict(self, victim: Pod, preemptor: Pod, *, breaks_budget: bool = False) -> None:
        self._state.evictions.request(victim, preemptor, self._plugin, breaks_budget)

    def is_evicting(self, pod: Pod) -> bool:
        return pod.key in self._state.evictions

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self._soon(partial(self._state.outbox.warn, pod, reason, note))

    def log_error(self, message: str) -> None:
        self._soon(partial(self._state.outbox.send, Problem(f"{self._plugin}: {message}")))
