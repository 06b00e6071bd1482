"""Pods that the driver has been asked to evict, until the watch shows them terminating or gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from moorage.cluster.cluster import Cluster
from moorage.engine.commands import Evict, Rehearsal
from moorage.engine.outbox import Outbox
from moorage.engine.state.assumptions import Assumptions
from moorage.model.pod import Pod


class Evictions:
    def __init__(self, cluster: Cluster, assumptions: Assumptions, outbox: Outbox) -> None:
        self._cluster, self._assumptions, self._outbox = cluster, assumptions, outbox
        self.rehearsing: Rehearsal | None = None
        self._under_way: dict[str, Evict] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._under_way

    @contextmanager
    def rehearsal(self) -> Iterator[Rehearsal]:
        """Meanwhile nominations and evictions are only noted."""
        self.rehearsing = Rehearsal()
        try:
            yield self.rehearsing
        finally:
            self.rehearsing = None

    def request(self, victim: Pod, preemptor: Pod, plugin: str, breaks_budget: bool = False) -> None:
        if self.rehearsing:
            self.rehearsing.broken_budgets += breaks_budget
            self.rehearsing.victims.append(victim)
        else:
            self._outbox.soon(partial(self._begin, victim, preemptor, plugin))

    def _begin(self, victim: Pod, preemptor: Pod, plugin: str) -> None:
        current = self._cluster.pods.get(victim.key)
        if (
            current is None
            or current.uid != victim.uid
            or current.terminating
            or victim.key in self._under_way
        ):
            return
        # A pod that waits in `permit` has not started, and need only lose its place.
        if not self._assumptions.reject(current, plugin, f"preempted by pod {preemptor.key}"):
            command = self._under_way[victim.key] = Evict(current, preemptor)
            self._outbox.send(command)

    def settle(self, key: str) -> None:
        self._under_way.pop(key, None)

    def failed(self, command: Evict) -> bool:
        """Whether the victim is still there, and so whether the failure matters."""
        current = self._under_way.get(command.victim.key) is command
        if current:
            self.settle(command.victim.key)
        return current
