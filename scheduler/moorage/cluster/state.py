"""The cluster as the scheduler knows it. `Cluster` is what plugins read; the engine writes `ClusterState`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np

from moorage.cluster.index import Index
from moorage.cluster.nodes import Nodes, rows_of
from moorage.cluster.table import NodeTable
from moorage.cluster.tree import NodeTree, zone_of
from moorage.cluster.usage import Usage
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.quantity import MAX_REQUEST

T = TypeVar("T", bound=Object)
IndexT = TypeVar("IndexT", bound=Index)


class Cluster:
    """A plugin's `self.cluster`."""

    def __init__(self, on_error: Callable[[str, Exception], None]) -> None:
        self._on_error = on_error
        self._objects: dict[type[Object], dict[str, Any]] = {Node: {}, Pod: {}}
        self._table = NodeTable()
        self._usage = Usage()
        self._nodes = Nodes(self._table, self._usage)
        self._placed: dict[str, Pod] = {}
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._indexes: dict[type[Index], Index] = {}
        self._adders: list[Callable[[Pod], None]] = []  # Of the indexes that follow pods, as is the next.
        self._removers: list[Callable[[Pod], None]] = []

    @property
    def nodes(self) -> Nodes:
        return self._nodes

    @property
    def pods(self) -> Mapping[str, Pod]:
        """By key, the pods that take up room: bound or assumed, not finished, whoever scheduled them."""
        return self._placed

    def only(self, node_name: str) -> Nodes:
        """Just that node, or none if there is no such."""
        row = self._table.row_of.get(node_name)
        return Nodes(self._table, self._usage, np.array([] if row is None else [row], np.intp))

    def pods_on(self, node_name: str) -> Collection[Pod]:
        return self._by_node.get(node_name, {}).values()

    def requested_on(self, node_name: str, resource: str) -> int:
        """One node's entry of `Nodes.requested`."""
        return self._usage.requested[resource][node_name]

    def nominal_requested_on(self, node_name: str, resource: str) -> int:
        """One node's entry of `Nodes.nominal_requested`."""
        return self._usage.nominally(resource)[node_name]

    def all(self, kind: type[T]) -> Mapping[str, T]:
        """By key, the objects of a watched kind as the API server last showed them."""
        if kind not in self._objects:
            raise LookupError(f"{kind.__name__} is not watched: name it in the plugin's watches()")
        return self._objects[kind]

    def get(self, kind: type[T], key: str) -> T | None:
        return self.all(kind).get(key)

    def index(self, kind: type[IndexT]) -> IndexT:
        """The one instance of this index, which is kept up to date from the first call on."""
        if kind not in self._indexes:
            index = self._indexes[kind] = self._build(kind)
            if kind.add is not Index.add:
                self._adders.append(index.add)
                self._removers.append(index.remove)
        return cast(IndexT, self._indexes[kind])

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        """Add and remove pods to see what would be. All of it is undone when the block ends."""
        trial = Trial(self)
        try:
            yield trial
        finally:
            for key, pod in trial._before.items():
                self._set_placed(key, pod)

    def _set_placed(self, key: str, new: Pod | None) -> Pod | None:
        old = self._placed.get(key)
        if old is new:
            return old
        same_load = old is not None and new is not None and _load(old) == _load(new)
        if old is not None:
            neighbours = self._by_node[old.node_name]
            del self._placed[key], neighbours[key]
            if not neighbours:
                del self._by_node[old.node_name]
            if not same_load:
                self._usage.charge(old, -1)
            self._tell(self._removers, old)
        if new is not None:
            self._placed[key] = self._by_node.setdefault(new.node_name, {})[key] = new
            if not same_load:
                self._usage.charge(new, 1)
            self._tell(self._adders, new)
        return old

    def _build(self, kind: type[Index]) -> Index:
        index = kind.__new__(kind)
        index.cluster = self
        kind.__init__(index)
        for pod in self._placed.values():
            self._tell([index.add], pod)
        return index

    def _tell(self, methods: list[Callable[[Pod], None]], pod: Pod) -> None:
        for method in methods:
            try:
                method(pod)
            except Exception as error:
                self._on_error(f"{method.__qualname__} for pod {pod.key}", error)


def _load(pod: Pod) -> tuple[object, ...]:
    return pod.spec.node_name, pod.requests, pod.nominal_requests


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._before: dict[str, Pod | None] = {}

    def add(self, pod: Pod) -> None:
        """Put the pod on `pod.node_name`."""
        self._before.setdefault(pod.key, self._cluster._set_placed(pod.key, pod))

    def remove(self, pod: Pod) -> None:
        self._before.setdefault(pod.key, self._cluster._set_placed(pod.key, None))


class ClusterState(Cluster):
    def __init__(self, on_error: Callable[[str, Exception], None]) -> None:
        super().__init__(on_error)
        self.tree = NodeTree(self._table)

    @property
    def node_names(self) -> tuple[str, ...]:
        """By row."""
        return self._table.names

    @property
    def indexes(self) -> Collection[Index]:
        return self._indexes.values()

    def watch(self, kind: type[Object]) -> None:
        self._objects.setdefault(kind, {})

    def store(self, kind: type[Object], key: str, new: Object | None) -> None:
        """Note what the API server shows. Where a pod takes up room is set apart from this, by `place`."""
        objects = self._objects[kind]
        old = objects.get(key)
        if new is None:
            del objects[key]
        else:
            objects[key] = new
        if kind is Node:
            self._store_node(key, old, cast(Node | None, new))

    def place(self, key: str, pod: Pod | None) -> Pod | None:
        """Set which pod takes up room under this key, if any, and return the one that did."""
        return self._set_placed(key, pod)

    def warm(self) -> None:
        """Build what every attempt reads. On 5,000 nodes it would hold up the first pods by 25 ms."""
        self.tree.in_turn(rows_of(self.nodes))
        for resource in ("cpu", "memory", "pods"):
            self.nodes.allocatable(resource)

    def _store_node(self, name: str, old: Node | None, new: Node | None) -> None:
        if new is None:
            self._table.remove(name)
        else:
            self._table.put(new)
        if old is None or new is None or zone_of(old) != zone_of(new):
            self.tree.outdate()

    def validate(self) -> None:
        """Build all that is derived anew from the objects, and raise AssertionError where it differs."""
        table = self._table
        assert {node.name: node for node in table.nodes} == self._objects[Node]
        assert table.row_of == {node.name: row for row, node in enumerate(table.nodes)}
        assert table.names == tuple(node.name for node in table.nodes)
        for column in list(table.columns.entries.values()):
            column.read()
            column.validate()
        self.tree.validate()
        self._validate_pods()
        for kind, index in list(self._indexes.items()):
            if kind.add is not Index.add:
                assert index == self._build(kind), f"{kind.__name__} differs from one built anew"

    def _validate_pods(self) -> None:
        usage = Usage()
        by_node: dict[str, dict[str, Pod]] = {}
        for key, pod in self._placed.items():
            usage.charge(pod, 1)
            by_node.setdefault(pod.node_name, {})[key] = pod
        assert by_node == self._by_node
        assert (usage.requested, usage.nominal) == (self._usage.requested, self._usage.nominal)
        for tally in (*self._usage.requested.values(), *self._usage.nominal.values()):
            expected = [min(tally[name], MAX_REQUEST) for name in self._table.names]
            np.testing.assert_array_equal(self._nodes.counts(tally), expected)
        for key, pod in self._objects[Pod].items():
            assert not pod.node_name or pod.finished or self._placed.get(key) is pod, f"{key} takes no room"
