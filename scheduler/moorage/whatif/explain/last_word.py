"""What the pod's own scheduler last said of it, and why `explain` may answer otherwise."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import takewhile

import msgspec

from moorage.engine.commands import LONG_SECONDS, STILL_WAITING
from moorage.model.meta import Fields
from moorage.model.pod import Pod

_TALLY = re.compile(
    r"0/\d+ nodes are available: (.*?)\.(?: (?:On \d+ node|[Pp]reemption|To let it).*)?", re.DOTALL
)
_BUILT_IN = re.compile(
    r"node\(s\) (didn't (match|have free|find|satisfy)|did not have|had (untol|volume|no av)|were unsch|exceed max|un)"
    r"|Insufficient |Too many pods|no nodes available|persistentvolume|pod has "
)
CHANGED = "the cluster has changed since, or room was kept for a pod on its way"
UNKNOWN = "the scheduler has a plugin, an extender or a setting that this command was not given by --plugin or --config"


class LastWord(msgspec.Struct):
    message: str
    waits: bool  # It is not refused, and waits for a plugin or an extender.
    since: datetime | None = None  # When that wait began.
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
        this_wait = takewhile(lambda each: each[1] == STILL_WAITING, sorted(told, reverse=True))
        return LastWord(max(told)[2], True, min(this_wait)[0] - timedelta(seconds=LONG_SECONDS))
    condition = pod.status.condition("PodScheduled")
    refused = condition and condition.status == "False" and condition.reason != "SchedulingGated"
    return LastWord(condition.message, waits=False) if condition and refused and condition.message else None


def why_it_differs(said: LastWord, reasons: Collection[str], fits: bool, late: Collection[str]) -> str | None:
    """None if they agree. `reasons` are all that this answer gives; `late` plugins may refuse a chosen node."""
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
    if any("has no fresh data" in each for each in unmatched):
        return "The scheduler's poll had failed. This command polled for itself, or was not given the plugin."
    if any("has no fresh data" in each for each in reasons):
        return "This command's poll failed, where the scheduler's had not." if unmatched else None
    if named := [name for name in late for each in unmatched if name in re.findall(r"\w+", each)]:
        return f"{named[0]} refused it after a node was chosen, and this command stops at the choice."
    if strange := [each for each in unmatched if not _BUILT_IN.match(each)]:
        return f'Nothing here says "{strange[0][:200]}". Most likely {UNKNOWN}, or that has ended since.'
    return f"Most likely {CHANGED}." if fits or unmatched else None
