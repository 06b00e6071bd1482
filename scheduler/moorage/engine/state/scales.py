"""Keeps the sizes that waiting pods need from their owners. A `scale` subresource cannot be watched."""

from dataclasses import dataclass, field
from functools import partial

from moorage.cluster.groups import Groups, scale_needed_by
from moorage.cluster.owners import Owner, Owners, Scale
from moorage.engine.calls import FAULTS, Verdict
from moorage.engine.clock import Clock
from moorage.engine.commands import ReadScale
from moorage.engine.outbox import Outbox
from moorage.engine.state.pending import PendingPods
from moorage.framework.status import Status
from moorage.model.pod import Pod

REFRESH_SECONDS = 10
STALE_SECONDS = 30
ABSENT_SECONDS = 60  # Between reads of a scale that does not exist.
NO_ANSWER = Scale(trouble="cannot be read: the API server does not answer", may_pass=True)


@dataclass(slots=True)
class _Wanted:
    by: set[str] = field(default_factory=set)  # The keys of pods.
    read_at: float = 0
    kept_until: float = 0  # Even if none of them waits.


class Scales:
    def __init__(self, groups: Groups | None, pending: PendingPods, clock: Clock, outbox: Outbox) -> None:
        self._groups, self._queue, self._clock, self._outbox = groups, pending.queue, clock, outbox
        self._known = groups.cluster.index(Owners).scales if groups else {}
        self._wanted: dict[Owner, _Wanted] = {}
        pending.scale_verdict = self.verdict

    def _needed_by(self, pod: Pod) -> Owner | None:
        try:
            return scale_needed_by(self._groups, pod) if self._groups else None
        except FAULTS:
            return None  # A plugin's hook raised. It will again in the attempt, which tells the pod.

    def verdict(self, pod: Pod) -> Verdict | None:
        """Holds the pod back until its owner's scale has been read once, and has that kept fresh meanwhile."""
        if (owner := self._needed_by(pod)) is None:
            return None
        if owner not in self._wanted:
            self._wanted[owner] = _Wanted(read_at=self._clock.now)
            self._ask(owner)
        self._wanted[owner].by.add(pod.key)
        if owner in self._known:
            return None
        return "", Status.pending(f"the scale of {owner.kind} {owner.name} is being read")

    def keep(self, pod: Pod) -> Owner | None:
        """Have it read for a while on behalf of a pod that runs. Gives the owner, if there is one to ask."""
        if owner := self._needed_by(pod):
            self.verdict(pod)
            self._wanted[owner].kept_until = self._clock.now + STALE_SECONDS
        return owner

    def read(self, owner: Owner, scale: Scale) -> None:
        if (wanted := self._wanted.get(owner)) is None:
            return
        former, now = self._known.get(owner), self._clock.now
        if not scale.may_pass:
            wanted.read_at = now
        elif former and now < wanted.read_at + STALE_SECONDS:
            return
        self._known[owner] = scale
        for key in wanted.by if scale != former else ():
            self._queue.activate(key)

    def _ask(self, owner: Owner) -> None:
        self._outbox.send(ReadScale(owner))
        self._outbox.on_work()
        self._clock.at(self._clock.now + REFRESH_SECONDS, (Scales, owner), partial(self._refresh, owner))

    def _refresh(self, owner: Owner) -> None:
        wanted, known = self._wanted[owner], self._known.get(owner)
        wanted.by = {key for key in wanted.by if self._queue.get(key)}
        if not wanted.by and self._clock.now >= wanted.kept_until:
            del self._wanted[owner]
            self._known.pop(owner, None)
            return
        if (
            known
            and known.trouble
            and not known.may_pass
            and self._clock.now < wanted.read_at + ABSENT_SECONDS
        ):
            self._clock.at(self._clock.now + REFRESH_SECONDS, (Scales, owner), partial(self._refresh, owner))
            return
        if not (known and known.may_pass):
            self.read(owner, NO_ANSWER)  # This changes nothing while the last answer is recent.
        self._ask(owner)
