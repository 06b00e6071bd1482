"""Using up a node's resources evenly, so that none is stranded by the lack of another."""

from functools import partial
from typing import Any

import numpy as np

from moorage import Mask, Node, Nodes, Plugin, Pod, Scores
from moorage_plugins.support.resource_scoring import (
    CPU_AND_MEMORY,
    OF_ARRAYS,
    OF_NUMBERS,
    Arithmetic,
    Asked,
    Load,
    ResourceWeight,
    asked_of,
    loads_of,
    loads_on,
)


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers the node on which the shares in use of each resource would differ least."""

    resources: tuple[ResourceWeight, ...] = ()

    def __init__(self) -> None:
        self._resources = self.resources or CPU_AND_MEMORY
        self._names = {each.name for each in self._resources}
        if len(self._names) < len(self._resources):
            raise ValueError("resources: a resource is named twice")
        if any(each.weight > 1 for each in self.resources):
            raise ValueError("resources: every weight must be 1")

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        # A pod that asks for nothing changes no balance, and all such pods would flock to one node.
        if pod.requests.keys().isdisjoint(self._names):
            return None
        asked = asked_of(self._resources, pod.requests)
        of_one = partial(self._score_one, asked) if len(asked) == 2 else None
        return nodes.cached_by_load((self, asked), partial(_score, asked), of_one)

    def _score_one(self, asked: Asked, node: Node) -> Any:
        return _balance_of_two(loads_on(asked, node, self.cluster.requested_on), OF_NUMBERS)


def _score(asked: Asked, nodes: Nodes) -> Any:
    loads = loads_of(asked, nodes, nodes.requested)
    if len(loads) == 2:
        return _balance_of_two(loads, OF_ARRAYS)
    used, capacity, weight = np.swapaxes(loads, 0, 1)
    return np.floor((1 - _deviation(np.minimum(used / capacity, 1), weight > 0)) * 100)


def _balance_of_two(loads: list[Load], by: Arithmetic) -> Any:
    """The usual case, in a few steps. A node that lacks either resource is in balance."""
    (used, capacity, weight), (other_used, other_capacity, other_weight) = loads
    distance = abs(by.minimum(used / capacity, 1) - by.minimum(other_used / other_capacity, 1))
    return by.floor((1 - distance * weight * other_weight / 2) * 100)


def _deviation(shares: Scores, present: Mask) -> Scores:
    """The standard deviation down each column, of the resources that its node has."""
    count = present.sum(axis=0)
    mean = (shares * present).sum(axis=0) / np.maximum(count, 1)
    of_many = np.sqrt((np.square(shares - mean) * present).sum(axis=0) / np.maximum(count, 1))
    # For two it is half their distance. Taking a root instead can differ in the last bit, and so by a point.
    of_two = (np.where(present, shares, 0).max(axis=0) - np.where(present, shares, 1).min(axis=0)) / 2
    deviation: Scores = np.where(count == 2, of_two, of_many)
    return deviation
