"""What arrays can tell about a group and a domain, which spares most domains a try."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.cluster import Cluster
from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.priorities import Priorities
from moorage.engine.cycle.filters import passing
from moorage.engine.cycle.group.members import Members
from moorage.engine.decision import Refused
from moorage.framework.profile import Profile
from moorage.model.pod import Pod
from moorage.model.selectors import Selector

FREE = -math.inf  # The bound of a domain that may take the group with no eviction.
FREE_SOON = -(2.0**62)  # That of one which may take it once its terminating pods are gone.
MOST_SHAPES, MOST_TOTALS = 4, 8
BOUNDING = "the search for a domain"
ROUNDING = 1e-9  # It must rule out nothing.

Floats = NDArray[np.float64]


class Domain(NamedTuple):
    """Nodes to which all members go. By default, all nodes."""

    selector: Selector | None = None
    tiers: Sequence[
        Sequence[str]
    ] = ()  # If given, just the nodes of these names, each list filled before the next.

    def nodes(self, cluster: Cluster) -> Nodes:
        nodes = cluster.nodes
        if self.tiers:
            return nodes.select(nodes.named(name for tier in self.tiers for name in tier))
        return nodes if self.selector is None else nodes.select(nodes.matching(self.selector))

    def __str__(self) -> str:
        requirements = self.selector.requirements if self.selector else ()
        return ",".join(f"{each.key}={each.values[0]}" for each in requirements if each.operator == "In")


class Bounded(NamedTuple):
    highest: (
        float  # The least priority that its highest victim can have. Infinite if no eviction can be enough.
    )
    members: float  # About how many it has free room for.
    domain: Domain


class DomainBounds:
    """How many members of each common shape each node could hold at most. Use it within one step."""

    def __init__(self, members: Members) -> None:
        attempt = members.attempt
        self._cluster, self._priorities = attempt.state.cluster, [FREE]
        self._levels: dict[str, Floats] = {}
        self.refusers: set[str] = set()  # The plugins on whose account a domain may be ruled out.
        # How much is needed of something, and the room for it by priority evicted and by node.
        self._needs: list[tuple[float, Floats]] = []
        shapes = sorted(members.by_shape.values(), key=len, reverse=True)
        for entries in (each for each in shapes[:MOST_SHAPES] if len(each) > members.spare):
            entry, profile = entries[0], attempt.profile_of(entries[0])
            self.refusers.update(plugin.name for plugin in profile.resource_filters)
            possible = may_ever_use(self._cluster, profile, entry.item, self.refusers)
            wanted = members.wanted(entry)
            slots = slots_for(wanted, {name: self._by_level(name) for name in wanted}, attempt.size)
            self._needs.append((len(entries) - members.spare, np.atleast_2d(slots * possible)))
        if len(shapes) > 1 and not members.spare:
            totals = Counter[str]()
            for entries in shapes:
                self._cluster.spend(2 + len(entries[0].item.requests), BOUNDING)
                totals.update(
                    {name: each * len(entries) for name, each in members.wanted(entries[0]).items()}
                )
            for name in list(totals)[:MOST_TOTALS]:
                self._needs.append((1 - ROUNDING, self._by_level(name) / totals[name]))

    def of(self, domain: Domain) -> Bounded:
        nodes = domain.nodes(self._cluster)
        self._cluster.spend(15 + len(nodes) // 20, BOUNDING)
        enough, members = np.ones(len(self._priorities), np.bool_), 0.0
        for needed, room in self._needs:
            total = nodes.take(room).sum(axis=1)
            enough &= total >= needed
            members += min(total[0], needed)
        return Bounded(self._priorities[int(enough.argmax())] if enough.any() else math.inf, members, domain)

    def _by_level(self, resource: str) -> Floats:
        """What is free now, then once terminating pods are gone, and then with each priority in turn evicted."""
        if resource not in self._levels:
            nodes, priorities = self._cluster.nodes, self._cluster.index(Priorities)
            self._cluster.spend(10 + len(nodes) // 100, BOUNDING)
            free = nodes.free(resource).astype(float)
            soon = free + nodes.counts(priorities.terminating[resource])
            freed = dict(priorities.freed(nodes, [resource], math.inf))
            self._priorities = [FREE, FREE_SOON, *freed]
            self._levels[resource] = np.maximum(
                [free, soon, *(soon + each[resource] for each in freed.values())], 0
            )
        return self._levels[resource]


def slots_for(wanted: Mapping[str, int], free: Mapping[str, NDArray[np.number]], most: float) -> Floats:
    """How many pods that want that much fit into what is free."""
    slots = np.array(float(most))
    for name, amount in wanted.items():
        slots = np.minimum(slots, np.floor(np.maximum(free[name], 0) / amount + ROUNDING))
    return slots


def may_ever_use(cluster: Cluster, profile: Profile, pod: Pod, refusers: set[str]) -> Mask:
    """The nodes not refused by a filter to which no pod matters. Such filters are added to `refusers`."""
    refusals = list[Refused]()
    passing(cluster, profile, pod, cluster.nodes, refusals)
    contending = {plugin.name for plugin in (*profile.contending, *profile.resource_filters)}
    blind = {plugin.name for plugin in profile.filters} - contending - profile.reading_any_pod
    possible = np.ones(len(cluster.nodes), np.bool_)
    for refusal in refusals:
        if refusal.plugin in blind:
            refusers.add(refusal.plugin)
            possible[refusal.where] = False
    return possible
