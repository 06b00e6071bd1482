"""What the pod's own scheduler last said of it, and why `explain` may answer otherwise."""

import re
from collections.abc import Collection
from datetime import datetime

import msgspec

from moorage.engine.commands import STILL_WAITING
from moorage.model.meta import Fields
from moorage.model.pod import Pod

_TALLY = re.compile(
    r"0/\d+ nodes are available: (.*?)\.(?: (?:On \d+ node|[Pp]reemption|To let it).*)?", re.DOTALL
)
_BUILT_IN = (
    "node(s)",
    "Insufficient ",
    "Too many pods",
    "no nodes available",
    "persistentvolume",
    "pod has ",
)
CHANGED = "the cluster has changed since, or room was kept for a pod on its way"
UNKNOWN = "the scheduler has a plugin, an extender or a setting that this command was not given by --plugin or --config"


class LastWord(msgspec.Struct):
    message: str
    waits: bool  # It is not refused, and waits for a plugin or an extender.
    differs: str | None = None  # The likely reason why this answer is another.


class _Event(Fields):
    reason: str = ""
    message: str = ""
    event_time: datetime | None = None


class _Events(Fields):
    items: list[_Event] = []


def last_word(pod: Pod, events: bytes | None) -> LastWord | None:
    """A wait shows only in an event, and the condition may still be that of an earlier refusal."""
    if pod.node_name:
        return None
    told = [
        (each.event_time, each.reason, each.message)
        for each in msgspec.json.decode((events or b"{}").decode(errors="replace"), type=_Events).items
        if each.event_time and each.reason in (STILL_WAITING, "FailedScheduling")
    ]
    if told and max(told)[1] == STILL_WAITING:
        return LastWord(max(told)[2], waits=True)
    condition = pod.status.condition("PodScheduled")
    refused = condition and condition.status == "False" and condition.reason != "SchedulingGated"
    return LastWord(condition.message, waits=False) if condition and refused and condition.message else None


def why_it_differs(said: LastWord, reasons: Collection[str], fits: bool) -> str | None:
    """`reasons` are all that this answer gives. None if the two agree."""
    if said.waits:
        return None
    tally = _TALLY.fullmatch(said.message)
    theirs = (
        [re.sub(r"^\d+ ", "", each) for each in re.split(r", (?=\d+ )", tally[1])]
        if tally
        else [said.message]
    )
    unmatched = [
        each for each in theirs if not any(each in own or own.rstrip(".") in each for own in reasons)
    ]
    unmatched = [each for each in unmatched if each != "other reason(s)"]
    if strange := [each for each in unmatched if not each.startswith(_BUILT_IN)]:
        return f'Nothing here says "{strange[0][:200]}". Most likely {UNKNOWN}, or that has ended since.'
    return f"Most likely {CHANGED}." if fits or unmatched else None
