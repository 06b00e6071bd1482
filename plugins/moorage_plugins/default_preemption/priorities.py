"""What the pods of each priority hold on each node, from which preemption tells where to look first."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage import Index, Mask, Nodes, Pod, Tallies


class Priorities(Index):
    """How many running pods have each. Where all have the same, preemption costs no more than this."""

    def __init__(self) -> None:
        self.pods: Counter[int] = Counter()

    def below(self, priority: int) -> list[int]:
        return sorted(each for each in self.pods if each < priority)

    def add(self, pod: Pod, sign: int = 1) -> None:
        self.pods[pod.priority] += sign
        if not self.pods[pod.priority]:
            del self.pods[pod.priority]

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)


class Prospects(NamedTuple):
    """For each node, as far as resources can tell."""

    has_victims: Mask
    possible: Mask
    highest: NDArray[np.float64]  # Its highest victim has at least this priority.
    victims: NDArray[np.float64]  # About this many must go, if they are of a size.


class HeldByPriority(Index):
    def __init__(self) -> None:
        self._amounts: Tallies[tuple[int, str]] = Tallies()

    def prospects(self, nodes: Nodes, wanted: Mapping[str, int], priorities: list[int]) -> Prospects:
        """If pods of these priorities, in rising order, may be evicted until what is `wanted` is free."""
        lacking = {name: float(amount) - nodes.free(name) for name, amount in wanted.items()}
        freed = {name: np.zeros(len(nodes)) for name in {*wanted, "pods"}}
        highest, victims = np.full(len(nodes), np.inf), np.zeros(len(nodes))
        for priority in priorities:
            for name, total in freed.items():
                total += nodes.counts(self._amounts[priority, name])
            now = (freed["pods"] > 0) & np.isinf(highest)
            share = np.zeros(len(nodes))
            for name, lack in lacking.items():
                now &= freed[name] >= lack * (1 - 1e-12)  # Floats must not rule out what just fits.
                share = np.maximum(share, lack / np.maximum(freed[name], 1))
            highest[now] = priority
            victims[now] = np.ceil(share * freed["pods"])[now]
        return Prospects(freed["pods"] > 0, np.isfinite(highest), highest, victims)

    def add(self, pod: Pod, sign: int = 1) -> None:
        for name, amount in (*pod.requests.items(), ("pods", 1)):
            self._amounts.add((pod.priority, name), pod.node_name, sign * amount)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)
