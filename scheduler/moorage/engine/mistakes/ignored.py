"""Pods that ask for our rules, and go to a scheduler that has never heard of them."""

from collections.abc import Mapping

from moorage.engine.commands import Notify
from moorage.model.pod import DECISION_ANNOTATION, Pod

DEFAULT_SCHEDULER = "default-scheduler"
OPT_IN = "moorage.dev/schedule"
MAX_NAMED = 5


def asked_of_us(pod: Pod) -> list[str]:
    """The annotations by which it asks for a rule."""
    return [
        name
        for name, value in pod.annotations.items()
        if name.startswith("moorage.dev/") and name != DECISION_ANNOTATION and value != "off"
    ]


def why_ignored(pod: Pod, profiles: Mapping[str, object]) -> str:
    """Or "". A pod that has a decision on it was placed by a Moorage, whatever that is called."""
    scheduler = pod.spec.scheduler_name
    if scheduler in profiles or DECISION_ANNOTATION in pod.annotations or not (asked := asked_of_us(pod)):
        return ""
    return (
        f"{scheduler} ignores {', '.join(asked[:MAX_NAMED])}. Set schedulerName: {next(iter(profiles))} in the "
        f'pod\'s template or, where the opt-in is installed, give the namespace the label {OPT_IN}: "true"'
    )


def rules_ignored(pod: Pod, profiles: Mapping[str, object]) -> Notify | None:
    """Any other name may be that of another Moorage."""
    note = pod.spec.scheduler_name == DEFAULT_SCHEDULER and not pod.finished and why_ignored(pod, profiles)
    return Notify(pod, "Warning", "RulesIgnored", "Scheduling", note, next(iter(profiles))) if note else None
