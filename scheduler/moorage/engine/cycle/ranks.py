"""The `prefer` step: ranks sort the nodes into tiers, which are tried best first."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Nodes, rows_of
from moorage.cluster.table import pick
from moorage.engine.calls import FAULTS, failure
from moorage.engine.cycle.filters import Filters
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.model.pod import Pod

Rank = tuple[str, NDArray[Any]]  # Whose it is, and a value for each node.


class Tier(NamedTuple):
    nodes: Nodes
    ranked_by: str = ""  # The plugin whose rank last set these nodes apart from others.
    runner_up: str = ""  # The best of those others, if it set just one node apart.
    deciding: tuple[int, ...] = ()  # The positions of all ranks that set them apart, if they are the best.


def rank(profile: Profile, pod: Pod, nodes: Nodes, filters: Filters) -> tuple[Nodes, list[Rank]]:
    """All ranks in order of precedence, and the nodes less those on which a per-node hook raised."""
    ranks: list[Rank] = []
    broken: list[int] = []
    for plugin in profile.prefer:
        if plugin.name in filters.skipped:
            continue
        if plugin.name in profile.preferring_nodes:
            arrays = _array_ranks(plugin, pod, nodes)
        else:
            arrays = _node_ranks(plugin, pod, nodes, filters, broken)
        for array in arrays:
            ranks.append((plugin.name, array))
    if not broken:
        return nodes, ranks
    sound = np.delete(np.arange(len(nodes)), broken)
    return nodes.select(sound), [(name, array[sound]) for name, array in ranks]


def _array_ranks(plugin: Plugin, pod: Pod, nodes: Nodes) -> list[NDArray[Any]]:
    size, arrays = len(nodes), []
    try:
        for answer in plugin.prefer_nodes(pod, nodes):
            array = np.asarray(answer, np.float64)
            if array.shape != (size,) or math.isnan(array[array.argmin()]):  # That finds a NaN first.
                raise TypeError(f"a rank must be an array of {size} numbers, one for each node")
            arrays.append(array)
    except FAULTS as error:
        raise failure(plugin, "prefer_nodes", error) from error
    return arrays


def _node_ranks(
    plugin: Plugin, pod: Pod, nodes: Nodes, filters: Filters, broken: list[int]
) -> list[NDArray[Any]]:
    answers: list[list[float]] = []
    for row, node in zip(rows_of(nodes).tolist(), nodes, strict=True):
        try:
            answers.append(_numbers(plugin.prefer(pod, node)))
        except FAULTS as error:
            filters.blame(plugin, "prefer", error, row)
            broken.append(len(answers))
            answers.append([])
    return [np.array(values) for values in zip_longest(*answers, fillvalue=0.0)]


def _numbers(answer: Any) -> list[float]:
    numbers = list(map(float, answer)) if isinstance(answer, (tuple, list)) else [float(answer)]
    if any(map(math.isnan, numbers)):
        raise ValueError("a rank must be a number, not NaN")
    return numbers


def tiers(nodes: Nodes, ranks: list[Rank]) -> Iterator[Tier]:
    if not ranks or not len(nodes):
        yield Tier(nodes)
        return
    # The best tier nearly always has a node, and narrowing down to it is much cheaper than sorting.
    best, ranked_by, runner_up = np.arange(len(nodes)), "", ""
    deciding: tuple[int, ...] = ()
    for position, (name, array) in enumerate(ranks):
        values = pick(array, best) if ranked_by else array
        first = values == values[values.argmin()]
        if (winners := np.count_nonzero(first)) < len(best):
            if winners == 1:
                runner_up = nodes[best[np.where(first, np.inf, values).argmin()]].name
            (at,) = first.nonzero()
            best = pick(best, at) if ranked_by else at
            ranked_by, deciding = name, (*deciding, position)
    yield Tier(nodes.select(best) if ranked_by else nodes, ranked_by, runner_up, deciding)
    if not ranked_by:
        return

    rest = np.delete(np.arange(len(nodes)), best)
    keys = np.array([array[rest] for _, array in ranks])
    order = np.lexsort(keys[::-1])
    steps = np.flatnonzero((keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0)) + 1
    for tier in np.split(rest[order], steps):
        yield Tier(nodes.select(tier), ranked_by)
