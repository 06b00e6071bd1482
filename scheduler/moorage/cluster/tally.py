"""Something counted per node: exact and sparse in itself, and an array when a plugin asks."""

from collections.abc import Hashable, ItemsView
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.table import READING_NODES, InternedArray, NodeArray, NodeTable
from moorage.model.quantity import MAX_REQUEST

# A tally is small if it counts on at most 16 nodes, or on 1 in 128. A small one keeps no array, but makes one
# each time it is read: there may be thousands of them, and an array for each would fill the memory.
_FEW, _FEW_AMONG = 16, 128

K = TypeVar("K", bound=Hashable)


class _Totals(NamedTuple):
    """A large tally's sums over the domains of some labels, good while no node changes."""

    version: int
    by_column: dict[InternedArray, tuple[NDArray[np.intp], NDArray[np.float64]]]


class Tally:
    """A whole number for each node name, zero unless added to. `Nodes.counts` gives it as an array."""

    __slots__ = ("_array", "_counts", "_sum", "_totals")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._sum = 0
        self._array: NodeArray | None = None
        self._totals: _Totals | None = None

    def add(self, node_name: str, amount: int = 1) -> None:
        counts = self._counts
        count = counts[node_name] = counts.get(node_name, 0) + amount
        self._sum += amount
        if not count:
            del counts[node_name]
        if (array := self._array) is not None and (row := array.table.row_of.get(node_name)) is not None:
            if row < len(array.values):
                array.values[row] = count if count < MAX_REQUEST else MAX_REQUEST
            if self._totals and self._totals.version == array.table.version:
                for codes, totals in self._totals.by_column.values():
                    totals[codes[row]] += amount

    def __getitem__(self, node_name: str) -> int:
        return self._counts.get(node_name, 0)

    def __len__(self) -> int:
        """How many nodes have a count. Nodes that have left the cluster are among them."""
        return len(self._counts)

    @property
    def total(self) -> int:
        return self._sum

    def items(self) -> ItemsView[str, int]:
        return self._counts.items()

    def copy(self) -> "Tally":
        twin = Tally()
        twin._counts, twin._sum = self._counts.copy(), self._sum
        return twin

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tally):
            return NotImplemented
        return self is other or (self._sum == other._sum and self._counts == other._counts)

    def __repr__(self) -> str:
        return f"Tally({self._counts})"


class Tallies(dict[K, Tally]):
    """A tally for each key. Only those that count something are kept; any other key reads as an empty one."""

    def __missing__(self, key: K) -> Tally:
        return Tally()

    def add(self, key: K, node_name: str, amount: int = 1) -> None:
        if (tally := self.get(key)) is None:
            tally = self[key] = Tally()
        tally.add(node_name, amount)
        if not tally._counts:
            del self[key]


def as_array(tally: Tally, table: NodeTable) -> NDArray[np.int64]:
    """By row. A count that int64 cannot hold becomes the largest that it can."""
    if tally._array is not None:
        return tally._array.read()
    counts = tally._counts
    array = np.zeros(len(table.nodes), np.int64)
    for name, count in counts.items():
        if (row := table.row_of.get(name)) is not None:
            array[row] = count if count < MAX_REQUEST else MAX_REQUEST
    if _is_small(tally, table):
        return array
    tally._array = NodeArray(table, lambda node: min(counts.get(node.name, 0), MAX_REQUEST), np.int64)
    tally._array.start_from(array)
    table.work.spend(len(counts) // 4, READING_NODES, cached=True)
    return tally._array.read()


def by_domain(tally: Tally, column: InternedArray) -> NDArray[np.float64]:
    """By code of the column. The array is the caller's own."""
    table, codes = column.table, column.read()
    if tally._array is None and _is_small(tally, table):
        totals = np.zeros(len(column.distinct))
        for name, count in tally._counts.items():
            if name in table.row_of:
                totals[codes[table.row_of[name]]] += count
        return totals
    if not tally._totals or tally._totals.version != table.version or len(tally._totals.by_column) > _FEW:
        tally._totals = _Totals(table.version, {})
    kept = tally._totals.by_column
    if column not in kept:
        kept[column] = (
            codes,
            np.asarray(np.bincount(codes, as_array(tally, table), len(column.distinct)), np.float64),
        )
    return kept[column][1].copy()


def _is_small(tally: Tally, table: NodeTable) -> bool:
    return len(tally._counts) <= max(_FEW, len(table.nodes) // _FEW_AMONG)
