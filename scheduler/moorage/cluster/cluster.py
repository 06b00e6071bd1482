"""The cluster as plugins read it: nodes, pods and other objects, indexes over them, and what-if trials."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from moorage.cluster.grouping import Grouping
from moorage.cluster.nodes import Nodes
from moorage.cluster.table import NodeTable
from moorage.cluster.usage import Usage
from moorage.cluster.watch import Watch
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod

T = TypeVar("T", bound=Object)
IndexT = TypeVar("IndexT", bound="Index")

PLACING_WORK = 20  # To put one pod on a node, or to take it off.
_LOAD = attrgetter("spec.node_name", "requests", "nominal_requests")
_ALL_BUT_STATUS = attrgetter(
    "spec",
    "metadata.uid",
    "metadata.labels",
    "metadata.annotations",
    "metadata.owner_references",
    "metadata.deletion_timestamp",
)


class Index:
    """Subclass it and get the one instance from `Cluster.index`; all plugins and profiles share it.

    Watches, assumptions and what-if trials all go through `add` and `remove`, so the index is true in each.
    `remove` is given the very object that `add` was, and must undo it exactly.
    """

    cluster: "Cluster"  # In place when `__init__` runs, which takes no parameters.

    def add(self, pod: Pod) -> None:
        """The pod now takes up room on `pod.node_name`, a node that may not be known."""

    def remove(self, pod: Pod) -> None:
        """The pod no longer does."""

    def follow_status(self, old: Pod, new: Pod) -> None:
        """`new` takes the place of `old`, from which it differs only in its status, and not in its requests.

        That is the commonest change. Override this only to be quicker than `remove` and then `add`.
        """
        try:
            self.remove(old)
        finally:
            self.add(new)

    def watches(self) -> Iterable[Watch[Any]]:
        """Other objects to follow. An index that has any must first be asked for in a plugin's `__init__`."""
        return ()

    def __eq__(self, other: object) -> bool:
        """Tests build an index of pods anew and compare. Override this to leave out what is only a cache."""
        return type(self) is type(other) and vars(self) == vars(other)


class Cluster:
    """A plugin's `self.cluster`."""

    def __init__(self, on_error: Callable[[str, BaseException], None]) -> None:
        self._on_error = on_error
        self._objects: dict[type[Object], dict[str, Any]] = {Node: {}, Pod: {}}
        self._table = NodeTable()
        self._work = self._table.work
        self._after_evictions = self._taking_less = False
        self._usage = Usage()
        self._grouping = Grouping()
        self._nodes = Nodes(self._table, self._usage)
        self._placed: dict[str, Pod] = {}
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._indexes: dict[type[Index], Index] = {}
        self._adders: list[
            Callable[[Pod], None]
        ] = []  # Of the indexes that follow pods, as are the next two.
        self._removers: list[Callable[[Pod], None]] = []
        self._status_followers: list[Callable[[Pod, Pod], None]] = []

    @property
    def nodes(self) -> Nodes:
        return self._nodes

    @property
    def pods(self) -> Mapping[str, Pod]:
        """By key, the pods that take up room: bound or assumed, not finished, whoever scheduled them."""
        return self._placed

    @property
    def node_label_keys(self) -> Set[str]:
        """The keys of the labels that any node has."""
        return self._table.label_keys.keys()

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
                self._status_followers.append(index.follow_status)
        return cast(IndexT, self._indexes[kind])

    def spend(self, units: int, what: str, *, cached: bool = False) -> None:
        """Count work that grows with a user's input. Past the cap this ends the try, and `what` tells why.

        A unit is about a microsecond. Call it before the work, or with `cached` just after a result is stored:
        a try that mostly filled caches is begun again in a later step, and gets further.
        """
        self._work.spend(units, what, cached)

    @property
    def is_running_short(self) -> bool:
        """Whether half of the try's work is spent, so that a hook with a cheaper answer should give that."""
        return self._work.is_running_short

    @property
    def after_evictions(self) -> bool:
        """Whether a trial is asking about the time when the pods that it removed have released all they held."""
        return self._after_evictions

    @property
    def taking_less(self) -> bool:
        """Whether pods should get the least that they accept, since their group did not fit otherwise."""
        return self._taking_less

    @contextmanager
    def trial(self, *, after_evictions: bool = False) -> Iterator["Trial"]:
        """Add and remove pods to see what would be. All of it is undone when the block ends."""
        trial, outer = Trial(self), self._after_evictions
        self._after_evictions = outer or after_evictions
        try:
            yield trial
        finally:
            self._after_evictions = outer
            for key, pod in trial._before.items():
                self._set_placed(key, pod)

    def _set_placed(self, key: str, new: Pod | None) -> Pod | None:
        old = self._placed.get(key)
        if old is new:
            return old
        self._work.total += PLACING_WORK
        if (pod := new or old) is not None:
            self._work.total += (contents := 2 * len(pod.requests) + len(pod.metadata.labels) // 8)
            if contents > PLACING_WORK:  # Another tenant chose what is in a victim.
                self._work.excuse(contents)
        same_load = old is not None and new is not None and _LOAD(old) == _LOAD(new)
        if same_load and old and new and _ALL_BUT_STATUS(old) == _ALL_BUT_STATUS(new):
            neighbours = self._by_node[new.spec.node_name]
            del neighbours[
                key
            ]  # It goes to the end as after any change: that order breaks ties between victims.
            self._placed[key] = neighbours[key] = new
            self._tell(self._status_followers, old, new)
            return old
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

    def _tell(self, methods: Iterable[Callable[..., None]], *pods: Pod) -> None:
        work = self._work
        began = work.total
        limit, work.limit = work.limit, math.inf  # An index that was stopped half-way would stay wrong.
        for method in methods:
            try:
                method(*pods)
            except (Exception, SystemExit) as error:
                self._on_error(f"{_name_of(method)} for pod {pods[0].key}", error)
        work.limit = limit
        if work.total != began:
            work.excuse(work.total - began)


def _name_of(method: Callable[..., None]) -> str:
    """An inherited method's own name would be that of its base class."""
    owner = getattr(method, "__self__", None)
    return method.__qualname__ if owner is None else f"{type(owner).__name__}.{method.__name__}"


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._before: dict[str, Pod | None] = {}

    def add(self, pod: Pod) -> None:
        """Put the pod on `pod.node_name`."""
        self._before.setdefault(pod.key, self._cluster._set_placed(pod.key, pod))

    def remove(self, pod: Pod) -> None:
        self._before.setdefault(pod.key, self._cluster._set_placed(pod.key, None))
