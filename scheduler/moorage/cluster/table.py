"""The nodes as rows, and arrays that follow them.

Rows are dense: when a node leaves, the last takes its row. So every array has one entry for each node and
no plugin has to mask out holes. Each row notes when it last changed, which is all that an array needs to
catch up the next time it is read.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from moorage.cluster.lru import Lru
from moorage.cluster.work import Work
from moorage.model.node import Node

G = TypeVar("G", bound=np.generic)


class NodeTable:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.row_of: dict[str, int] = {}
        self.version = 0
        self.work = Work()
        self.columns: Lru[Any] = Lru(256)
        self.results: Lru[Any] = Lru(512)  # Whatever was worked out from the nodes as they are now.
        self._changed_at = np.zeros(64, np.int64)
        self._names: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """By row. It stays as it is when rows move, so a record of an attempt may keep it."""
        if self._names is None:
            self._names = tuple(sorted(self.row_of, key=self.row_of.__getitem__))
        return self._names

    def put(self, node: Node) -> None:
        row = self.row_of.setdefault(node.name, len(self.nodes))
        if row == len(self.nodes):
            self.nodes.append(node)
            self._names = None
        elif _same(self.nodes[row], node):
            self.nodes[row] = node
            return
        self.nodes[row] = node
        self._touch(row)

    def remove(self, name: str) -> None:
        row, last = self.row_of.pop(name), self.nodes.pop()
        if last.name != name:
            self.nodes[row] = last
            self.row_of[last.name] = row
        self._names = None
        self._touch(row)

    def changed_since(self, version: int) -> list[int]:
        return np.flatnonzero(self._changed_at[: len(self.nodes)] > version).tolist()

    def _touch(self, row: int) -> None:
        if row == len(self._changed_at):
            self._changed_at = np.resize(self._changed_at, 2 * row)
        self.version += 1
        self._changed_at[row] = self.version
        self.results.entries.clear()


def _same(old: Node, new: Node) -> bool:
    """Most updates of a node are heartbeats, which change nothing that is decoded."""
    return (old.labels, old.annotations, old.spec, old.status, old.uid, old.terminating) == (
        (new.labels, new.annotations, new.spec, new.status, new.uid, new.terminating)
    )


class NodeArray:
    """One value for each node, computed again only for the rows that changed."""

    def __init__(self, table: NodeTable, compute: Callable[[Node], Any], dtype: DTypeLike) -> None:
        self.table = table
        self.values: NDArray[Any] = np.zeros(0, dtype)
        self._compute = compute
        self._read_only = self.values
        self._version = 0

    def read(self) -> NDArray[Any]:
        table = self.table
        if self._version != table.version:
            rows = table.changed_since(self._version)
            # A copy, so that an array which was handed out does not change under its holder.
            values = np.resize(self.values, len(table.nodes))
            values[rows] = [self._entry(table.nodes[row]) for row in rows]
            self.values, self._read_only, self._version = values, read_only(values.view()), table.version
        return self._read_only

    def _entry(self, node: Node) -> Any:
        return self._compute(node)

    def validate(self) -> None:
        expected = np.array([self._entry(node) for node in self.table.nodes], self.values.dtype)
        np.testing.assert_array_equal(self.read(), expected)


class InternedArray(NodeArray):
    """Numbers the distinct values of something about nodes. None is always number 0."""

    def __init__(self, table: NodeTable, value_of: Callable[[Node], Hashable]) -> None:
        super().__init__(table, value_of, np.intp)
        self.distinct: list[Any] = [None]
        self.code_of: dict[Hashable, int] = {None: 0}
        self._sizes: NDArray[np.intp] | None = None

    def read(self) -> NDArray[Any]:
        if self._version == self.table.version:
            return self._read_only
        self._sizes = None
        if len(self.distinct) > 2 * len(self.table.nodes) + 64:
            self.distinct, self.code_of, self._version = [None], {None: 0}, 0  # Most are out of use.
            self.table.results.entries.clear()
        return super().read()

    def sizes(self) -> NDArray[np.intp]:
        """How many nodes have each value."""
        codes = self.read()
        if self._sizes is None:
            self._sizes = np.bincount(codes, minlength=len(self.distinct))
        return self._sizes

    def _entry(self, node: Node) -> int:
        value = self._compute(node)
        code = self.code_of.setdefault(value, len(self.distinct))
        if code == len(self.distinct):
            self.distinct.append(value)
        return code


def pick(array: NDArray[G], positions: NDArray[np.intp]) -> NDArray[G]:
    """Along the last axis. The positions must be in range: checking each would triple the time."""
    return array.take(positions, -1, None, "clip")


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
