"""An attempt for pods that go together, of which either enough are placed or none is.

In a try they are assumed and reserved one after another, so every plugin sees each beside those before it. A try
that fails is undone before any event tells of it, so it holds nothing and wakes nobody.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from moorage.cluster.priorities import Priorities
from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt, call
from moorage.engine.cycle.apply import refuse
from moorage.engine.cycle.attempt import Abandoned, Attempt, Steps
from moorage.engine.cycle.group.backtracking import Backtracking
from moorage.engine.cycle.group.cleared_room import licence_of
from moorage.engine.cycle.group.closeness import Closeness
from moorage.engine.cycle.group.domains import BOUNDING, FREE, Bounded, Domain, DomainBounds
from moorage.engine.cycle.group.free_room import FreeRoom
from moorage.engine.cycle.group.making_room import RoomMaker
from moorage.engine.cycle.group.members import Members, Quotas
from moorage.engine.cycle.group.one_pass import Failure, Spot, filling, place_at, place_enough
from moorage.engine.cycle.group.setbacks import Setbacks
from moorage.engine.cycle.group.wanted_room import WantedRoom
from moorage.engine.cycle.plan import Placement, Plan, Try, refusal
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.decision import Decision
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.framework.together import Together
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.selectors import Selector
from moorage_queue import Entry

# Given a domain that takes the group by our own filters, and the placements there. None passes it over.
Vetting = Callable[[Domain, Sequence[Placement]], Steps[Plan | None]]

MAX_SPARE_MEMBERS = 1000  # Further pods beyond those needed are left to attempts of their own.
# Backtracking: its work in the domains that are only preferred and in all others, and the most members.
PREFERENCE_WORK, SEARCH_WORK, MAX_SEARCHED = 300_000, 1_500_000, 200
PREFERENCE_TRIES = 20
FEW = 12  # Of nodes or members.


class GroupCycle:
    def __init__(self, attempt: Attempt, plugin: str, together: Together) -> None:
        self.attempt, self._state, self._cluster = attempt, attempt.state, attempt.state.cluster
        self._plugin, self._together = plugin, together
        self._take_members()
        self.setbacks = Setbacks(attempt, plugin, together)
        self.searched = False  # Whether the last placement took more than one pass, so that its nodes matter.
        self._domains: list[Bounded] = []
        self._bounds: tuple[int, DomainBounds] | None = None
        self._search_work = 0.0  # That is left.

    def _take_members(self) -> None:
        attempt, queue = self.attempt, self._state.pending.queue
        entries: dict[str, Entry[Pod]] = {}
        most = math.inf if self._together.refusal else self._together.needed + MAX_SPARE_MEMBERS
        for pod in self._together.pods:
            if len(entries) < most and (entry := attempt.entries.get(pod.key) or queue.take(pod.key)):
                entries[pod.key] = entry
        self._state.cluster.work.total += 10 * len(entries)
        attempt.entries = entries | attempt.entries
        attempt.is_group, attempt.size = True, max(min(self._together.needed, len(attempt.entries)), 1)

    def decide(self, vet: Vetting | None = None) -> Steps[Plan]:
        """With `vet` nobody is evicted, since only the extenders could say whether all would then fit."""
        attempt, together, setbacks = self.attempt, self._together, self.setbacks
        if status := self._why_not_ready():
            return Plan(refusals=refusal(attempt, (self._plugin, status)))
        self.members = Members(attempt, together)
        nominated = None if vet else (yield from attempt.run(self._nominated))
        if nominated and (plan := (yield from attempt.run(self._try_at, *nominated, True))):
            return plan
        if together.close_by and (plan := (yield from self._find_close_domain(vet))):
            return plan
        if plan := (yield from self._find_free_domain(vet)):
            return plan
        attempt.takes_less = yield from attempt.run(self.members.can_take_less)
        if attempt.takes_less and (plan := (yield from self._find_free_domain(vet))):
            return plan
        setbacks.may_evict &= not vet
        if not setbacks.may_evict:
            return setbacks.plan(None)
        maker = RoomMaker(self.members, setbacks.while_waiting)
        plan = yield from maker.cheapest(self._domains, nominated)
        if (
            plan and plan.evictions and attempt.steps
        ):  # Room may have come meanwhile, which spares the victims.
            group = yield from attempt.run(group_of, attempt.profile_of(attempt.entry), attempt.entry.item)
            if group is None or (group[1].needed, group[1].refusal) != (together.needed, None):
                raise Abandoned
            self._together = group[1]
            return (yield from self._find_free_domain(None, last_look=True)) or plan
        return plan or setbacks.plan(maker)

    def _why_not_ready(self) -> Status | None:
        """Members whose `pre_enqueue` has not passed are refused here, each with its own verdict."""
        attempt, together, held_out = self.attempt, self._together, ""
        for entry in list(attempt.entries.values()):
            if verdict := self._state.pending.gate_verdict(pod := entry.item):
                del attempt.entries[entry.key]
                refuse(
                    attempt,
                    Decision(pod, pod.spec.scheduler_name, self._state.cluster.node_names, verdict=verdict),
                )
                held_out = held_out or f"; {pod.name}: {verdict[1].reason}"
        if attempt.entry.key not in attempt.entries:
            attempt.entry = next(iter(attempt.entries.values()), attempt.entry)
        ready = len(attempt.entries)
        if together.refusal or (
            ready >= together.needed and not Quotas(together.at_least).owed(attempt.entries)
        ):
            return together.refusal
        return Status.unresolvable(
            f"{together.name} needs {together.needed} more members, and only {ready} are ready{held_out}"
        )

    # Choosing a domain.

    def _nominated(self) -> tuple[Domain, list[Spot]] | None:
        """Each member on the node that an earlier plan cleared for it, in that plan's order."""
        holds, entries, within = self._state.holds, self.attempt.entries, self._together.within
        names = {key: pod.node_name for key in entries if (pod := holds.nomination(key))}
        if len(names) < self._together.needed or self.members.quotas.owed(names):
            return None
        spots = [(entries[key], names[key]) for key in sorted(names, key=holds.serial)]
        if within is None:
            return Domain(), spots
        self._cluster.spend(len(within), BOUNDING)
        nodes = [self._cluster.get(Node, name) for name in set(names.values())]
        holding = (each for each in within if all(node and each.matches(node.labels) for node in nodes))
        return next(((Domain(each), spots) for each in holding), None)

    def _find_close_domain(self, vet: Vetting | None) -> Steps[Plan | None]:
        """A preference must not keep a group waiting, so it leaves the attempt's budget as it was."""
        attempt, self._search_work = self.attempt, PREFERENCE_WORK
        until = attempt.spent + PREFERENCE_TRIES * attempt.try_cap
        with suppress(TooCostly):
            for domain in (yield from attempt.run(self._close_domains)):
                if attempt.spent > until:
                    break
                bounded = yield from attempt.run(self._bound, domain)
                if bounded.highest == FREE and (plan := (yield from self._place_in(domain, vet))):
                    return plan
        attempt.renew_budget()
        self.setbacks.forget_failures()
        return None

    def _close_domains(self) -> list[Domain]:
        with Try(self.attempt):
            return Closeness(self.members).domains()

    def _find_free_domain(self, vet: Vetting | None, last_look: bool = False) -> Steps[Plan | None]:
        """The first domain that takes the group with no eviction. It notes the bounds of those that it passes."""
        attempt, within = self.attempt, self._together.within
        self._domains, self._search_work = [], PREFERENCE_WORK if last_look else SEARCH_WORK
        for domain in [Domain()] if within is None else map(Domain, within):
            bounded = (
                Bounded(FREE, 0, domain) if within is None else (yield from attempt.run(self._bound, domain))
            )
            self._domains.append(bounded)
            if bounded.highest == FREE and (plan := (yield from self._place_in(domain, vet))):
                return plan
            if attempt.is_over_budget:
                if last_look:
                    return None
                raise TooCostly(BOUNDING)
        if self._domains and not self.setbacks.any:  # All were ruled out, and the message should say by what.
            return (yield from self._place_in(max(self._domains, key=lambda each: each.members).domain, vet))
        return None

    def _bound(self, domain: Domain) -> Bounded:
        if self._bounds is None or self._bounds[0] != self.attempt.steps:  # Rows may have moved since.
            with Try(self.attempt):
                self._bounds = (self.attempt.steps, DomainBounds(self.members))
            self.setbacks.note_refusers(self._bounds[1].refusers)
        return self._bounds[1].of(domain)

    # Placing it there, with no eviction.

    def _place_in(self, domain: Domain, vet: Vetting | None) -> Steps[Plan | None]:
        members, keep = self.members, vet is None
        most_urgent = members.urgent[: max(members.needed - members.quotas.owed(()).total(), 0)]
        self.searched = False
        plan = yield from self.attempt.run(self._one_pass, domain, members.quotas.with_all(most_urgent), keep)
        if isinstance(plan, Failure):
            spots, self.searched = (yield from self._search(domain, plan)), True
            plan = (yield from self.attempt.run(self._try_at, domain, spots, keep)) if spots else None
        return (yield from vet(domain, plan.placements)) if plan and vet else plan

    def _one_pass(self, domain: Domain, must: Quotas, keep: bool) -> Plan | Failure | None:
        """None if the room that the group wants is lacking, which no other placement can change."""
        members = self.members
        with Try(self.attempt) as trial:
            if not self._has_wanted_room(trial, domain):
                return None
            place = filling(trial, members, domain, permit=keep)
            failed = place_enough(trial, members, members.in_order(domain.nodes(self._cluster)), place, must)
            if not failed:
                return trial.keep() if keep else Plan(trial.placements())
            failure = Failure(len(trial), failed, domain)
            if self.setbacks.remedies is None or not self.setbacks.may_evict:
                self._ask_post_filter(trial, failure.first)
        self.setbacks.note(failure)
        return failure

    def _try_at(self, domain: Domain, spots: list[Spot], keep: bool) -> Plan | None:
        with Try(self.attempt) as trial:
            if not self._has_wanted_room(trial, domain):
                return None
            if failed := place_at(trial, self.members, spots, permit=keep):
                self.setbacks.note_refusers(name for each in failed[:FEW] for name in each.refusers)
                return None
            return trial.keep() if keep else Plan(trial.placements())

    def _has_wanted_room(self, trial: Try, domain: Domain) -> bool:
        if not self._together.room:
            return True
        attempt, pods = self.attempt, self.members.examples
        nodes = (Domain(self._outer(domain)) if domain.tiers else domain).nodes(self._cluster)
        room = WantedRoom(self._state, attempt.profile_of(attempt.entry), pods, self._together.room, nodes)
        if lacking := room.lacking(soon=False):
            self.setbacks.note_lack(next(iter(lacking)), room.refusers)
            self.setbacks.may_evict |= licence_of(trial, attempt.entry, nodes) is not None
        return not lacking

    def _outer(self, domain: Domain) -> Selector | None:
        """The required domain in which a preferred one lies."""
        node = self._cluster.get(Node, domain.tiers[0][0])
        self._cluster.spend(len(self._together.within or ()), BOUNDING)
        return next(
            (each for each in self._together.within or () if node and each.matches(node.labels)), None
        )

    def _ask_post_filter(self, trial: Try, decision: Decision) -> None:
        """It tells whether evictions could help at all, and may have a remedy that evicts nobody."""
        setbacks, trial.draft.actions = self.setbacks, []
        post_filter(trial, decision)
        setbacks.remedies, trial.draft.actions = setbacks.remedies or trial.draft.actions, []
        setbacks.may_evict |= any(
            status is None or status.code is not Code.UNRESOLVABLE for status in decision.post_filter.values()
        )
        if (
            not setbacks.may_evict and len(self.members.by_shape) > 1
        ):  # Another member may be in the wrong place.
            setbacks.may_evict = self._anyone_may_evict(trial, decision)

    def _anyone_may_evict(self, trial: Try, decision: Decision) -> bool:
        if decision.verdict or self._cluster.index(Priorities).lowest >= max(
            each.priority for each in self.members.examples
        ):
            return False
        return any(
            licence_of(trial, each[0], self._cluster.nodes)
            for each in list(self.members.by_shape.values())[:FEW]
        )

    def _search(self, domain: Domain, failure: Failure) -> Steps[list[Spot] | None]:
        """Any placement, and then one by one the urgent members that it can be made to hold."""
        members, spots = self.members, None
        must, urgent = set[str](), members.urgent
        if urgent and isinstance(
            plan := (yield from self.attempt.run(self._one_pass, domain, members.quotas, False)), Plan
        ):
            spots = [(each.entry, each.node_name) for each in plan.placements]
        elif (yield from self._may_be_found(domain, failure)):
            spots = yield from self._backtrack(domain, members.quotas)
        for key in urgent if spots else ():
            if len(must) >= members.needed or self._search_work <= 0 or len(members) > MAX_SEARCHED:
                break
            holds_it = any(entry.key == key for entry, _ in spots or ())
            if (
                better := spots
                if holds_it
                else (yield from self._backtrack(domain, members.quotas.with_all({*must, key})))
            ):
                spots = better
                must.add(key)
        return spots

    def _may_be_found(self, domain: Domain, failure: Failure) -> Steps[bool]:
        """Whether other choices could do better than the one pass did."""
        attempt, members, first = self.attempt, self.members, failure.first
        if first.result == "error" or (first.verdict and not members.spare) or first.scored is not None:
            return False
        if (
            not (failure.placed or members.spare)
            or (yield from attempt.run(self._bound, domain)).highest != FREE
        ):
            return False
        if (yield from attempt.run(self._is_settled, domain, members.shape[first.pod.key])):
            return False
        self.setbacks.gave_up |= len(members) > MAX_SEARCHED
        return len(members) <= MAX_SEARCHED

    def _is_settled(self, domain: Domain, shape: int) -> bool:
        """Whether the members of that shape would not fit even if they were alone."""
        members, entries = self.members, self.members.by_shape[shape]
        with Try(self.attempt) as trial:
            is_small = len(members) <= FEW and len(domain.nodes(self._cluster)) <= FEW
            if not (members.is_plain(shape) or (members.fills_any_way(shape) and not is_small)):
                return False
            if len(entries) == len(members):
                return True
            if len(entries) <= members.spare or members.needs_company(shape):
                return False
            place = filling(trial, members, domain, permit=False)
            return bool(place_enough(trial, members, entries, place, Quotas(), len(entries) - members.spare))

    def _backtrack(self, domain: Domain, must: Quotas) -> Steps[list[Spot] | None]:
        """No one domain gets all the work that is left, unless it is the only one."""
        began, room = self.attempt.spent, FreeRoom(self.members, domain)
        search = Backtracking(self.members, room, must)
        yield from search.run(began + self._search_work / (1 if domain == Domain() else 2))
        self._search_work -= self.attempt.spent - began
        self.setbacks.gave_up |= search.gave_up
        self.setbacks.note_refusers(room.refusers)
        return [(entry, option.node_name) for entry, option in search.found] if search.found else None


def group_of(profile: Profile, pod: Pod) -> tuple[str, Together] | None:
    """The first plugin that will not have the pod placed alone, and its answer. Raises EndAttempt."""
    for plugin in profile.together:
        answer = call(plugin, plugin.together, pod)
        if isinstance(answer, Together):
            return plugin.name, answer
        if answer is not None:
            raise EndAttempt(
                plugin.name, Status.error(f"{plugin.name}.together must return None or a Together")
            )
    return None


def put_partly_bound_first(state: EngineState) -> None:
    """After a restart, others must not take the room that the rest of a half-bound set was to have."""
    seen: set[str] = set()
    for entry in list(state.pending.queue):
        try:
            group = entry.key not in seen and group_of(
                state.profiles[entry.item.spec.scheduler_name], entry.item
            )
        except (EndAttempt, TooCostly):
            continue  # Its attempt will tell.
        if group:
            keys = [pod.key for pod in group[1].pods]
            seen.update(keys)
            for key in keys if group[1].partly_bound else ():
                state.pending.move_to_front(key)
