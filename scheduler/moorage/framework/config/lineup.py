"""kube-scheduler's rules for which plugins run at each extension point, in what order and at what weight."""

from collections.abc import Collection, Mapping
from typing import Any

from moorage.framework.config.decode import decode
from moorage.framework.config.defaults import DEFAULT_PLUGINS, KUBE_SCHEDULER_POINTS
from moorage.framework.config.errors import FieldError, unknown
from moorage.framework.config.registry import Registry
from moorage.framework.config.schema import PluginSet
from moorage.framework.hooks import HOOKS_AT, points_of

MULTI_POINT = "multiPoint"
_PREPARES_FOR = {"preFilter": "filter", "preScore": "score"}


def decode_plugin_sets(written: Mapping[str, Any], path: str) -> dict[str, PluginSet]:
    """A profile's `plugins` field, with an entry for multiPoint and for every extension point."""
    sets = dict.fromkeys([MULTI_POINT, *HOOKS_AT], PluginSet())
    for point, value in written.items():
        if point not in sets:
            raise FieldError(path, unknown("extension point", point, sets))
        if value is not None:
            sets[point] = decode(value, PluginSet, f"{path}.{point}")
    return sets


class Lineup:
    """The `plugins` field of one profile, laid over the defaults."""

    def __init__(
        self, sets: Mapping[str, PluginSet], registry: Registry, gated_off: Collection[str], path: str
    ) -> None:
        self._sets, self._registry, self._gated_off, self._path = sets, registry, gated_off, path
        for point in sets:
            self._check(point)
        self._everywhere = self._merge_with_defaults()
        names = [*self._everywhere, *(name for point in HOOKS_AT for name in self._enabled(point))]
        self.plugins = {name: registry.find(name, path) for name in names}

    def at(self, point: str) -> list[str]:
        """The plugins that have a hook at the point, in the order in which they run."""
        order = self._order(point)
        if point in _PREPARES_FOR:
            # Ours divide their work between the two hooks otherwise than kube-scheduler's do. Were the two
            # switched apart, a rule could go unchecked though the file leaves its filter on.
            main = self._order(_PREPARES_FOR[point])
            order = [name for name in order if name in main or name not in KUBE_SCHEDULER_POINTS]
            order += [name for name in main if name in DEFAULT_PLUGINS and name not in order]
        return [name for name in order if point in points_of(self.plugins[name])]

    def _order(self, point: str) -> list[str]:
        own, disabled = self._enabled(point), self._disabled(point)
        inherited = [] if "*" in disabled else [name for name in self._everywhere if name not in disabled]
        # Naming an inherited plugin again moves it to the front. The point's other plugins come last.
        return list(dict.fromkeys([*(name for name in own if name in inherited), *inherited, *own]))

    def weight(self, name: str) -> int:
        """The nearest entry decides, even if it sets none: naming TaintToleration alone drops its 3 to 1."""
        weight = self._enabled("score").get(name, self._everywhere.get(name, 0))
        return weight or (1 if name in KUBE_SCHEDULER_POINTS else self.plugins[name].weight)

    def _enabled(self, point: str) -> dict[str, int]:
        entries = self._sets[point].enabled
        return {entry.name: entry.weight for entry in entries if entry.name not in self._gated_off}

    def _disabled(self, point: str) -> set[str]:
        return {entry.name for entry in self._sets[point].disabled}

    def _merge_with_defaults(self) -> dict[str, int]:
        enabled, disabled = self._enabled(MULTI_POINT), self._disabled(MULTI_POINT)
        if "*" in disabled:
            return enabled
        defaults = [*DEFAULT_PLUGINS, *(name for name in self._registry.extra if name not in enabled)]
        kept = [name for name in defaults if name not in disabled and name not in self._gated_off]
        # A default that is enabled again keeps its place.
        return {name: DEFAULT_PLUGINS.get(name, 0) for name in kept} | enabled

    def _check(self, point: str) -> None:
        seen = set()
        for index, entry in enumerate(self._sets[point].enabled):
            path = f"{self._path}.{point}.enabled[{index}]"
            if entry.name in seen:
                raise FieldError(path, f"{entry.name} is already enabled here")
            seen.add(entry.name)
            if entry.name not in self._gated_off:
                self._check_serves(entry.name, point, path)

    def _check_serves(self, name: str, point: str, path: str) -> None:
        served = points_of(self._registry.find(name, path)) | KUBE_SCHEDULER_POINTS.get(name, set())
        if point != MULTI_POINT and point not in served:
            places = ", ".join([MULTI_POINT, *(each for each in HOOKS_AT if each in served)])
            raise FieldError(path, f"{name} does not serve at {point}; it can be enabled at {places}")
