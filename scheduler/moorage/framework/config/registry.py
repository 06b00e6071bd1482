"""Finds the plugins that a profile can name: installed packages, files and classes."""

import inspect
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from moorage.framework.config.errors import ConfigError, FieldError, unknown
from moorage.framework.config.plugin_files import plugins_in
from moorage.framework.plugin import Plugin
from moorage.framework.plugin_faults import faults_of


class Registry:
    def __init__(self, files: Sequence[Path], classes: Sequence[type[Plugin]]) -> None:
        self.installed: dict[str, type[Plugin]] = {}
        self.broken: dict[str, str] = {}  # Why each entry point that failed cannot be used.
        self.extra: list[str] = []  # From files and classes. Profiles enable these by default.
        self._origins: dict[str, str] = {}
        for entry in entry_points(group="moorage.plugins"):
            self._add_entry_point(entry)
        for plugin in classes:
            if not (inspect.isclass(plugin) and issubclass(plugin, Plugin)):
                raise ConfigError(f"{plugin!r} is no subclass of moorage.Plugin; give the class itself")
            self._add_extra(plugin, f"{plugin.__module__}.{plugin.__qualname__}")
        for path in {path.resolve(): path for path in files}.values():
            for plugin in plugins_in(path):
                self._add_extra(plugin, str(path))

    def find(self, name: str, path: str) -> type[Plugin]:
        if name in self.installed:
            return self.installed[name]
        raise FieldError(path, self.broken.get(name) or unknown("plugin", name, self.installed))

    def _add_entry_point(self, entry: EntryPoint) -> None:
        try:
            plugin = entry.load()
            if not (inspect.isclass(plugin) and issubclass(plugin, Plugin)):
                raise TypeError("it is no subclass of moorage.Plugin")
            if plugin.name != entry.name:
                raise ValueError(f"its entry point must have the plugin's name, {plugin.name!r}")
            if faults := faults_of(plugin):
                raise TypeError("; ".join(faults))
            if entry.name in self._origins and self.installed.get(entry.name) is not plugin:
                raise ValueError(f"{self._origins[entry.name]} has the same name")
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            self.broken[entry.name] = f"the plugin {entry.name} ({entry.value}) cannot be loaded: {cause}"
            self.installed.pop(entry.name, None)
        else:
            self.installed[entry.name] = plugin
        self._origins[entry.name] = entry.value

    def _add_extra(self, plugin: type[Plugin], origin: str) -> None:
        if faults := faults_of(plugin):
            raise ConfigError("\n".join(f"{origin}: {fault}" for fault in faults))
        if self.installed.setdefault(plugin.name, plugin) is not plugin:
            taken_by = self._origins[plugin.name]
            raise ConfigError(f"{origin}: the plugin name {plugin.name!r} is already taken by {taken_by}")
        self._origins[plugin.name] = origin
        self.broken.pop(plugin.name, None)
        if plugin.name not in self.extra:
            self.extra.append(plugin.name)
