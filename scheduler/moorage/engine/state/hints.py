"""Turns cluster events into the queue's signals, from what each plugin registered."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from moorage.cluster.work import TooCostly, Work
from moorage.engine.decision import MISTAKE, SWITCHED_OFF
from moorage.engine.outbox import Outbox
from moorage.framework.events import Change, Event, On
from moorage.framework.hooks import overrides
from moorage.framework.plugin import Plugin
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Entry, Signal, Topics

Hint = Callable[[Pod, Any, Any], bool]
PodTest = Callable[[Pod], bool]

# Refusers that are no plugin of a profile.
ANYTHING = "any event"  # Stands for a plugin that declares no events, or that raised.
NO_NODES = "no nodes"

MAX_HINT_WORK = 10_000  # For one call of a plugin. A hint that needs more counts as "queue".
HINT_WORK = 5  # What a call is taken to cost, besides what it spends itself.
MAX_KEYS = 1000  # With more, a pod is taken to await every key, or an event to touch every key.


class Hints:
    """`held_from` gives, for a refuser and a node, a test of whether holds leave too little there for a pod."""

    def __init__(
        self, outbox: Outbox, work: Work, held_from: Callable[[Hashable, str], PodTest | None]
    ) -> None:
        self._held_from = held_from
        self.followed: set[type[Object]] = set()  # Kinds of whose changes some plugin or index hears.
        self.changes = 0  # Of those kinds, pods and nodes aside.
        self._outbox, self._work = outbox, work
        self._registered: dict[Hashable, list[On[Any]]] = {
            NO_NODES: [On(Node, Change.ADD)],
            SWITCHED_OFF: [],
            MISTAKE: [],
        }
        self._plugins: dict[Hashable, Plugin] = {}
        self._post_filters: dict[str, list[Hashable]] = {}  # By profile.
        self._by_event: dict[tuple[type[Object], Change], _Listeners] = {}

    def register(self, profile: str, plugin: Plugin) -> list[On[Any]]:
        events = []
        if overrides(type(plugin), "events"):
            events = self._registered[profile, plugin.name] = list(plugin.events())
            self._plugins[profile, plugin.name] = plugin
        if overrides(type(plugin), "post_filter"):
            self._post_filters.setdefault(profile, []).append(self.refuser(profile, plugin.name))
        return events

    def refuser(self, profile: str, plugin: str) -> Hashable:
        """Under what to park a pod that this plugin refused."""
        if plugin in (SWITCHED_OFF, MISTAKE):
            return plugin
        return (profile, plugin) if (profile, plugin) in self._registered else ANYTHING

    # Filing a parked pod.

    def likeness(self, refuser: Hashable, pod: Pod) -> Hashable:
        """If the plugin's answer is of no use, its hints are asked about this pod as about any other."""
        plugin = self._plugins.get(refuser)
        try:
            return plugin and self._call(_likeness, plugin, pod)
        except (Exception, SystemExit, TooCostly) as error:
            self._log(f"{plugin and plugin.name}.likeness for pod {pod.key}", error)
            return None

    def awaits(self, refuser: Hashable, pod: Pod) -> Topics | None:
        keyed = [(on, on.awaits) for on in self._registered.get(refuser, ()) if on.awaits]
        return self._topics(keyed, -math.inf, pod)

    def touches(self, registrations: list[On[Any]], old: Any, new: Any) -> Topics | None:
        keyed = [(on, on.touches) for on in registrations if on.touches]
        return self._topics(keyed, math.inf, old, new) if 0 < len(keyed) == len(registrations) else None

    def _topics(
        self, keyed: Iterable[tuple[On[Any], Callable[..., Iterable[Hashable]]]], amount: float, *about: Any
    ) -> Topics | None:
        """`amount` is for keys that come with none. Each registration has keys of its own."""
        topics: dict[Hashable, float] = {}
        for on, keys_of in keyed:
            try:
                keys = self._call(_amounts, keys_of, amount, about)
            except (Exception, SystemExit, TooCostly) as error:
                self._log(f"{getattr(keys_of, '__qualname__', '')} for {(about[0] or about[1]).key}", error)
                return None
            self._work.add(MAX_KEYS if keys is None else len(keys))
            if keys is None:
                return None
            topics.update({(id(on), key): each for key, each in keys.items()})
        return topics

    # Asking.

    def note_change(self, kind: type[Object]) -> None:
        if kind in self.followed and kind is not Pod and kind is not Node:
            self.changes += 1

    def signal(self, event: Event, cause: str) -> Signal[Pod]:
        kind, change, old, new = event
        listeners = self._listeners(kind, change)
        verb = "Add" if old is None else "Delete" if new is None else "Update"
        name = f"{'AssignedPod' if kind is Pod else kind.kind.name}{verb}"
        perishable = kind is not Pod and kind is not Node and kind in self.followed
        as_of = self.changes if perishable else None
        return _EventSignal(
            name, listeners.hints, cause, (old, new), source=self, listeners=listeners, as_of=as_of
        )

    def stays_refused(self, entry: Entry[Pod], node: Node, besides: Hashable) -> bool:
        """Whether another plugin keeps the pod off the node, and no `post_filter` could change that.

        Their hints are asked as if the node were new. The pod is parked under that other plugin too, so it is
        woken when that refusal ends.
        """
        pod, added = entry.item, self._listeners(Node, Change.ADD)
        others = (each for each in entry.refusers if each != besides and each in added.node_local)
        return any(not added.hints[each](pod, None, node) for each in others) and all(
            each in added.hints and not added.hints[each](pod, None, node)
            for each in self._post_filters.get(pod.spec.scheduler_name, ())
        )

    def held_from(self, refuser: Hashable, node_name: str) -> PodTest | None:
        """Hints know nothing of holds. The end of one is an event, so a pod loses nothing by sleeping on."""
        test = self._held_from(refuser, node_name)
        return test if test and refuser in self._listeners(Node, Change.ADD).node_local else None

    def _listeners(self, kind: type[Object], change: Change) -> "_Listeners":
        if (listeners := self._by_event.get((kind, change))) is None:
            listeners = self._by_event[kind, change] = _Listeners({ANYTHING: _always}, {ANYTHING: []}, set())
            for refuser, registrations in self._registered.items():
                if matching := [on for on in registrations if on.kind is kind and on.change & change]:
                    listeners.hints[refuser] = partial(self._ask, matching)
                    listeners.registrations[refuser] = matching
                    if kind is Node and all(on.node_local for on in matching):
                        listeners.node_local.add(refuser)
        return listeners

    def _ask(self, registrations: list[On[Any]], pod: Pod, old: Any, new: Any) -> bool:
        for on in registrations:
            try:
                answer = on.hint and self._call(on.hint, pod, old, new)
                if answer is None or answer:  # Only a plain no may keep a pod waiting.
                    return True
            except (Exception, SystemExit, TooCostly) as error:
                self._log(f"the hint {getattr(on.hint, '__qualname__', '')} for pod {pod.key}", error)
                return True
        return False

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._work.add(HINT_WORK)
        return self._work.apart(MAX_HINT_WORK, function, *arguments)

    def _log(self, culprit: str, error: BaseException) -> None:
        if not isinstance(error, TooCostly):  # That is the input's doing, and no fault of the plugin.
            self._outbox.problem(culprit, error)


@dataclass(slots=True)
class _Listeners:
    """The refusers that registered for one kind of event."""

    hints: dict[Hashable, Hint]
    registrations: dict[Hashable, list[On[Any]]]
    node_local: set[Hashable]


@dataclass(slots=True, kw_only=True)
class _EventSignal(Signal[Pod]):
    source: Hints
    listeners: _Listeners
    as_of: int | None  # `Hints.changes` at the event, if its hints must be asked before the next.

    def topics(self, refuser: Hashable) -> Topics | None:
        return self.source.touches(self.listeners.registrations[refuser], *self.details)

    def may_help(self, refuser: Hashable, item: Pod) -> bool:
        # A hint may read what a watch's `changed` noted of the latest change. After another, its "no" is void.
        too_late = self.as_of is not None and self.as_of != self.source.changes
        return too_late or self.unasked or self.hints[refuser](item, *self.details)

    def in_vain(self, refuser: Hashable) -> PodTest | None:
        old, new = self.details
        return self.source.held_from(refuser, old.node_name) if new is None and type(old) is Pod else None

    def helps(self, refuser: Hashable, entry: Entry[Pod]) -> bool:
        if not self.may_help(refuser, entry.item):
            return False
        old, new = self.details
        if self.unasked or old is None or new is None or refuser not in self.listeners.node_local:
            return True
        return not self.source.stays_refused(entry, new, besides=refuser)


def _likeness(plugin: Plugin, pod: Pod) -> Hashable:
    likeness = plugin.likeness(pod)
    hash(likeness)
    return likeness


def _amounts(keys_of: Callable[..., Any], amount: float, about: tuple[Any, ...]) -> Topics | None:
    """None if there are too many keys."""
    given = keys_of(*about)
    keys = list(islice(given, MAX_KEYS + 1))
    if len(keys) > MAX_KEYS:
        return None
    if not isinstance(given, Mapping):
        return dict.fromkeys(keys, amount)
    if any(map(math.isnan, given.values())):
        raise ValueError("an amount is NaN")
    return given


def _always(pod: Pod, old: Any, new: Any) -> bool:
    return True
