"""What the pods of each priority request on each node, from which preemption tells where to look first."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.cluster import Index
from moorage.cluster.nodes import Nodes
from moorage.cluster.tally import Tallies
from moorage.model.pod import Pod

Amounts = dict[str, NDArray[np.float64]]  # By resource, for each node.


class Priorities(Index):
    """Most pods have priority 0. Their requests are what the others leave of the total, and so cost nothing."""

    def __init__(self) -> None:
        self._pods: Counter[int] = Counter()
        self._requested: Tallies[tuple[int, str]] = Tallies()
        self.terminating: Tallies[str] = Tallies()  # By resource, what terminating pods request.

    @property
    def lowest(self) -> float:
        return min(self._pods, default=np.inf)

    def freed(self, nodes: Nodes, resources: Sequence[str], below: float) -> Iterator[tuple[int, Amounts]]:
        """For each priority in rising order, what evicting all pods of at most that priority would free."""
        total = {name: np.zeros(len(nodes)) for name in resources}
        for priority in sorted(each for each in self._pods if each < below):
            self.cluster.spend(len(resources) * (10 + len(nodes) // 100), "the search for victims")
            total = {name: total[name] + self._requested_by(priority, name, nodes) for name in resources}
            yield priority, total

    def _requested_by(self, priority: int, resource: str, nodes: Nodes) -> NDArray[np.int64]:
        if priority:
            return nodes.counts(self._requested[priority, resource])
        others = sum(nodes.counts(self._requested[each, resource]) for each in self._pods if each)
        return nodes.requested(resource) - others

    def add(self, pod: Pod, sign: int = 1) -> None:
        priority = pod.spec.priority
        self._pods[priority] += sign
        if not self._pods[priority]:
            del self._pods[priority]
        if pod.metadata.deletion_timestamp is not None:
            for name, amount in (*pod.requests.items(), ("pods", 1)):
                self.terminating.add(name, pod.node_name, sign * amount)
        if priority:
            for name, amount in (*pod.requests.items(), ("pods", 1)):
                self._requested.add((priority, name), pod.node_name, sign * amount)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)

    def follow_status(self, old: Pod, new: Pod) -> None:
        """Its priority and its requests are the same."""
