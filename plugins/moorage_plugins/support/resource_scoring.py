"""How full a node would be with the pod on it, and the strategies that turn that into a score.

Scores are floored at the same steps as kube-scheduler's integer arithmetic, so that both rank nodes alike.
Floats are several times faster than int64 division, cannot overflow, and are exact below 90 TB.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from moorage import Fields, Node, Nodes
from moorage_plugins.support.common import Floats

ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ResourceWeight(Fields):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1  # 0 stands for 1, as in kube-scheduler.


CPU_AND_MEMORY = (ResourceWeight(name="cpu"), ResourceWeight(name="memory"))


# One resource on one node, or on many: what is used with the pod there, the capacity, and the weight.
# Where a node lacks the resource the weight is 0, and the capacity 1 to spare a division by zero.
Load = tuple[Any, Any, Any]


class Arithmetic(NamedTuple):
    """Lets one formula serve both arrays and plain numbers, which are much faster for a single node."""

    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    floor: Callable[[Any], Any]


OF_ARRAYS = Arithmetic(np.minimum, np.maximum, np.floor)
OF_NUMBERS = Arithmetic(min, max, math.floor)

Asked = tuple[
    tuple[str, float, int], ...
]  # The name, the pod's request and the weight of each scored resource.


def asked_of(resources: Iterable[ResourceWeight], requests: Mapping[str, int]) -> Asked:
    """A resource such as a GPU counts only for pods that ask for it."""
    return tuple(
        [
            (each.name, float(requests.get(each.name, 0)), each.weight or 1)
            for each in resources
            if each.name in ALWAYS_SCORED or each.name in requests
        ]
    )


def loads_of(asked: Asked, nodes: Nodes, requested: Callable[[str], NDArray[np.int64]]) -> list[Load]:
    return [
        (requested(name) + amount, *nodes.cached((_sizes, name, weight), partial(_sizes, name, weight)))
        for name, amount, weight in asked
    ]


def loads_on(asked: Asked, node: Node, requested: Callable[[str, str], int]) -> list[Load]:
    loads, node_name = [], node.metadata.name
    for name, amount, weight in asked:
        capacity = node.allocatable.get(name, 0)
        loads.append((requested(node_name, name) + amount, float(capacity or 1), weight if capacity else 0))
    return loads


def _sizes(resource: str, weight: int, nodes: Nodes) -> Floats:
    allocatable = nodes.allocatable(resource)
    return np.array([np.maximum(allocatable, 1), (allocatable > 0) * weight], np.float64)


class ShapePoint(Fields):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class Shape(Fields):
    shape: tuple[ShapePoint, ...] = ()


def curve(points: tuple[ShapePoint, ...]) -> Floats:
    """The score, from 0 to 100, for each whole percentage of use: straight lines between the points."""
    use = np.array([point.utilization for point in points])
    if not points or (np.diff(use) <= 0).any():
        raise ValueError("shape needs at least one point, in rising order of utilization")
    score = np.array([point.score * 10.0 for point in points])
    percent = np.arange(101)
    start = score[np.maximum(np.searchsorted(use, percent) - 1, 0)]
    steps: Floats = start + np.trunc(np.round(np.interp(percent, use, score) - start, 6))
    return steps


class ScoringStrategy(Fields):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceWeight, ...] = ()
    requested_to_capacity_ratio: Shape | None = None


def allocation_score(loads: Iterable[Load], by: Arithmetic, *, of_free: bool) -> Any:
    """The weighted mean of the percentages that are in use, or else of those that are free."""
    points = weights = 0
    for used, capacity, weight in loads:
        taken = by.minimum(used, capacity)
        points += weight * by.floor((capacity - taken if of_free else taken) * 100 / capacity)
        weights += weight
    return by.floor(points / by.maximum(weights, 1))


def curve_score(loads: Iterable[Load], by_percent: Floats) -> Any:
    """Here a resource that scores 0 has no say, and the mean is rounded."""
    points = weights = 0
    for used, capacity, weight in loads:
        score = by_percent[(np.minimum(used, capacity) * 100 / capacity).astype(int)]
        points += weight * score
        weights += weight * (score > 0)
    return np.floor(points / np.maximum(weights, 1) + 0.5)
