"""What the daemon runs and a what-if does not, with the notes that say so."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.engine.engine import Engine
from moorage.framework.config import Settings
from moorage.framework.config.defaults import DEFAULT_PLUGINS
from moorage.framework.hooks import overrides
from moorage.framework.profile import Profile
from moorage.model.pod import Pod
from moorage.whatif.wording import some


def binding_hooks_note(profile: Profile) -> list[str]:
    """Outsiders' binding hooks and background tasks may refuse a pod, or feed a rule."""
    hooked = {plugin.name for plugin in (*profile.pre_bind, *profile.bind, *profile.background)}
    names = sorted(hooked.difference(DEFAULT_PLUGINS))
    return [f"The binding hooks and background tasks of {', '.join(names)} were not run."] if names else []


def runnable(settings: Settings, *, poll: bool) -> tuple[Settings, list[str]]:
    settings, notes = _without_extenders(settings)
    settings, more = (settings, []) if poll else _without_polling(settings)
    return settings, notes + more


def _without_extenders(settings: Settings) -> tuple[Settings, list[str]]:
    """They are never called, since a call may change things."""
    names = [each.name for each in settings.extenders]
    notes = [f"No extender was called, and {some(names)} may decide otherwise."] if names else []
    return replace(settings, extenders=[]), notes


def _without_polling(settings: Settings) -> tuple[Settings, list[str]]:
    """As if the plugins that have `poll` were not installed. A queue cannot do without its sort."""
    sorting = {name for profile in settings.profiles for name in profile.points["queueSort"]}
    enabled = {name: each.cls for profile in settings.profiles for name, each in profile.plugins.items()}
    out = sorted(
        name for name, plugin in enabled.items() if overrides(plugin, "poll") and name not in sorting
    )
    profiles = [
        replace(
            profile,
            plugins={name: each for name, each in profile.plugins.items() if name not in out},
            points={
                point: [name for name in names if name not in out] for point, names in profile.points.items()
            },
        )
        for profile in settings.profiles
    ]
    installed = {name: each for name, each in settings.installed.items() if name not in out}
    notes = [f"--no-poll left out {', '.join(out)}, which may decide otherwise."] if out else []
    return replace(settings, profiles=profiles, installed=installed), notes


def own_records_note(engine: Engine, pods: Iterable[Pod]) -> list[str]:
    """Says where they were read, if any of the pods asks for a plugin that keeps records of its own."""
    namespace = engine.settings.leader_election.resource_namespace
    plugins = (plugin for profile in engine.profiles.values() for plugin in profile.plugins if plugin.reads)
    keeping = [each for each in plugins if any(watch.namespace == namespace for watch in each.watches())]
    names = {name for plugin in keeping for name in plugin.reads}
    if all(names.isdisjoint(pod.annotations) for pod in pods):
        return []
    return [f"The scheduler's records were read from the namespace {namespace}. --config can name another."]
