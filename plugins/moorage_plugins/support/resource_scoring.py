"""How full a node would be with the pod on it, and the strategies that turn that into a score.

Scores are floored at the same steps as kube-scheduler's integer arithmetic, so that both rank nodes alike.
Floats are several times faster than int64 division, cannot overflow, and are exact below 90 TB.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from moorage import Fields, Mask, Nodes, Scores

Floats = NDArray[np.floating[Any]]
ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ResourceWeight(Fields):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1  # 0 stands for 1, as in kube-scheduler.


CPU_AND_MEMORY = (ResourceWeight(name="cpu"), ResourceWeight(name="memory"))


class Load(NamedTuple):
    used: Floats  # With the pod.
    capacity: Floats  # 1 where the node lacks the resource, to spare a division by zero.
    present: Mask | bool  # Which nodes have it; True if all do.
    weight: int


def loads(
    resources: Iterable[ResourceWeight], asked: Mapping[str, int], nodes: Nodes, nominal: bool
) -> Iterator[Load]:
    """A resource such as a GPU counts only for pods that ask for it."""
    for resource in resources:
        name = resource.name
        if name in ALWAYS_SCORED or name in asked:
            used = (nodes.nominal_requested(name) if nominal else nodes.requested(name)) + float(
                asked.get(name, 0)
            )
            capacity, present = _capacity(nodes, name)
            yield Load(
                used,
                capacity,
                True if np.count_nonzero(present) == len(present) else present,
                resource.weight or 1,
            )


def _capacity(nodes: Nodes, name: str) -> tuple[Floats, Mask]:
    return (
        nodes.cached((Load, name, 0), lambda every: np.maximum(every.allocatable(name), 1.0)),
        nodes.cached((Load, name, 1), lambda every: every.allocatable(name) > 0),
    )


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


def percent_free(load: Load) -> Floats:
    percent: Floats = np.floor(np.maximum(load.capacity - load.used, 0) * 100 / load.capacity)
    return percent


def percent_used(load: Load) -> Floats:
    percent: Floats = np.floor(np.minimum(load.used, load.capacity) * 100 / load.capacity)
    return percent


def weighted_mean(parts: Iterable[tuple[Floats, Scores | int]]) -> Floats | float:
    """Of scores, each with a weight that may differ by node. With no weight at all it is 0."""
    total: Floats | float = 0.0
    weights: Scores | int = 0
    for scores, weight in parts:
        total = total + scores * weight
        weights = weights + weight
    mean: Floats | float = total / np.maximum(weights, 1)
    return mean
