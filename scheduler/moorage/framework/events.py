"""Events in the cluster, and how a plugin names those that may lift its refusals."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import Flag, auto
from functools import cache, reduce
from itertools import compress
from operator import or_
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod

T = TypeVar("T", bound=Object)


class Change(Flag):
    """What happened to an object. For a pod, ADD is that it took room on a node and DELETE that it left."""

    ADD = auto()
    DELETE = auto()
    LABELS = auto()
    ANNOTATIONS = auto()
    OWNER = auto()  # Its controller.
    TAINTS = auto()  # A node's taints, or its cordon.
    RESOURCES = auto()  # A node's allocatable, or a pod's effective requests.
    TERMINATING = auto()
    CONTENT = auto()  # Any decoded field outside the metadata.
    UPDATE = LABELS | ANNOTATIONS | OWNER | TAINTS | RESOURCES | TERMINATING | CONTENT
    ANY = ADD | DELETE | UPDATE


@dataclass(frozen=True)
class On(Generic[T]):
    """An event that may lift a plugin's refusal. Its kind is watched without further asking.

    `hint(pod, old, new)` answers True to queue the refused pod and False to skip it. `old` is None on ADD
    and `new` on DELETE. With no hint, or one that raises, the pod is queued.

    `awaits(pod)` gives keys when the pod is parked, and `touches(old, new)` when the event comes. The hint is
    then asked only about pods that await a key which the event touches. Either may give a mapping of keys to
    amounts, and a key then counts only if the event's amount is at least the pod's.

    `node_local` says that a Node's hint is about that node alone, and that for a new node it answers False
    only if the plugin refuses the pod there. A node's change then wakes no pod that another such plugin
    still keeps off it.
    """

    kind: type[T]
    change: Change = Change.ANY
    hint: Callable[[Pod, T | None, T | None], bool] | None = None
    _: KW_ONLY
    awaits: Callable[[Pod], Iterable[Hashable]] | None = None
    touches: Callable[[T | None, T | None], Iterable[Hashable]] | None = None
    node_local: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.change, Change):
            raise TypeError("On takes a kind, a Change and then a hint, as in On(Node, Change.LABELS, hint)")
        if (self.awaits is None) != (self.touches is None):
            raise TypeError("On takes both awaits and touches, or neither")


class Event(NamedTuple):
    kind: type[Object]
    change: Change
    old: Any
    new: Any


def event_of(old: T | None, new: T | None) -> Event:
    if old is None or new is None:
        return Event(type(old or new), Change.ADD if old is None else Change.DELETE, old, new)  # type: ignore[arg-type]
    return Event(type(new), _update(old, new), old, new)


def _update(old: Object, new: Object) -> Change:
    before, after = old.metadata, new.metadata
    taints = resources = False
    if isinstance(old, Pod) and isinstance(new, Pod):
        resources = old.requests != new.requests
    elif isinstance(old, Node) and isinstance(new, Node):
        taints, resources = old.spec != new.spec, old.allocatable != new.allocatable
    return _union(
        before.labels != after.labels,
        before.annotations != after.annotations,
        old.controller != new.controller,
        taints,
        resources,
        old.terminating != new.terminating,
        replace(old, metadata=after) != new,
    )


@cache
def _union(*changed: bool) -> Change:
    """Of the parts of UPDATE, in order. Python's flags are too slow to combine anew at each event."""
    return reduce(or_, compress(Change.UPDATE, changed), Change(0))
