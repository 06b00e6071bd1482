"""Using up a node's resources evenly, so that none is stranded by the lack of another."""

from functools import partial

import numpy as np

from moorage import Mask, Node, Nodes, Plugin, Pod, Scores
from moorage_plugins.support.resource_scoring import CPU_AND_MEMORY, ResourceWeight, load_of, load_on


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
        if self._names.isdisjoint(pod.requests):
            return None
        of_one = partial(self._score_one, pod) if len(self._resources) == 2 else None
        return nodes.cached_by_load((self, *pod.requests.items()), partial(self._score, pod), of_one)

    def _score_one(self, pod: Pod, node: Node) -> int:
        load = load_on(self._resources, pod.requests, node, self.cluster.requested_on)
        shares = [min(used / capacity, 1) for used, capacity, _ in load]
        deviation = abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0
        return int((1 - deviation) * 100)

    def _score(self, pod: Pod, nodes: Nodes) -> Scores:
        load = load_of(self._resources, pod.requests, nodes, nodes.requested)
        shares = np.minimum(load.used / load.capacity, 1)
        if len(shares) == 2:  # The usual case, in a few steps. A node that lacks either is in balance.
            deviation = np.abs(shares[0] - shares[1]) * load.weight[0] * load.weight[1] / 2
        else:
            deviation = _deviation(shares, load.weight > 0)
        scores: Scores = np.floor((1 - deviation) * 100)
        return scores


def _deviation(shares: Scores, present: Mask) -> Scores:
    """The standard deviation down each column, of the resources that its node has."""
    count = present.sum(axis=0)
    mean = (shares * present).sum(axis=0) / np.maximum(count, 1)
    of_many = np.sqrt((np.square(shares - mean) * present).sum(axis=0) / np.maximum(count, 1))
    # For two it is half their distance. Taking a root instead can differ in the last bit, and so by a point.
    of_two = (np.where(present, shares, 0).max(axis=0) - np.where(present, shares, 1).min(axis=0)) / 2
    deviation: Scores = np.where(count == 2, of_two, of_many)
    return deviation
