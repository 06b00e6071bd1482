"""Resolves the file's profiles: their names, their plugins and what they must have in common."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from moorage.framework.config import schema
from moorage.framework.config.aliases import ALIASES, resolve_aliases
from moorage.framework.config.arguments import all_arguments, argument_types, given_arguments
from moorage.framework.config.defaults import KUBE_SCHEDULER_POINTS, SCHEDULER_NAME
from moorage.framework.config.errors import FieldError, unknown
from moorage.framework.config.lineup import Lineup, decode_plugin_sets
from moorage.framework.config.registry import Registry
from moorage.framework.config.settings import PluginSettings, ProfileSettings
from moorage.framework.hooks import HOOKS_AT
from moorage.model.text import is_typo_of


@dataclass
class ProfileResolver:
    registry: Registry
    gated_off: Collection[str]
    warnings: list[str]  # Appended to.

    def resolve(self, file: schema.Configuration, scheduler_name: str | None) -> list[ProfileSettings]:
        written = file.profiles or (schema.ProfileSpec(),)
        names = _names(written, scheduler_name)
        profiles = [
            self._profile(profile, names[index], file.percentage_of_nodes_to_score, f"profiles[{index}]")
            for index, profile in enumerate(written)
        ]
        _check_shared_queue_sort(written, profiles)
        if "default-scheduler" in names:
            self.warnings.append(
                "a profile is named default-scheduler: unless kube-scheduler is off, both will claim its pods"
            )
        return profiles

    def _profile(
        self, profile: schema.ProfileSpec, name: str, percentage: int | None, path: str
    ) -> ProfileSettings:
        sets = resolve_aliases(decode_plugin_sets(profile.plugins, f"{path}.plugins"))
        lineup = Lineup(sets, self.registry, self.gated_off, f"{path}.plugins")
        points = {point: lineup.at(point) for point in HOOKS_AT}
        _check_essentials(points, f"{path}.plugins")
        self._warn_of_unknown_disabled(sets, f"{path}.plugins")
        given = self._given_arguments(profile, f"{path}.pluginConfig")
        plugins = {
            each: PluginSettings(
                cls, all_arguments(cls, given.get(each, {}), f"{path}.pluginConfig"), lineup.weight(each)
            )
            for each, cls in lineup.plugins.items()
        }
        if profile.percentage_of_nodes_to_score is not None:
            percentage = profile.percentage_of_nodes_to_score
        return ProfileSettings(name, percentage, plugins, points)

    def _given_arguments(self, profile: schema.ProfileSpec, path: str) -> dict[str, dict[str, Any]]:
        given: dict[str, dict[str, Any]] = {}
        for index, written in enumerate(profile.plugin_config):
            entry = replace(written, name=ALIASES.get(written.name, written.name))
            here = f"{path}[{index}]"
            if entry.name in given:
                raise FieldError(here, f"{entry.name!r} is already configured in this profile")
            given[entry.name] = {}
            plugin = self.registry.installed.get(entry.name)
            if plugin is None:
                self._warn_of_unknown(entry.name, here)
            elif entry.name not in KUBE_SCHEDULER_POINTS or argument_types(plugin):
                given[entry.name] = given_arguments(plugin, entry.args, f"{here}.args")
            elif entry.args:  # kube-scheduler lets anything through to a plugin that reads no arguments.
                self.warnings.append(f"{here} has no effect: {entry.name} takes no arguments")
        return given

    def _warn_of_unknown_disabled(self, sets: dict[str, schema.PluginSet], path: str) -> None:
        for point, plugins in sets.items():
            for index, entry in enumerate(plugins.disabled):
                if entry.name != "*" and entry.name not in self.registry.installed:
                    self._warn_of_unknown(entry.name, f"{path}.{point}.disabled[{index}]")

    def _warn_of_unknown(self, name: str, path: str) -> None:
        """Another scheduler's plugin is passed over. A misspelt one of ours would leave its rule as it was."""
        if name in self.registry.broken or name in self.gated_off:
            return
        known = [*self.registry.installed, *ALIASES]
        if meant := [each for each in known if is_typo_of(name, each)]:
            raise FieldError(path, unknown("plugin", name, meant))
        self.warnings.append(f"{path} has no effect: {unknown('plugin', name, self.registry.installed)}")


def _names(profiles: tuple[schema.ProfileSpec, ...], scheduler_name: str | None) -> list[str]:
    names = [profile.scheduler_name for profile in profiles]
    if scheduler_name is not None:
        if len(names) > 1:
            raise FieldError("profiles", "--scheduler-name renames the only profile, but there are several")
        return [scheduler_name]
    if names == [None]:
        return [SCHEDULER_NAME]
    checked: list[str] = []
    for index, name in enumerate(names):
        path = f"profiles[{index}].schedulerName"
        if not name:
            raise FieldError(path, "the profile needs a name")
        if name in checked:
            raise FieldError(path, f"{name!r} is already the name of profiles[{checked.index(name)}]")
        checked.append(name)
    return checked


def _check_essentials(points: dict[str, list[str]], path: str) -> None:
    if len(sorts := points["queueSort"]) != 1:
        found = f"{' and '.join(sorts)} are enabled; disable the others" if sorts else "none is enabled"
        raise FieldError(f"{path}.queueSort", f"exactly one plugin must sort the queue, but {found}")
    if not points["bind"]:
        raise FieldError(f"{path}.bind", "a plugin must bind pods, but none is enabled; add DefaultBinder")


def _check_shared_queue_sort(
    written: tuple[schema.ProfileSpec, ...], profiles: list[ProfileSettings]
) -> None:
    def queue_sort(index: int) -> tuple[object, ...]:
        [name] = profiles[index].points["queueSort"]
        as_written = decode_plugin_sets(written[index].plugins, "")["queueSort"]
        return name, profiles[index].plugins[name].arguments, as_written

    for index in range(1, len(profiles)):
        if queue_sort(index) != queue_sort(0):
            raise FieldError(
                f"profiles[{index}].plugins.queueSort",
                "all profiles share one queue, so this field, its plugin and that plugin's arguments "
                "must be the same as in profiles[0]",
            )
