"""Resource requests."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status
from moorage_plugins.support.resource_scoring import (
    CPU_AND_MEMORY,
    ScoringStrategy,
    curve,
    load_of,
    load_on,
    percent_free,
    percent_used,
    weighted_mean,
)


def lack_of(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


TOO_MANY_PODS = Status.unschedulable(lack_of("pods"))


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
        ratio = self.scoring_strategy.requested_to_capacity_ratio
        if self.scoring_strategy.type == "RequestedToCapacityRatio" and ratio is None:
            raise ValueError("scoringStrategy.requestedToCapacityRatio.shape is required for this type")
        self._curve = None if ratio is None else curve(ratio.shape)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        yield nodes.requested("pods") >= nodes.allocatable("pods"), TOO_MANY_PODS
        for resource, amount in self._enforced(pod).items():
            short = nodes.free(resource) < amount
            if np.count_nonzero(short):
                too_small = nodes.allocatable(resource) < amount
                yield short & ~too_small, Status.unschedulable(lack_of(resource))
                yield too_small, Status.unresolvable(lack_of(resource))

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        asked = _scored_requests(pod)
        of_one = (
            None
            if self.scoring_strategy.type == "RequestedToCapacityRatio"
            else partial(self._score_one, asked)
        )
        return nodes.cached_by_load((self, *asked.items()), partial(self._score, asked), of_one)

    def _score_one(self, asked: Mapping[str, int], node: Node) -> int:
        strategy, points, weights = self.scoring_strategy, 0, 0
        load = load_on(strategy.resources or CPU_AND_MEMORY, asked, node, self.cluster.nominal_requested_on)
        for used, capacity, weight in load:
            part = max(capacity - used, 0) if strategy.type == "LeastAllocated" else min(used, capacity)
            points += weight * int(part * 100 / capacity)
            weights += weight
        return points // max(weights, 1)

    def _score(self, asked: Mapping[str, int], nodes: Nodes) -> Scores:
        strategy = self.scoring_strategy
        load = load_of(strategy.resources or CPU_AND_MEMORY, asked, nodes, nodes.nominal_requested)
        if strategy.type == "RequestedToCapacityRatio" and self._curve is not None:
            points = self._curve[percent_used(load).astype(int)]
            # Here a resource that scores 0 has no say, and the mean is rounded.
            mean = weighted_mean(points, (points > 0) * load.weight) + 0.5
        else:
            percent = percent_free if strategy.type == "LeastAllocated" else percent_used
            mean = weighted_mean(percent(load), load.weight)
        scores: Scores = np.floor(mean)
        return scores

    def likeness(self, pod: Pod) -> Hashable:
        return tuple(pod.requests.items())

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.RESOURCES, lambda pod, old, new: self._fits(pod, new))
        yield On(Pod, Change.DELETE | Change.RESOURCES, self._fits_in_its_place)

    def _fits_in_its_place(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return old is not None and self._fits(pod, self.cluster.get(Node, old.node_name))

    def _fits(self, pod: Pod, node: Node | None) -> bool:
        return node is not None and all(
            amount <= node.allocatable.get(resource, 0) - self.cluster.requested_on(node.name, resource)
            for resource, amount in (*self._enforced(pod).items(), ("pods", 1))
        )

    def _enforced(self, pod: Pod) -> Mapping[str, int]:
        if not (self._ignored or self.ignored_resource_groups):
            return pod.requests
        return {name: amount for name, amount in pod.requests.items() if self.enforces_resource(name)}

    def enforces_resource(self, resource: str) -> bool:
        extended = "/" in resource and "kubernetes.io/" not in resource  # No other can be ignored.
        return not extended or not (
            resource in self._ignored or resource.split("/")[0] in self.ignored_resource_groups
        )

    def contention(self, pod: Pod) -> None:
        """Other pods matter only through their requests."""


def _scored_requests(pod: Pod) -> Mapping[str, int]:
    """As in kube-scheduler 1.34, pod-level requests count towards this score only once the pod is placed."""
    if pod.spec.resources is None:
        return pod.nominal_requests
    return replace(pod, spec=replace(pod.spec, resources=None)).nominal_requests
