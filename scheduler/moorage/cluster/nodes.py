"""Many nodes at once, as arrays: what the array forms of the hooks are given."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.column import Column, Mask
from moorage.cluster.table import READING_NODES, InternedArray, NodeTable, pick, read_only
from moorage.cluster.tally import Tally, as_array, by_domain
from moorage.cluster.usage import Usage
from moorage.model.node import Node
from moorage.model.selectors import NodeSelector, NodeSelectorTerm, Requirement, Selector

__all__ = ["Mask", "Nodes", "Rows", "rows_of"]

Rows = NDArray[np.intp]
Amounts = NDArray[np.int64]

_MOST_ONE_BY_ONE = 8  # With more changed nodes, arrays are faster than plain arithmetic.
SELECTING = "its node selectors"


class Nodes:
    """All nodes or some of them. Every array has one entry for each, in order, and must not be written to.

    Use it within the hook that was given it: it does not follow later changes of the cluster.
    """

    __slots__ = ("_rows", "_table", "_usage")

    def __init__(self, table: NodeTable, usage: Usage, rows: Rows | None = None) -> None:
        self._table = table
        self._usage = usage
        self._rows = rows

    def __len__(self) -> int:
        return len(self._table.nodes if self._rows is None else self._rows)

    def __getitem__(self, index: int) -> Node:
        return self._table.nodes[index if self._rows is None else self._rows[index]]

    def __iter__(self) -> Iterator[Node]:
        nodes = self._table.nodes
        return iter(nodes) if self._rows is None else map(nodes.__getitem__, self._rows.tolist())

    def select(self, which: Mask | NDArray[np.intp] | list[int]) -> "Nodes":
        """Those of these nodes that a mask or a list of positions picks."""
        if isinstance(which, np.ndarray) and which.dtype == np.bool_ and which.shape == (len(self),):
            (at,) = which.nonzero()  # Several times as fast as indexing with the mask.
            return Nodes(self._table, self._usage, at if self._rows is None else pick(self._rows, at))
        return Nodes(self._table, self._usage, rows_of(self)[which])

    def take(self, of_all: NDArray[Any]) -> NDArray[Any]:
        """These nodes' entries of an array whose last axis runs over all of `Cluster.nodes`."""
        if of_all.shape[-1] != len(self._table.nodes):
            raise _wrong_shape(of_all, self._table)
        return of_all if self._rows is None else of_all.take(self._rows, -1, None, "clip")  # As `pick`.

    # Resources: CPU in millicores, the rest in whole units, saturating at the top of int64.

    def allocatable(self, resource: str) -> Amounts:
        return self.take(self._table.allocatable(resource))

    def requested(self, resource: str) -> Amounts:
        """The sum of `Pod.requests` on each node. For `pods`, how many there are."""
        return self.take(as_array(self._usage.requested[resource], self._table))

    def nominal_requested(self, resource: str) -> Amounts:
        """The sum of `Pod.nominal_requests` on each node."""
        return self.take(as_array(self._usage.nominally(resource), self._table))

    def free(self, resource: str) -> Amounts:
        """Below zero on an overcommitted node."""
        return self.allocatable(resource) - self.requested(resource)

    # Counts.

    def counts(self, tally: Tally) -> Amounts:
        return self.take(as_array(tally, self._table))

    def domain_totals(self, tally: Tally, key: str, *more: str) -> NDArray[np.float64]:
        """For each code of `label(key, *more)`, the tally's sum over all of the cluster's nodes that have it."""
        return by_domain(tally, self._labels(key, *more))

    def domain_counts(self, tally: Tally, key: str, *more: str) -> NDArray[np.float64]:
        """For each node, its domain's entry of `domain_totals`."""
        column = self._labels(key, *more)
        return pick(by_domain(tally, column), self.take(column.read()))

    # What depends on the nodes alone, and is worked out again only when they change.

    def label(self, key: str, *more: str) -> Column:
        """The value of a label, None where it is absent. For several keys, the tuple of their values."""
        return self._column(self._labels(key, *more))

    def column(self, value_of: Callable[[Node], Hashable]) -> Column:
        """Anything about a node. The function is the key of the cache, so pass the same one every time."""
        return self._column(self._interned(value_of, value_of))

    def cached(self, key: Hashable, build: Callable[["Nodes"], NDArray[Any]]) -> NDArray[Any]:
        """These nodes' part of `build(all nodes)`, which is kept under `key` until a node changes."""
        return self.take(self._table.results.get(key, lambda: read_only(self._of_all(build))))

    def cached_by_load(
        self,
        key: Hashable,
        build: Callable[["Nodes"], NDArray[Any]],
        of_one: Callable[[Node], Any] | None = None,
    ) -> NDArray[Any]:
        """Like `cached`, for a value that depends on nothing but its node and what is requested there.

        From one attempt to the next only a node or two has changed, and `build` is given just those.
        For so few, plain arithmetic is cheaper: `of_one(node)` must equal its entry of `build`.
        """
        table, usage = self._table, self._usage
        kept = table.results.get((_ByLoad, key), _ByLoad)
        changed = None if kept.values is None else usage.changed_since(kept.version)
        if kept.values is None or changed is None:
            kept.values = np.array(self._of_all(build))
            kept.shown = read_only(kept.values.view())
        elif rows := table.rows_named(changed):
            if of_one and len(rows) <= _MOST_ONE_BY_ONE:
                for row in rows:
                    kept.values[..., row] = of_one(table.nodes[row])
            else:
                at = np.array(rows)
                kept.values[..., at] = build(Nodes(table, usage, at))
        kept.version = usage.version
        return self.take(kept.shown)

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self._table.nodes), np.bool_)
        mask[self._table.rows_named(names)] = True
        return self.take(mask)

    def matching(self, selector: Selector | NodeSelectorTerm | NodeSelector) -> Mask:
        self._table.work.spend(selector.size // 2, SELECTING)  # To hash it.
        return self.cached((_match, selector), lambda nodes: _match(nodes, selector))

    def _of_all(self, build: Callable[["Nodes"], NDArray[Any]]) -> NDArray[Any]:
        built = build(Nodes(self._table, self._usage))
        if np.shape(built)[-1:] != (len(self._table.nodes),):
            raise _wrong_shape(built, self._table)
        return built

    def _column(self, array: InternedArray) -> Column:
        return Column(array, self.take(array.read()))

    def _labels(self, key: str, *more: str) -> InternedArray:
        if more:
            keys = (key, *more)
            self._table.work.spend(len(keys) // 16 * len(self._table.nodes), READING_NODES)
            return self._interned(keys, lambda node: tuple(map(node.labels.get, keys)), work_per_row=2)
        if key not in self._table.label_keys:
            return self._interned(
                None, lambda node: None
            )  # One column for all such, of which there is no end.
        return self._interned(key, lambda node: node.labels.get(key))

    def _interned(
        self, key: Hashable, value_of: Callable[[Node], Hashable], work_per_row: int = 1
    ) -> InternedArray:
        array: InternedArray = self._table.columns.get(
            ("interned", key), lambda: InternedArray(self._table, value_of, work_per_row)
        )
        return array


class _ByLoad:
    values: NDArray[Any] | None = None
    shown: NDArray[Any]  # The same, read-only.
    version = 0


def _wrong_shape(array: NDArray[Any], table: NodeTable) -> ValueError:
    size = len(table.nodes)
    return ValueError(f"the array has shape {np.shape(array)}; its last axis must run over the {size} nodes")


def rows_of(nodes: Nodes) -> Rows:
    """Their positions in `Cluster.nodes`."""
    return _every_row(len(nodes)) if nodes._rows is None else nodes._rows


@lru_cache(maxsize=1)
def _every_row(size: int) -> Rows:
    return read_only(np.arange(size))


def _match(nodes: Nodes, selector: Selector | NodeSelectorTerm | NodeSelector) -> Mask:
    if isinstance(selector, NodeSelector):
        mask = np.zeros(len(nodes), np.bool_)
        for term in selector.terms:
            nodes._table.work.spend(3 + len(nodes) // 2000, SELECTING)
            mask |= _match(nodes, term)
        return mask
    if isinstance(selector, Selector):
        return _narrow(nodes, np.ones(len(nodes), np.bool_), selector.requirements, ())
    mask = np.full(len(nodes), bool(selector.match_expressions or selector.match_fields))
    return _narrow(nodes, mask, selector.match_expressions, selector.match_fields)


def _narrow(
    nodes: Nodes, mask: Mask, on_labels: Iterable[Requirement], on_name: Iterable[Requirement]
) -> Mask:
    for requirement in on_labels:
        mask &= _meets(nodes, nodes.label(requirement.key), requirement)
    for requirement in on_name:
        mask &= _meets(nodes, nodes.column(_name), requirement)
    return mask


def _name(node: Node) -> str:
    return node.name


def _meets(nodes: Nodes, column: Column, requirement: Requirement) -> Mask:
    by_value = len(column.values) if requirement.operator in ("Gt", "Lt") else len(requirement.values) // 8
    nodes._table.work.spend(5 + len(nodes) // 500 + by_value, SELECTING)
    match requirement.operator:
        case "In":
            return column.isin(requirement.values)
        case "NotIn":
            return ~column.isin(requirement.values)
        case "Exists":
            return ~column.missing
        case "DoesNotExist":
            return column.missing
    return column.map(requirement.accepts)
