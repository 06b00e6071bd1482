"""How full a node would be with the pod on it, and the strategies that turn that into a score.

Scores are floored at the same steps as kube-scheduler's integer arithmetic, so that both rank nodes alike.
Floats are several times faster than int64 division, cannot overflow, and are exact below 90 TB.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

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


class Load(NamedTuple):
    """Each array has a row for each resource, and a column for each node."""

    used: Floats  # With the pod.
    capacity: Floats  # 1 where the node lacks the resource, to spare a division by zero.
    weight: Floats  # 0 where the node lacks the resource.


def load_of(
    resources: Iterable[ResourceWeight],
    asked: Mapping[str, int],
    nodes: Nodes,
    requested: Callable[[str], NDArray[np.int64]],
) -> Load:
    """A resource such as a GPU counts only for pods that ask for it."""
    scored = tuple([each for each in resources if each.name in ALWAYS_SCORED or each.name in asked])
    sizes = nodes.cached(scored, lambda every: _sizes(scored, every))
    used = np.empty(sizes.shape[1:])
    for row, resource in enumerate(scored):
        np.add(requested(resource.name), float(asked.get(resource.name, 0)), out=used[row])
    return Load(used, sizes[0], sizes[1])


def load_on(
    resources: Iterable[ResourceWeight],
    asked: Mapping[str, int],
    node: Node,
    requested: Callable[[str, str], int],
) -> Iterator[tuple[float, float, int]]:
    """One node's column of `load_of`, without the resources that it lacks."""
    for resource in resources:
        name = resource.name
        if (name in ALWAYS_SCORED or name in asked) and (capacity := node.allocatable.get(name, 0)) > 0:
            yield (
                requested(node.name, name) + float(asked.get(name, 0)),
                float(capacity),
                resource.weight or 1,
            )


def _sizes(resources: tuple[ResourceWeight, ...], nodes: Nodes) -> Floats:
    capacity, weight = sizes = np.empty((2, len(resources), len(nodes)))
    for row, resource in enumerate(resources):
        capacity[row] = np.maximum(nodes.allocatable(resource.name), 1)
        weight[row] = (nodes.allocatable(resource.name) > 0) * (resource.weight or 1)
    return sizes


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


def weighted_mean(scores: Floats, weights: Floats) -> Floats:
    """Down each column. With no weight at all it is 0."""
    mean: Floats = np.add.reduce(scores * weights) / np.maximum(np.add.reduce(weights), 1)
    return mean
