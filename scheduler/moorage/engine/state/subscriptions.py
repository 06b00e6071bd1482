"""What all plugins together need watched: one watch for each kind, however many ask."""

from collections.abc import Callable, Iterable
from typing import Any

from moorage.cluster.cluster import Index
from moorage.cluster.watch import Watch
from moorage.engine.calls import describe
from moorage.engine.state.hints import Hints
from moorage.framework.config import ConfigError
from moorage.framework.events import On
from moorage.framework.hooks import overrides
from moorage.framework.profile import Profile
from moorage.model.meta import Kind, Object
from moorage.model.node import Node
from moorage.model.pod import Pod

NeededBy = Callable[[Pod], bool]


class Subscriptions:
    def __init__(self) -> None:
        self.watches: dict[type[Object], Watch[Any]] = {Node: Watch(Node), Pod: Watch(Pod)}
        self.listeners: dict[type[Object], list[Callable[[Any, Any], None]]] = {}
        self._needs_of_indexes: dict[type[Object], NeededBy | None] = {}

    def gather(self, indexes: Iterable[Index], profiles: Iterable[Profile], hints: Hints) -> None:
        """Indexes come first, so that they are up to date when a plugin hears of a change."""
        asking = ""
        try:
            for index in indexes:
                asking = f"index {type(index).__name__}: watches()"
                self._add(index.watches(), ())
            self._needs_of_indexes = {kind: watch.needed_by for kind, watch in self.watches.items()}
            for profile in profiles:
                for plugin in profile.plugins:
                    asking = f"plugin {plugin.name}: watches() or events()"
                    watches, events = list(plugin.watches()), hints.register(profile.name, plugin)
                    self._add(watches, events)
                    kinds = {each.kind for each in watches} | {each.kind for each in events}
                    if overrides(type(plugin), "events") and Pod not in kinds:
                        profile.reading_any_pod.discard(plugin.name)
        except Exception as error:
            raise ConfigError(describe(asking, error)) from error
        hints.followed = {kind for kind, listeners in self.listeners.items() if listeners}

    def _add(self, watches: Iterable[Watch[Any]], events: Iterable[On[Any]]) -> None:
        """A kind that a plugin names only in an event is watched whole, for the pods that an index says need it."""
        asked = list(watches)
        named = {watch.kind for watch in asked}
        implied = [
            Watch(on.kind, needed_by=self._needs_of_indexes.get(on.kind))
            for on in events
            if on.kind not in named
        ]
        for watch in asked + implied:
            if not isinstance(getattr(watch.kind, "kind", None), Kind):
                raise TypeError(f"{watch.kind!r} must be a subclass of Object that sets `kind = Kind(...)`")
            self._widen(watch)
            listeners = self.listeners.setdefault(watch.kind, [])
            # Profiles share an index, and its method must hear of each change once.
            if watch.changed is not None and watch.changed not in listeners:
                listeners.append(watch.changed)

    def _widen(self, watch: Watch[Any]) -> None:
        other = self.watches.get(watch.kind, watch)
        self.watches[watch.kind] = Watch(
            watch.kind,
            namespace=watch.namespace if watch.namespace == other.namespace else "",
            label_selector=watch.label_selector if watch.label_selector == other.label_selector else "",
            needed_by=_either(watch.needed_by, other.needed_by),
        )


def _either(first: NeededBy | None, second: NeededBy | None) -> NeededBy | None:
    """None stands for every pod."""
    if first is None or second is None:
        return None
    return first if first == second else lambda pod: first(pod) or second(pod)
