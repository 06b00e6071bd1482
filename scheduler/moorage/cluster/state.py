"""The cluster as the engine writes it. Plugins see only the `Cluster` that it extends."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import cast

from moorage.cluster.cluster import Cluster, Index
from moorage.cluster.grouping import Grouping
from moorage.cluster.nodes import rows_of
from moorage.cluster.tree import NodeTree, zone_of
from moorage.cluster.usage import Usage
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.quantity import MAX_REQUEST


class ClusterState(Cluster):
    def __init__(self, on_error: Callable[[str, BaseException], None]) -> None:
        super().__init__(on_error)
        self.tree = NodeTree(self._table)
        self.work = self._work

    @property
    def node_names(self) -> tuple[str, ...]:
        """By row."""
        return self._table.names

    @property
    def node_version(self) -> int:
        return self._table.version

    @property
    def load_version(self) -> int:
        return self._usage.version

    def rows_changed_since(self, node_version: int, load_version: int | None) -> list[int]:
        table = self._table
        loaded = set() if load_version is None else self._usage.changed_since(load_version)
        if loaded is None:
            return list(range(len(table.nodes)))
        rows = table.changed_since(node_version) if node_version != table.version else []
        return list({*rows, *table.rows_named(loaded)})

    @property
    def indexes(self) -> Collection[Index]:
        return self._indexes.values()

    def group_by(self, grouping: Grouping) -> None:
        """Call it before any plugin asks for the index of groups."""
        self._grouping = grouping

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

    def follow(self, add: Callable[[Pod], None], remove: Callable[[Pod], None]) -> None:
        """Have these told, as an index is, of each pod that takes up room or leaves it."""
        self._adders.append(add)
        self._removers.append(remove)

    def take_less(self, less: bool) -> None:
        self._taking_less = less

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
        for column in table.columns:
            column.read()
            column.validate()
        assert table.label_keys == Counter(key for node in table.nodes for key in node.labels)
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
            assert self._nodes.counts(tally).tolist() == expected
        for key, pod in self._objects[Pod].items():
            assert not pod.node_name or pod.finished or self._placed.get(key) is pod, f"{key} takes no room"
