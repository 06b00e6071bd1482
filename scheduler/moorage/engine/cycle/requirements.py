"""What a pod asks for in vain: of plugins that are off, in words that none reads, or in part. None of it is ignored."""

from collections.abc import Iterator
from difflib import get_close_matches

from moorage.cluster.groups import GROUP_LABEL
from moorage.engine.calls import FAULTS, EndAttempt, describe
from moorage.engine.decision import MISTAKE, SWITCHED_OFF
from moorage.engine.state.state import EngineState
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import DECISION_ANNOTATION, Pod

MAX_NAMED = 5


def check_requirements(state: EngineState, profile: Profile, pod: Pod) -> None:
    """Raises EndAttempt if the pod requires something that no filter of its profile enforces, or may mean to."""
    if (reading := state.corrections.readings.get(pod.key)) and reading.doubt:
        raise EndAttempt(MISTAKE, Status.unresolvable(reading.doubt))
    for plugin in profile.not_enforcing:
        if required := requirement_of(plugin, pod):
            reason = f"the pod requires {required}, but the plugin {plugin.name} is switched off"
            raise EndAttempt(SWITCHED_OFF, Status.unresolvable(reason))


def check_complete(state: EngineState, pod: Pod) -> None:
    """Raises EndAttempt if the pod has half of a requirement. Call it after `pre_filter`, whose messages say more."""
    groups = state.holds.groups
    for name, _, plugin in state.corrections.names.conditional:
        if name not in pod.annotations or plugin is None:
            continue
        is_required = requirement_of(plugin, pod) is not None
        if name.needs and name.needs not in pod.annotations and not is_required:
            example = getattr(name.needs, "example", "") or "..."
            problem = f'annotation {name} asks for nothing by itself: add {name.needs}: "{example}"'
            raise EndAttempt(MISTAKE, Status.unresolvable(problem))
        if (
            name.needs_group
            and is_required
            and groups
            and groups.of(pod).kind == "Pod"
            and groups.quorum(pod).size != 1
        ):
            advice = f"give all its members the label {GROUP_LABEL}"
            problem = f"annotation {name} is about a group, and this pod is in none: {advice}"
            raise EndAttempt(MISTAKE, Status.unresolvable(problem))


def requirement_of(plugin: type[Plugin], pod: Pod) -> str | None:
    try:
        return plugin.requirement(pod)
    except FAULTS as error:
        raise EndAttempt(plugin.name, Status.error(describe(f"{plugin.name}.requirement", error))) from error


def warnings(state: EngineState, profile: Profile, pod: Pod) -> Iterator[tuple[str, str]]:
    """The reason and note of an event for each way in which its annotations are mistaken or have no effect."""
    unknown, off, reading = [], [], state.corrections.readings.get(pod.key)
    for name in pod.annotations:
        if name in profile.unread_annotations:
            off.append(
                f"{name} may have no effect: the plugin {profile.unread_annotations[name]} is switched off"
            )
        elif (
            name.startswith("moorage.dev/")
            and name not in profile.annotations
            and name != DECISION_ANNOTATION
            and not (reading and name in reading.read)
        ):
            unknown.append(name)
    if not (off or unknown or reading):
        return
    notes = [("PluginSwitchedOff", each) for each in off] + (reading.warnings if reading else [])
    notes += [("UnknownAnnotation", _unknown(profile, name)) for name in unknown[:MAX_NAMED]]
    for reason in dict(notes):
        yield reason, "; ".join(note for each, note in notes if each == reason)


def _unknown(profile: Profile, name: str) -> str:
    if name == GROUP_LABEL:
        return f"{name} has no effect as an annotation: make it a label"
    stems = {known.rpartition("/")[2]: known for known in profile.annotations}
    nearest = get_close_matches(name.partition("/")[2].lower(), stems, n=1, cutoff=0.5)
    return f"annotation {name} is unknown and has no effect" + (
        f": did you mean {stems[nearest[0]]}?" if nearest else ""
    )
