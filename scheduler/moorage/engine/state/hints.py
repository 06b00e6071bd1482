"""Turns cluster events into the queue's signals, from what each plugin registered."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from moorage.engine.cycle.requirements import SWITCHED_OFF
from moorage.engine.outbox import Outbox
from moorage.framework.events import Change, Event, On
from moorage.framework.hooks import overrides
from moorage.framework.plugin import Plugin
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Signal

Hint = Callable[[Pod, Any, Any], bool]

# Refusers that are no plugin of a profile.
ANYTHING = "any event"  # Stands for a plugin that declares no events, or that raised.
NO_NODES = "no nodes"


class Hints:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._registered: dict[Hashable, list[On[Any]]] = {NO_NODES: [On(Node, Change.ADD)], SWITCHED_OFF: []}
        self._plugins: dict[Hashable, Plugin] = {}
        self._by_event: dict[tuple[type[Object], Change], dict[Hashable, Hint]] = {}

    def register(self, profile: str, plugin: Plugin) -> list[On[Any]]:
        if not overrides(type(plugin), "events"):
            return []
        events = self._registered[profile, plugin.name] = list(plugin.events())
        self._plugins[profile, plugin.name] = plugin
        return events

    def refuser(self, profile: str, plugin: str) -> Hashable:
        """Under what to park a pod that this plugin refused."""
        if plugin == SWITCHED_OFF:
            return plugin
        return (profile, plugin) if (profile, plugin) in self._registered else ANYTHING

    def likeness(self, refuser: Hashable, pod: Pod) -> Hashable:
        """If the plugin's answer is of no use, its hints are asked about this pod as about any other."""
        plugin = self._plugins.get(refuser)
        try:
            likeness = plugin and plugin.likeness(pod)
            hash(likeness)
        except Exception as error:
            self._outbox.problem(f"{plugin and plugin.name}.likeness for pod {pod.key}", error)
            return None
        return likeness

    def signal(self, event: Event, cause: str) -> Signal[Pod]:
        kind, change, old, new = event
        if (listening := self._by_event.get((kind, change))) is None:
            listening = self._by_event[kind, change] = self._listening(kind, change)
        verb = "Add" if old is None else "Delete" if new is None else "Update"
        return Signal(
            f"{'AssignedPod' if kind is Pod else kind.kind.name}{verb}", listening, cause, (old, new)
        )

    def _listening(self, kind: type[Object], change: Change) -> dict[Hashable, Hint]:
        hints: dict[Hashable, Hint] = {ANYTHING: _always}
        for refuser, registrations in self._registered.items():
            if matching := [on for on in registrations if on.kind is kind and on.change & change]:
                hints[refuser] = partial(self._ask, matching)
        return hints

    def _ask(self, registrations: list[On[Any]], pod: Pod, old: Any, new: Any) -> bool:
        for on in registrations:
            try:
                answer = on.hint and on.hint(pod, old, new)
                if answer is None or answer:  # Only a plain no may keep a pod waiting.
                    return True
            except Exception as error:
                self._outbox.problem(
                    f"the hint {getattr(on.hint, '__qualname__', '')} for pod {pod.key}", error
                )
                return True
        return False


def _always(pod: Pod, old: Any, new: Any) -> bool:
    return True
