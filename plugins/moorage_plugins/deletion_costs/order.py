"""The order in which a fresh deployment would have filled the places that a set's pods have."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage_plugins.support.annotations import Level


class Replica(NamedTuple):
    key: str
    node_name: str
    position: int | None  # As its cost has it now.
    is_pinned: bool = False  # Somebody else's cost makes it outlast all of ours.


class _Branches:
    """One level's rank of each node, as replicas are counted in."""

    def __init__(self, level: Level, labels: Sequence[Mapping[str, str]], replicas_on: Sequence[int]) -> None:
        codes: dict[tuple[str | None, ...], int] = {}
        self.codes = np.array(
            [codes.setdefault(tuple(map(each.get, level.path)), len(codes)) for each in labels]
        )
        self._counts = np.zeros(len(codes))
        self._pack = level.pack
        self._weights = np.array([level.weights.get(branch[-1] or "", 1) for branch in codes], np.float64)
        # Of two empty branches, packing begins with one that can take far more.
        self._sizes = np.log2(np.bincount(self.codes, replicas_on) + 1).round() / 64

    def count(self, row: int) -> None:
        self._counts[self.codes[row]] += 1

    def best(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        by_branch = -self._counts - self._sizes if self._pack else (self._counts + 0.5) / self._weights
        ranks = by_branch[self.codes[rows]]
        best: NDArray[np.intp] = rows[ranks == ranks.min()]
        return best


def fresh_order(
    replicas: Sequence[Replica], levels: Sequence[Level], labels: Mapping[str, Mapping[str, str]]
) -> Iterator[str]:
    """The keys of those that are not pinned. Among equals each keeps its position, so few costs change."""
    rows = {name: row for row, name in enumerate(labels)}
    left: list[list[Replica]] = [[] for _ in rows]
    for each in replicas:
        if not each.is_pinned:
            left[rows[each.node_name]].append(each)
    sizes = np.array([len(each) for each in left])
    branches = [_Branches(level, list(labels.values()), sizes.tolist()) for level in levels]
    for level, each in product(branches, (each for each in replicas if each.is_pinned)):
        level.count(rows[each.node_name])
    holders = {each.position: each for on_node in left for each in on_node}
    # A turn that has lost its replica goes to the node whose own next turn is furthest off.
    spare = np.array([_next_turn(on_node, 0) for on_node in left], np.float64)
    for position in range(int(sizes.sum())):
        tied = np.flatnonzero(sizes)
        for level in branches:
            tied = level.best(tied)
        holder = holders.get(position)
        if holder and holder in left[row := rows[holder.node_name]] and row in tied:
            chosen = holder
        else:
            row = int(tied[spare[tied].argmax()])
            chosen = max(left[row], key=partial(_spare, position=position))
            if holder:
                spare[rows[holder.node_name]] = math.inf
        left[row].remove(chosen)
        sizes[row] -= 1
        spare[row] = _next_turn(left[row], position + 1)
        for level in branches:
            level.count(row)
        yield chosen.key


def _next_turn(replicas: Sequence[Replica], position: int) -> float:
    turns = [_spare(each, position) for each in replicas]
    return math.inf if math.inf in turns else min(turns, default=0)


def _spare(replica: Replica, position: int) -> float:
    return math.inf if replica.position is None or replica.position < position else float(replica.position)
