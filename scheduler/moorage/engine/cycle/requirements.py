"""What a pod asks of plugins that are switched off or do not exist. None of it is passed over in silence."""

from collections.abc import Iterator
from difflib import get_close_matches

from moorage.cluster.groups import GROUP_LABEL
from moorage.engine.calls import FAULTS, EndAttempt, describe
from moorage.engine.decision import SWITCHED_OFF
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import DECISION_ANNOTATION, Pod

MAX_NAMED = 5


def check_requirements(profile: Profile, pod: Pod) -> None:
    """Raises EndAttempt if the pod requires something that no filter of its profile enforces."""
    for plugin in profile.not_enforcing:
        if required := requirement_of(plugin, pod):
            reason = f"the pod requires {required}, but the plugin {plugin.name} is switched off"
            raise EndAttempt(SWITCHED_OFF, Status.unresolvable(reason))


def requirement_of(plugin: type[Plugin], pod: Pod) -> str | None:
    try:
        return plugin.requirement(pod)
    except FAULTS as error:
        raise EndAttempt(plugin.name, Status.error(describe(f"{plugin.name}.requirement", error))) from error


def warnings(profile: Profile, pod: Pod) -> Iterator[tuple[str, str]]:
    """The reason and note of an event for each way in which its annotations have no effect."""
    unknown, off = [], []
    for name in pod.annotations:
        if name in profile.unread_annotations:
            off.append(
                f"{name} may have no effect: the plugin {profile.unread_annotations[name]} is switched off"
            )
        elif (
            name.startswith("moorage.dev/")
            and name not in profile.annotations
            and name != DECISION_ANNOTATION
        ):
            unknown.append(name)
    if off:
        yield "PluginSwitchedOff", "; ".join(off)
    if unknown:
        yield "UnknownAnnotation", "; ".join(_unknown(profile, name) for name in unknown[:MAX_NAMED])


def _unknown(profile: Profile, name: str) -> str:
    if name == GROUP_LABEL:
        return f"{name} has no effect as an annotation: make it a label"
    stems = {known.rpartition("/")[2]: known for known in profile.annotations}
    nearest = get_close_matches(name.partition("/")[2].lower(), stems, n=1, cutoff=0.5)
    return f"annotation {name} is unknown and has no effect" + (
        f": did you mean {stems[nearest[0]]}?" if nearest else ""
    )
