"""Pods that ask for our rules, and go to a scheduler that has never heard of them."""

from collections.abc import Mapping

from moorage.engine.commands import Notify
from moorage.model.pod import DECISION_ANNOTATION, Pod

DEFAULT_SCHEDULER = "default-scheduler"
OPT_IN = "moorage.dev/schedule"
MAX_NAMED = 5


def rules_ignored(pod: Pod, profiles: Mapping[str, object]) -> Notify | None:
    if pod.spec.scheduler_name != DEFAULT_SCHEDULER or DEFAULT_SCHEDULER in profiles or pod.finished:
        return None
    asked = [
        name
        for name, value in pod.annotations.items()
        if name.startswith("moorage.dev/") and name != DECISION_ANNOTATION and value != "off"
    ]
    if not asked:
        return None
    profile = next(iter(profiles))
    note = (
        f"{DEFAULT_SCHEDULER} ignores {', '.join(asked[:MAX_NAMED])}. Set schedulerName: {profile} in the pod's "
        f'template or, where the opt-in is installed, give the namespace the label {OPT_IN}: "true"'
    )
    return Notify(pod, "Warning", "RulesIgnored", "Scheduling", note, profile)
