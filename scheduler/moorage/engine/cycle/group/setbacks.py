"""What went wrong in a group's tries, and so what its members are told and what wakes them."""

from collections.abc import Callable, Iterable

from moorage.engine.cycle.attempt import Attempt
from moorage.engine.cycle.group.domains import Domain
from moorage.engine.cycle.group.making_room import RoomMaker
from moorage.engine.cycle.group.one_pass import Failure
from moorage.engine.cycle.plan import Plan, refusal
from moorage.engine.decision import Decision
from moorage.framework.config.defaults import NATIVE_PLUGINS
from moorage.framework.status import Code, Status
from moorage.framework.together import Together
from moorage.model.quantity import quantity_of

MOST_REFUSERS_READ = 16


class Setbacks:
    def __init__(self, attempt: Attempt, plugin: str, together: Together) -> None:
        self._attempt, self._plugin, self._together = attempt, plugin, together
        self.may_evict = len({entry.item.priority for entry in attempt.entries.values()}) > 1
        self.remedies: list[Callable[[], object]] | None = (
            None  # What `post_filter` asked for besides evictions.
        )
        self.gave_up = False
        self._nearest: Failure | None = None  # The try without evictions that placed the most.
        self._lacking = ""  # A resource of which too little is free for the room that the group wants.
        self._refusers: dict[str, Code] = {}  # Of any member, in any domain.

    @property
    def any(self) -> bool:
        return bool(self._nearest or self._lacking)

    def note(self, failure: Failure) -> None:
        for decision in failure.decisions[:MOST_REFUSERS_READ]:
            self._refusers |= decision.refusers
        if self._nearest is None or failure.placed > self._nearest.placed:
            self._nearest = failure

    def note_lack(self, resource: str, refusers: Iterable[str]) -> None:
        self._lacking = resource
        self.note_refusers(refusers)

    def note_refusers(self, plugins: Iterable[str]) -> None:
        self._refusers = dict.fromkeys(plugins, Code.UNSCHEDULABLE) | self._refusers

    def forget_failures(self) -> None:
        self._nearest, self._lacking, self.gave_up = None, "", False

    def while_waiting(self, domain: Domain) -> list[Decision]:
        where = str(domain) and f" in {domain}"
        reason = f"{self._together.name} fits{where} once pods of lower priority are gone"
        return self._refusals(Status.unschedulable(reason), awaits_room=False)

    def plan(self, maker: RoomMaker | None) -> Plan:
        """For a group that stays where it is. `maker` has looked for victims, if any may be evicted."""
        refusals = self._refusals(self._status(maker), self._together.awaits_room)
        return Plan(refusals=refusals, actions=self.remedies or ())

    def _status(self, maker: RoomMaker | None) -> Status:
        together, nearest = self._together, self._nearest
        if nearest is None and self._lacking:
            amount = quantity_of(together.room[self._lacking], self._lacking)
            where = "on the nodes that its members may use" if together.within is None else "in one domain"
            return Status.unschedulable(
                f"{together.name} needs {amount} of {self._lacking} to be free {where}"
            )
        if nearest is None:
            return Status.unschedulable(f"no domain is large enough for {together.name}")
        if maker and maker.nearest and maker.nearest.placed > nearest.placed:
            nearest = maker.nearest
        first, named = nearest.first, str(nearest.domain) and f" ({nearest.domain})"
        where = "" if together.within is None else f" in the best domain{named}"
        verdict = f"{together.name} cannot be placed whole"
        if self.gave_up or (maker and maker.gave_up):
            verdict = f"the search for a placement of {together.name} gave up, though there may be one"
        fit = min(nearest.placed, together.needed - 1)
        reason = f"{verdict}: {fit} of {together.needed} fit{where}"
        reason += f", and {first.pod.name} found no node: {first.reasons}"
        if maker and maker.void:
            reason += f"; nobody is evicted, since {maker.void.reasons}"
        elif unguarded := self._attempt.state.profiles[first.profile].guarding_without_data:
            reason += f"; nobody is evicted, since {unguarded[0][1].reason}"
        if first.verdict and first.verdict[1].shown_as:
            return Status.held_back(first.verdict[1].shown_as, f"{together.name} waits: {first.reasons}")
        return Status.error(reason) if first.result == "error" else Status.unschedulable(reason)

    def _refusals(self, status: Status, awaits_room: bool) -> list[Decision]:
        """Each member waits for the events of whichever plugins refused any of them."""
        profile = self._attempt.profile_of(self._attempt.entry)
        covered = (
            NATIVE_PLUGINS if awaits_room else ()
        )  # Their hints would wake it for room enough for one member.
        by_resources = {each.name for each in profile.resource_filters if each.name in covered}
        refusers = {name: code for name, code in self._refusers.items() if name not in by_resources}
        evicting = [each.name for each in profile.post_filter if self.may_evict and each.name not in covered]
        evicting += [self._plugin] * (self.may_evict and awaits_room)
        decisions = refusal(self._attempt, (self._plugin, status))
        for decision in decisions:
            decision.shared_refusers = refusers | {self._plugin: status.code}
            decision.post_filter = dict.fromkeys(evicting, Status.unresolvable(""))
        return decisions
