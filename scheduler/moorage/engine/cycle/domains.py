"""What arrays can tell about a group and a domain, which spares most domains a try."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.priorities import Priorities
from moorage.engine.cycle.attempt import Attempt
from moorage.engine.cycle.filters import passing
from moorage.engine.decision import Refused
from moorage.model.pod import Pod
from moorage_queue import Entry

FREE = -math.inf  # The bound of a domain that may take the group with no eviction.
FREE_SOON = -(2.0**62)  # That of one which may take it once its terminating pods are gone.
MOST_SHAPES = 4
BOUNDING = "the search for a domain"


def shapes_of(entries: list[Entry[Pod]]) -> dict[str, int]:
    """By key, a number that consecutive pods share if they have the same spec, labels and annotations."""
    shapes, number, last = {}, 0, None
    for entry in entries:
        shape = (entry.item.spec, entry.item.labels, entry.item.annotations)
        number += last is not None and shape != last
        shapes[entry.key], last = number, shape
    return shapes


class DomainBounds:
    """How many members of each common shape each node could hold at most. Use it within one step."""

    def __init__(self, attempt: Attempt, shapes: dict[str, int]) -> None:
        self._attempt, self._cluster = attempt, attempt.state.cluster
        spare = len(shapes) - attempt.size
        like = {shape: attempt.entries[key] for key, shape in shapes.items()}
        self._priorities = [FREE]
        self.refusers: set[str] = set()  # The plugins on whose account a domain may be ruled out.
        # For each shape, how many must be placed, and the room for them by priority evicted and by node.
        self._needs = [
            (count - spare, self._room_for(like[shape]))
            for shape, count in Counter(shapes.values()).most_common(MOST_SHAPES)
            if count > spare
        ]

    def of(self, domain: Nodes) -> tuple[float, float]:
        """The least priority that the domain's highest victim can have, and how many members it has free room for.

        The first is FREE if there may be no victim, and infinite if no eviction can make the domain large enough.
        """
        self._cluster.spend(15 + len(domain) // 20, BOUNDING)
        enough, members = np.ones(len(self._priorities), np.bool_), 0.0
        for needed, room in self._needs:
            total = domain.take(room).sum(axis=1)
            enough &= total >= needed
            members += min(total[0], needed)
        return self._priorities[int(enough.argmax())] if enough.any() else math.inf, members

    def _room_for(self, entry: Entry[Pod]) -> NDArray[np.float64]:
        nodes, wanted = self._cluster.nodes, self._attempt.profile_of(entry).enforced_requests(entry.item)
        possible = np.where(self._possible(entry), float(self._attempt.size), 0.0)
        self._cluster.spend(len(wanted) * (10 + len(nodes) // 100), BOUNDING)
        free = {name: nodes.free(name).astype(float) for name in wanted}
        priorities = self._cluster.index(Priorities)
        soon = {name: free[name] + nodes.counts(priorities.terminating[name]) for name in wanted}
        levels, self._priorities = [free, soon], [FREE, FREE_SOON]
        for priority, freed in priorities.freed(nodes, [*wanted], math.inf):
            levels.append({name: soon[name] + freed[name] for name in wanted})
            self._priorities.append(priority)
        room = np.tile(possible, (len(levels), 1))
        for row, amounts in zip(room, levels, strict=True):
            for name, amount in wanted.items():
                fitting = np.floor(
                    np.maximum(amounts[name], 0) / amount + 1e-9
                )  # Rounding must rule out nothing.
                np.minimum(row, fitting, out=row)
        return room

    def _possible(self, entry: Entry[Pod]) -> Mask:
        """Not refused by a filter to which no pod matters, so that neither members nor evictions can help."""
        profile, refusals = self._attempt.profile_of(entry), list[Refused]()
        passing(self._cluster, profile, entry.item, self._cluster.nodes, refusals)
        contending = {plugin.name for plugin in (*profile.contending, *profile.resource_filters)}
        blind = {plugin.name for plugin in profile.filters} - contending - profile.reading_any_pod
        possible = np.ones(len(self._cluster.nodes), np.bool_)
        self.refusers.update(plugin.name for plugin in profile.resource_filters)
        for refusal in refusals:
            if refusal.plugin in blind:
                self.refusers.add(refusal.plugin)
                possible[refusal.where] = False
        return possible
