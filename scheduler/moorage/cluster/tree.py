"""The node tree: one order of all nodes in which zones take turns, walked from a start that moves on.

The rotation breaks ties and decides which nodes a sampled search sees, so every node and zone gets its turn.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Mask, Rows
from moorage.cluster.table import NodeTable, pick
from moorage.model.node import Node

NEAR = 64  # When many nodes tie, one of them is within this many positions.


def zone_of(node: Node) -> tuple[str, str]:
    labels = node.labels
    region = labels.get("topology.kubernetes.io/region") or labels.get(
        "failure-domain.beta.kubernetes.io/region"
    )
    zone = labels.get("topology.kubernetes.io/zone") or labels.get("failure-domain.beta.kubernetes.io/zone")
    return region or "", zone or ""


class NodeTree:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._position: Rows | None = None  # By row.
        self._order: Rows = np.zeros(0, np.intp)  # The rows, by position.
        self._start = 0

    def outdate(self) -> None:
        """A node came, went or changed zone."""
        self._position = None

    def turns(self, rows: Rows) -> NDArray[np.uintp]:
        """For each row, a number that grows with how long the walk takes to reach it."""
        start = self._start % max(len(self._table.nodes), 1)
        # A position before the start gives a negative number. Read as unsigned, that is larger than any other.
        return (pick(self._positions(), rows) - start).view(np.uintp)

    def first_among(self, wanted: Mask) -> int:
        """The first row that the walk reaches, of those that a mask over all nodes picks."""
        self._positions()
        start = self._start % len(wanted)
        soon = self._order[start : start + NEAR]
        if wanted[row := soon[wanted[soon].argmax()]]:
            return int(row)
        (rows,) = wanted.nonzero()
        return int(rows[self.turns(rows).argmin()])

    def in_turn(self, rows: Rows) -> Rows:
        """The rows, in the order in which the walk reaches them."""
        by_position = np.full(len(self._table.nodes), -1)
        by_position[pick(self._positions(), rows)] = rows
        start = self._start % max(len(by_position), 1)
        walk = np.concatenate([by_position[start:], by_position[:start]])
        return walk if len(rows) == len(walk) else walk.compress(walk >= 0)

    def move_past(self, row: int) -> None:
        self._start = int(self._positions()[row]) + 1

    def validate(self) -> None:
        assert np.array_equal(self._positions(), self._interleave())

    def _positions(self) -> Rows:
        if self._position is None:
            self._position = self._interleave()
            self._order = np.argsort(self._position)
        return self._position

    def _interleave(self) -> Rows:
        # By name, not by arrival: the same cluster gives the same order, however it was loaded.
        rows = [row for _, row in sorted(self._table.row_of.items())]
        taken: Counter[tuple[str, str]] = Counter()
        places = []
        for row in rows:
            zone = zone_of(self._table.nodes[row])
            taken[zone] += 1
            places.append((taken[zone], zone, row))
        return np.argsort([row for _, _, row in sorted(places)])
