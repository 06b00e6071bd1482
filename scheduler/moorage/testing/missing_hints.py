"""Finds pods that could go on, but that no hint has woken. In a cluster they would wait for the sweep."""

from collections.abc import Callable, Sequence

import numpy as np

from moorage.engine.decision import Decision
from moorage.engine.engine import Engine
from moorage.framework.config.defaults import DEFAULT_PLUGINS
from moorage.framework.events import Change, Event
from moorage.model.pod import Pod
from moorage_queue import Entry, Place


class MissingHint(AssertionError):
    """A plugin no longer refuses a pod, and nothing woke the pod."""


class HintCheck:
    """Covers the refusals that can be asked for again without effect: those up to the choice of a node."""

    def __init__(self, engine: Engine, last_attempt: Callable[[str], Decision], built_ins_too: bool) -> None:
        self._engine, self._last_attempt = engine, last_attempt
        self._trusted = set() if built_ins_too else set(DEFAULT_PLUGINS)
        self._plugins = {each.name for profile in engine.profiles.values() for each in profile.plugins}
        self._postponed: tuple[str, Sequence[Event]] | None = None

    def after(self, happening: str, events: Sequence[Event]) -> None:
        if self._plugins <= self._trusted or self._engine.queue.is_behind:
            return
        for entry in list(self._engine.queue):
            if (found := self._overlooked(entry)) and self._engine.queue.is_in_line(entry):
                self._postponed = happening, events
            elif found:
                plugins, outlook = found
                raise MissingHint(
                    f"After {happening}, pod {entry.key} {outlook}, but no hint of {' or '.join(plugins)} "
                    f"woke it. {_advice(events)}"
                )

    def when_quiet(self) -> None:
        """The pods that were in line behind others have had their turn."""
        if postponed := self._postponed:
            self._postponed = None
            self.after(*postponed)

    def _overlooked(self, entry: Entry[Pod]) -> tuple[list[str], str] | None:
        """The plugins that should have woken the pod, and what it could do now."""
        if entry.place is Place.GATED:
            # A plugin that declares events is parked under its profile and its name.
            holders = [each[1] for each in entry.refusers if isinstance(each, tuple)]
            if set(holders) - self._trusted and self._engine.pre_enqueue(entry.item) is None:
                return holders, "would pass pre_enqueue"
        elif entry.place is Place.UNSCHEDULABLE:
            refused = self._last_attempt(entry.key)
            # That a member of a group would fit alone proves nothing.
            had_a_node = refused.scored is not None or bool(refused.shared_refusers)
            suspects = self._plugins.intersection(refused.refusers) - self._trusted
            if suspects and not had_a_node and (node := self._engine.dry_search(entry.item).node):
                return _refusers_of(refused, node), f"would fit on {node}"
        return None


def _refusers_of(decision: Decision, node: str) -> list[str]:
    """Who refused that node. For one that was not there, all that refused the pod."""
    names = np.array(decision.node_names)
    plugins = {each.plugin for each in decision.first_refusals if node in names[each.where]}
    return sorted(plugins or decision.refusers)


def _advice(events: Sequence[Event]) -> str:
    wanted = [f"On({event.kind.__name__}, {_spelt(event.change)})" for event in events if event.change]
    if not wanted:
        return (
            "No event tells of this: call self.scheduler.activate(pod) when the refusal ends, "
            "or return True from poll."
        )
    return f"Yield {' or '.join(wanted)} from events(), with no hint or one that answers True for this pod."


def _spelt(change: Change) -> str:
    return " | ".join(f"Change.{each.name}" for each in change)
