"""What the daemon runs and a what-if does not, with the notes that say so."""

from dataclasses import replace

from moorage.framework.config import Settings
from moorage.framework.config.defaults import DEFAULT_PLUGINS
from moorage.framework.profile import Profile
from moorage.whatif.wording import some


def binding_hooks_note(profile: Profile) -> list[str]:
    """Outsiders' binding hooks and background tasks may refuse a pod, or feed a rule."""
    hooked = {plugin.name for plugin in (*profile.pre_bind, *profile.bind, *profile.background)}
    names = sorted(hooked.difference(DEFAULT_PLUGINS))
    return [f"The binding hooks and background tasks of {', '.join(names)} were not run."] if names else []


def without_extenders(settings: Settings) -> tuple[Settings, list[str]]:
    """They are never called, since a call may change things."""
    names = [each.name for each in settings.extenders]
    notes = [f"No extender was called, and {some(names)} may decide otherwise."] if names else []
    return replace(settings, extenders=[]), notes
