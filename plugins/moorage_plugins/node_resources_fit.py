"""Resource requests."""

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage import Change, Clash, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status, Watch
from moorage_plugins.support.common import array_work
from moorage_plugins.support.device_classes import ClassResources, DeviceClass
from moorage_plugins.support.resource_scoring import (
    CPU_AND_MEMORY,
    OF_ARRAYS,
    OF_NUMBERS,
    Asked,
    ScoringStrategy,
    allocation_score,
    asked_of,
    curve,
    curve_score,
    loads_of,
    loads_on,
)


def lack_of(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


@lru_cache(maxsize=256)
def _refusals_for(resource: str) -> tuple[Status, Status]:
    """Of a node that is too full, and of one that is too small."""
    return Status.unschedulable(lack_of(resource)), Status.unresolvable(lack_of(resource))


TOO_MANY_PODS = Status.unschedulable(lack_of("pods"))
REQUESTING = "the resources that it requests"
MAX_LACKING = 20  # No more reasons than this fit in a pod's message.
MAX_COMPARED = 16


class NodeResourcesFit(Plugin):
    """Keeps pods to nodes that have room, and prefers the emptiest, the fullest, or a curve between."""

    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()  # What stands before the slash, as in example.com/widget.
    scoring_strategy: ScoringStrategy = ScoringStrategy(type="LeastAllocated")

    def __init__(self) -> None:
        if any("/" in group for group in self.ignored_resource_groups):
            raise ValueError(
                "ignoredResourceGroups: a group is what stands before the '/' of a resource's name"
            )
        # As in kube-scheduler, those of the extenders replace the profile's own.
        self._ignored = self.scheduler.ignored_resources or self.ignored_resources
        self._by_class = self.cluster.index(ClassResources)
        ratio = self.scoring_strategy.requested_to_capacity_ratio
        if self.scoring_strategy.type == "RequestedToCapacityRatio" and ratio is None:
            raise ValueError("scoringStrategy.requestedToCapacityRatio.shape is required for this type")
        shape = None if ratio is None else curve(ratio.shape)
        self._curve = shape if self.scoring_strategy.type == "RequestedToCapacityRatio" else None
        self._prefers_free = self.scoring_strategy.type == "LeastAllocated"

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if _is_short(places := nodes.free("pods"), 1):
            yield places < 1, TOO_MANY_PODS
        requests, hopeless = self._enforced(pod), 0
        for resource in self._by_class.of(pod, self.scheduler.profile) if self._by_class.classes else ():
            if not self._is_ignored(resource):  # Where a device plugin offers it, no class does.
                short = (nodes.free(resource) < pod.requests[resource]) & (nodes.allocatable(resource) > 0)
                yield short, Status.unschedulable(lack_of(resource))
        for resource, amount in requests.items():
            if len(requests) > MAX_COMPARED:
                self.cluster.spend(array_work(nodes, 15), REQUESTING)
            if _is_short(free := nodes.free(resource), amount):
                too_small, (for_now, for_good) = nodes.allocatable(resource) < amount, _refusals_for(resource)
                yield (free < amount) ^ too_small, for_now
                yield too_small, for_good
                hopeless += len(requests) > MAX_LACKING and bool(too_small.all())
                if hopeless == MAX_LACKING:
                    return  # Every node is refused already.

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        asked = asked_of(self.scoring_strategy.resources or CPU_AND_MEMORY, _scored_requests(pod))
        of_one = partial(self._score_one, asked) if self._curve is None else None
        return nodes.cached_by_load((self, asked), partial(self._score, asked), of_one)

    def _score_one(self, asked: Asked, node: Node) -> Any:
        loads = loads_on(asked, node, self.cluster.nominal_requested_on)
        return allocation_score(loads, OF_NUMBERS, of_free=self._prefers_free)

    def _score(self, asked: Asked, nodes: Nodes) -> Any:
        if not asked:
            return np.zeros(len(nodes))
        loads = loads_of(asked, nodes, nodes.nominal_requested)
        if self._curve is not None:
            return curve_score(loads, self._curve)
        return allocation_score(loads, OF_ARRAYS, of_free=self._prefers_free)

    def likeness(self, pod: Pod) -> Hashable:
        self.cluster.spend(len(pod.requests) // 4, REQUESTING)
        return tuple(pod.requests.items())

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Node,
            Change.ADD | Change.RESOURCES,
            lambda pod, old, new: self._fits(pod, new),
            awaits=self._scarcest,
            touches=lambda old, new: self._room_on(new),
            node_local=True,
        )
        yield On(
            Pod,
            Change.DELETE | Change.RESOURCES,
            self._fits_in_its_place,
            awaits=self._scarcest,
            touches=lambda old, new: self._room_on(old and self.cluster.get(Node, old.node_name)),
        )
        yield On(
            DeviceClass,
            Change.ADD | Change.CONTENT,
            lambda pod, old, new: bool(self._by_class.of(pod, self.scheduler.profile)),
        )

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(DeviceClass, needed_by=lambda pod: False)

    def _scarcest(self, pod: Pod) -> dict[str, int]:
        """A node needs room for every request, so it is enough to await the one that is hardest to meet."""
        nodes, requests = (
            self.cluster.nodes,
            [*islice(self._enforced(pod).items(), MAX_COMPARED), ("pods", 1)],
        )
        self.cluster.spend(len(requests) * array_work(nodes, 4), REQUESTING)
        return dict([max(requests, key=lambda each: each[1] / (_most(nodes.free(each[0])) + 0.5))])

    def _room_on(self, node: Node | None) -> dict[str, int]:
        if node is None:
            return {}
        return {
            name: amount - self.cluster.requested_on(node.name, name)
            for name, amount in node.allocatable.items()
        }

    def _fits_in_its_place(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return old is not None and self._fits(pod, self.cluster.get(Node, old.node_name))

    def _fits(self, pod: Pod, node: Node | None) -> bool:
        return node is not None and all(
            amount <= node.allocatable.get(resource, 0) - self.cluster.requested_on(node.name, resource)
            for resource, amount in chain(self._enforced(pod).items(), [("pods", 1)])
        )

    def _enforced(self, pod: Pod) -> Mapping[str, int]:
        if not (
            self._ignored
            or self.ignored_resource_groups
            or (self._by_class.classes and self._by_class.of(pod, self.scheduler.profile))
        ):
            return pod.requests
        self.cluster.spend(len(pod.requests) // 2, REQUESTING)
        return {name: amount for name, amount in pod.requests.items() if self.enforces_resource(name)}

    def enforces_resource(self, resource: str) -> bool:
        return not (self._is_ignored(resource) or self._by_class.serves(resource, self.scheduler.profile))

    def _is_ignored(self, resource: str) -> bool:
        extended = "/" in resource and "kubernetes.io/" not in resource  # No other can be ignored.
        return extended and (
            resource in self._ignored or resource.split("/")[0] in self.ignored_resource_groups
        )

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        if (node := self.cluster.get(Node, pod.node_name)) is None:
            return
        by_class = self._by_class.of(pod, self.scheduler.profile)
        offered = [each for each in by_class if node.allocatable.get(each) and not self._is_ignored(each)]
        overdrawn = (
            resource
            for resource in chain(self._enforced(pod), offered, ["pods"])
            if self.cluster.requested_on(node.name, resource) > node.allocatable.get(resource, 0)
        )
        for resource in islice(overdrawn, MAX_LACKING):
            pods = self.cluster.pods_on(node.name)
            users = [each for each in pods if resource in each.requests or resource == "pods"]
            yield Clash(f"node {node.name} is over its allocatable {resource}", users)

    def contention(self, pod: Pod) -> None:
        """Other pods matter only through their requests."""


def _is_short(free: NDArray[np.int64], amount: int) -> bool:
    """On any node. This takes less time than to compare each."""
    return len(free) > 0 and bool(free[free.argmin()] < amount)


def _most(free: NDArray[np.int64]) -> int:
    return max(int(free[free.argmax()]), 0) if len(free) else 0


def _scored_requests(pod: Pod) -> Mapping[str, int]:
    """As in kube-scheduler 1.34, pod-level requests count towards this score only once the pod is placed."""
    if pod.spec.resources is None:
        return pod.nominal_requests
    return pod.derived(_of_its_containers)


def _of_its_containers(pod: Pod) -> Mapping[str, int]:
    return replace(pod, spec=replace(pod.spec, resources=None)).nominal_requests
