"""What several of the built-in rules do in the same way."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import Node, Nodes, Pod, Scores

Floats = NDArray[np.floating[Any]]

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def is_ready(pod: Pod) -> bool:
    condition = pod.status.condition("Ready")
    return condition is not None and condition.status == "True"


def hostnames_are_unique(every: Nodes) -> bool:
    """Whether each hostname is a domain of one node. It is only a label, so two nodes may share a value."""
    shared = every.cached(hostnames_are_unique, _sharing_a_hostname)
    return not (len(shared) and shared[shared.argmax()])


def _sharing_a_hostname(every: Nodes) -> NDArray[Any]:
    hosts = every.label(HOST)
    shared: NDArray[Any] = (hosts.totals() > 1)[hosts.codes] & ~hosts.missing
    return shared


def array_work(nodes: Nodes, operations: int) -> int:
    """About the units of work that so many simple NumPy operations over the nodes take."""
    return operations * (2000 + len(nodes)) // 2000


def changed_keys(old: Node | None, new: Node | None) -> set[str]:
    """The keys of the labels in which the two versions of a node differ."""
    before, after = (node.labels.items() if node else set() for node in (old, new))
    return {key for key, _ in before ^ after}


def share_of_best(scores: Scores) -> Scores:
    """From 0 to 100 in whole numbers, the highest becoming 100. All zeros stay so."""
    shares: Scores = np.floor(scores * 100 / (scores.max() or 1))
    return shares


def newly(accepts: Callable[[Pod, Node], bool]) -> Callable[[Pod, Node | None, Node | None], bool]:
    """A hint that queues the pod when a node joins or changes so that the rule now accepts it."""

    def hint(pod: Pod, old: Node | None, new: Node | None) -> bool:
        return new is not None and accepts(pod, new) and not (old is not None and accepts(pod, old))

    return hint
