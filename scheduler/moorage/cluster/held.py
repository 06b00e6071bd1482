"""Nodes on which what is held counts as requested."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.nodes import Amounts, Nodes
from moorage.cluster.tally import Tallies
from moorage.model.quantity import MAX_REQUEST


class NodesWithHolds(Nodes):
    """`held` has tallies by resource, each with the sign with which it counts. Those that add come first."""

    __slots__ = ("_held",)

    def __init__(self, nodes: Nodes, held: Sequence[tuple[int, Tallies[str]]]) -> None:
        super().__init__(nodes._table, nodes._usage, nodes._rows)
        self._held = held

    def requested(self, resource: str) -> Amounts:
        total = super().requested(resource)
        for sign, tallies in self._held:
            if resource in tallies:
                amounts = self.counts(tallies[resource])
                total = np.minimum(total, MAX_REQUEST - amounts) + amounts if sign > 0 else total - amounts
        return total
