"""`no-room-to-recover`: whether each zone's pods would find resources in the others.

To schedule every pod anew for each zone would take minutes on a large cluster. So the filters are asked once for each
shape of pod, and the pods are then fitted by arithmetic, the most urgent and the largest first.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.groups import Group
from moorage.cluster.nodes import Mask
from moorage.engine.engine import Engine
from moorage.framework.finding import Finding
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import goes_with_its_node
from moorage.whatif.wording import amount

ZONE = "topology.kubernetes.io/zone"
Amounts = NDArray[np.int64]


def without_room(engine: Engine, progress: Callable[[str], None]) -> Iterator[tuple[Group, Finding]]:
    """For each group, the zone whose loss strands the most of it."""
    nodes, usable = engine.cluster.nodes, dict[Hashable, Mask]()
    by_zone = _pods_by_zone(engine)
    worst: dict[Group, tuple[int, str]] = {}
    for zone, alike in by_zone.items() if len(by_zone) > 1 or len(nodes.label(ZONE).values) > 2 else ():
        progress(f"Losing zone {zone}")
        room, outside, short = _Room(engine), ~nodes.label(ZONE).isin([zone]), Counter[Group]()
        for shape, pods in sorted(alike.items(), key=lambda each: _urgency(each[1][0])):
            if shape not in usable:
                usable[shape] = engine.risks.usable_by(pods[0])
            if (where := usable[shape] & outside).any() and (left := room.fit(pods[0], len(pods), where)):
                short[group := engine.risks.groups.of(pods[0])] += left
                if short[group] > worst.get(group, (0, ""))[0]:
                    worst[group] = (
                        short[group],
                        _message(zone, short[group], pods[0], room.lacking(pods[0], where)),
                    )
    return ((group, Finding("no-room-to-recover", message)) for group, (_, message) in worst.items())


def _pods_by_zone(engine: Engine) -> dict[str, dict[Hashable, list[Pod]]]:
    nodes, groups = engine.cluster.all(Node), engine.risks.groups
    found: dict[str, dict[Hashable, list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for group in groups.all():
        for pod in groups.members(group).values():
            zone = node.labels.get(ZONE) if (node := nodes.get(pod.node_name)) else None
            if zone and pod.controller and not goes_with_its_node(pod):
                # What lets a pod into other zones may depend on its own, if it has rules or volumes.
                has_claims = any(each.persistent_volume_claim for each in pod.spec.volumes)
                by_place = (
                    pod.key
                    if has_claims
                    else zone
                    if pod.annotations or pod.spec.topology_spread_constraints
                    else ""
                )
                found[zone][group, pod.controller.name, tuple(pod.requests.items()), by_place].append(pod)
    return found


def _urgency(pod: Pod) -> tuple[int, ...]:
    requests = pod.requests
    return -pod.priority, -len(requests), -requests.get("cpu", 0), -requests.get("memory", 0)


def _message(zone: str, short: int, pod: Pod, lacking: Mapping[str, int]) -> str:
    needs = " and ".join(amount(*each) for each in lacking.items())
    return f"After the loss of zone {zone}, {short} of its pods would find no room for {needs}. Add room elsewhere."


class _Room:
    """What is free on each node, as the pods of one zone move in."""

    def __init__(self, engine: Engine) -> None:
        self._cluster = engine.cluster
        self._free: dict[str, Amounts] = {}
        self._lowest = min((each.priority for each in self._cluster.pods.values()), default=0)
        self._below: dict[tuple[int, str], Amounts] = {}

    def fit(self, pod: Pod, count: int, where: Mask) -> int:
        """Gives how many of that many such pods find no room, even by preempting."""
        requests = {**pod.requests, "pods": 1}
        may_preempt = pod.priority > self._lowest and pod.spec.preemption_policy != "Never"
        for preempting in (False, True)[: 1 + may_preempt]:
            if not count:
                break
            takes = np.where(where, count, 0)
            for name, wanted in requests.items():
                free = (
                    self._free_of(name) + self._evictable(pod.priority, name)
                    if preempting
                    else self._free_of(name)
                )
                np.minimum(takes, free // wanted, out=takes)
            rows = np.flatnonzero(takes > 0)[:count]
            taken = np.diff(np.minimum(np.cumsum(takes[rows]), count), prepend=0)
            for name, wanted in requests.items():
                self._free[name][rows] -= taken * wanted
            count -= int(taken.sum())
        return count

    def lacking(self, pod: Pod, where: Mask) -> dict[str, int]:
        """Of its requests, those that no node has left, or all if each is to be had somewhere."""
        requests = {**pod.requests, "pods": 1}
        return {
            name: each for name, each in requests.items() if self._free_of(name)[where].max() < each
        } or pod.requests

    def _free_of(self, resource: str) -> Amounts:
        if resource not in self._free:
            self._free[resource] = self._cluster.nodes.free(resource).copy()
        return self._free[resource]

    def _evictable(self, priority: int, resource: str) -> Amounts:
        if (priority, resource) not in self._below:
            self._below[priority, resource] = np.array(
                [
                    sum(
                        each.requests.get(resource, resource == "pods")
                        for each in self._cluster.pods_on(name)
                        if each.priority < priority
                    )
                    for name in self._cluster.node_names
                ]
            )
        return self._below[priority, resource]
