"""The nodes as rows, and arrays that follow them.

Rows are dense: when a node leaves, the last takes its row. So every array has one entry for each node and
no plugin has to mask out holes. Each row notes when it last changed, which is all that an array needs to
catch up the next time it is read.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from moorage.cluster.lru import Lru
from moorage.cluster.work import Work
from moorage.model.node import Node

G = TypeVar("G", bound=np.generic)

READING_NODES = "reading the labels and resources of the nodes"
COMMON_RESOURCES = 32


class NodeTable:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.row_of: dict[str, int] = {}
        self.version = 0
        self.label_keys: Counter[str] = Counter()  # How many nodes have each, as in the next.
        self.resources: Counter[str] = Counter()
        self.work = Work()
        self.columns: Lru[Any] = Lru(1024)
        self.results: Lru[Any] = Lru(512)  # Whatever was worked out from the nodes as they are now.
        self._allocatable: dict[
            str, NDArray[np.int64]
        ] = {}  # Those that have been read since the last change.
        self._changed_at = np.zeros(64, np.int64)
        self._names: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """By row. A new tuple is made when rows move, so the record of an attempt may keep this one."""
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
        else:
            self._count_names(self.nodes[row], -1)
        self._count_names(node, 1)
        self.nodes[row] = node
        self._touch(row)

    def remove(self, name: str) -> None:
        self._count_names(self.nodes[self.row_of[name]], -1)
        row, last = self.row_of.pop(name), self.nodes.pop()
        if last.name != name:
            self.nodes[row] = last
            self.row_of[last.name] = row
        self._names = None
        self._touch(row)

    def rows_named(self, names: Iterable[str]) -> list[int]:
        """Of those that are here, in no order."""
        return list(map(self.row_of.__getitem__, self.row_of.keys() & names))

    def allocatable(self, resource: str) -> NDArray[np.int64]:
        if (known := self._allocatable.get(resource)) is not None:
            return known
        if resource not in self.resources:
            return read_only(np.zeros(len(self.nodes), np.int64))  # Pods may name any number of these.
        array: NodeArray = self.columns.get(
            ("allocatable", resource),
            lambda: NodeArray(self, lambda node: node.allocatable.get(resource, 0), np.int64),
        )
        known = array.read()
        if len(self._allocatable) < COMMON_RESOURCES:
            self._allocatable[resource] = known
        return known

    def changed_since(self, version: int) -> list[int]:
        return np.flatnonzero(self._changed_at[: len(self.nodes)] > version).tolist()

    def _count_names(self, node: Node, sign: int) -> None:
        _count(self.label_keys, node.labels, sign)
        _count(self.resources, node.status.allocatable, sign)

    def _touch(self, row: int) -> None:
        if row == len(self._changed_at):
            self._changed_at = np.resize(self._changed_at, 2 * row)
        self.version += 1
        self._changed_at[row] = self.version
        self.results.clear()
        self._allocatable.clear()


def _count(counts: Counter[str], names: Iterable[str], sign: int) -> None:
    for name in names:
        counts[name] += sign
        if not counts[name]:
            del counts[name]


def _same(old: Node, new: Node) -> bool:
    """Most updates of a node are heartbeats, which change nothing that is decoded."""
    return (old.labels, old.annotations, old.spec, old.status, old.uid, old.terminating) == (
        (new.labels, new.annotations, new.spec, new.status, new.uid, new.terminating)
    )


class NodeArray:
    """One value for each node, computed again only for the rows that changed."""

    def __init__(
        self, table: NodeTable, compute: Callable[[Node], Any], dtype: DTypeLike, work_per_row: int = 1
    ) -> None:
        self._work_per_row = work_per_row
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
            self.start_from(values)
            work = 5 + len(values) // 500 + len(rows) * self._work_per_row * 2 // 3
            table.work.spend(work, READING_NODES, cached=True)
        return self._read_only

    def start_from(self, values: NDArray[Any]) -> None:
        """Take these as the values for the nodes as they are now."""
        self.values, self._read_only, self._version = values, read_only(values.view()), self.table.version

    def _entry(self, node: Node) -> Any:
        return self._compute(node)

    def validate(self) -> None:
        expected = np.array([self._entry(node) for node in self.table.nodes], self.values.dtype)
        assert np.array_equal(self.read(), expected), f"{self.read()} should be {expected}"


class InternedArray(NodeArray):
    """Numbers the distinct values of something about nodes. None is always number 0."""

    def __init__(self, table: NodeTable, value_of: Callable[[Node], Hashable], work_per_row: int = 1) -> None:
        super().__init__(table, value_of, np.intp, work_per_row)
        self.distinct: list[Any] = [None]
        self.code_of: dict[Hashable, int] = {None: 0}
        self._sizes: NDArray[np.intp] | None = None

    def read(self) -> NDArray[Any]:
        if self._version == self.table.version:
            return self._read_only
        self._sizes = None
        if len(self.distinct) > 2 * len(self.table.nodes) + 64:
            self.distinct, self.code_of, self._version = (
                [None],
                {None: 0},
                0,
            )  # Most values have left the cluster.
            self.table.results.clear()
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
