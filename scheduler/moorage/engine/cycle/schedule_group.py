"""An attempt for pods that go together, of which either enough are placed or none is.

In a try they are assumed and reserved one after another, so every plugin sees each beside those before it. A try
that fails is undone before any event tells of it, so it holds nothing and wakes nobody.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from moorage.cluster.nodes import Nodes
from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt, call
from moorage.engine.cycle.apply import check, refuse
from moorage.engine.cycle.attempt import Abandoned, Attempt, Steps
from moorage.engine.cycle.disruption import cost_of
from moorage.engine.cycle.domains import BOUNDING, FREE, DomainBounds, shapes_of
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.cycle.plan import Placement, Plan, Try, refusal
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.engine.state.draft import Eviction
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.framework.together import Together
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.selectors import Selector
from moorage_queue import Entry

Domain = Selector | None  # None stands for all nodes.
# Given a domain that takes the group by our own filters, and the placements there. None passes it over.
Vetting = Callable[[Domain, Sequence[Placement]], Steps[Plan | None]]

MAX_SPARE_MEMBERS = 1000  # Further pods beyond those needed are left to attempts of their own.
MOST_REFUSERS_READ = 16
# Once a plan is found, this many tries' worth of work may go into finding a cheaper one.
TRIES_TO_COMPARE = 5


@dataclass
class Failure:
    """How far a try came."""

    placed: int
    decisions: list[Decision]  # Of members that found no node.

    @property
    def first(self) -> Decision:
        return next((each for each in self.decisions if each.result == "error"), self.decisions[0])


class GroupCycle:
    def __init__(self, attempt: Attempt, plugin: str, together: Together) -> None:
        self.attempt, self._state = attempt, attempt.state
        self._plugin, self._together = plugin, together
        self._take_members()
        self.nearest: Failure | None = None  # The try without evictions that placed the most.
        self._nearest_evicting: Failure | None = None
        # What `post_filter` asked for besides evictions.
        self._remedies: list[Callable[[], object]] | None = None
        self._may_evict = len({entry.item.priority for entry in attempt.entries.values()}) > 1
        self._refusers: dict[str, Code] = {}  # Of any member, in any domain.
        self._void: Decision | None = None  # Why a plan that evicts failed its check.
        self._shapes: dict[str, int] = {}
        self._domains: list[tuple[float, float, Domain]] = []  # Each after its two bounds.
        self._bounds: tuple[int, DomainBounds] | None = None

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
        attempt, together = self.attempt, self._together
        if status := self._why_not_ready():
            return Plan(refusals=refusal(attempt, (self._plugin, status)))
        self._shapes = shapes_of(list(attempt.entries.values()))
        if not vet and (plan := (yield from attempt.run(self._try_nominated, False))):
            return plan
        if plan := (yield from self._find_free_domain(vet)):
            return plan
        self._may_evict &= not vet
        plan = (yield from self._make_room()) if self._may_evict else None
        if (
            plan and plan.evictions and attempt.steps
        ):  # Room may have come meanwhile, which spares the victims.
            group = yield from attempt.run(group_of, attempt.profile_of(attempt.entry), attempt.entry.item)
            if group is None or (group[1].needed, group[1].refusal) != (together.needed, None):
                raise Abandoned
            self._together = group[1]
            return (yield from self._find_free_domain(None, last_look=True)) or plan
        return plan or self._give_up()

    def _find_free_domain(self, vet: Vetting | None, last_look: bool = False) -> Steps[Plan | None]:
        """The first domain that takes the group with no eviction. It notes the bounds of those that it passes."""
        attempt, within = self.attempt, self._together.within
        self._domains = []
        for domain in [None] if within is None else within:
            bound, room = (FREE, 0.0) if domain is None else (yield from attempt.run(self._bound, domain))
            self._domains.append((bound, room, domain))
            if bound == FREE and (plan := (yield from self._place_in(domain, vet))):
                return plan
            if attempt.is_over_budget:
                if last_look:
                    return None
                raise TooCostly(BOUNDING)
        if self.nearest is None and self._domains:  # All were ruled out, and the message should say by what.
            return (yield from self._place_in(max(self._domains, key=lambda each: each[1])[2], vet))
        return None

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
        if together.refusal or (ready := len(attempt.entries)) >= together.needed:
            return together.refusal
        return Status.unresolvable(
            f"{together.name} needs {together.needed} more members, and only {ready} are ready{held_out}"
        )

    # Choosing a domain.

    def nodes_of(self, domain: Domain) -> Nodes:
        nodes = self._state.cluster.nodes
        return nodes if domain is None else nodes.select(nodes.matching(domain))

    def _bound(self, domain: Domain) -> tuple[float, float]:
        if self._bounds is None or self._bounds[0] != self.attempt.steps:  # Rows may have moved since.
            with Try(self.attempt):
                self._bounds = (self.attempt.steps, DomainBounds(self.attempt, self._shapes))
            self._refusers = dict.fromkeys(self._bounds[1].refusers, Code.UNSCHEDULABLE) | self._refusers
        return self._bounds[1].of(self.nodes_of(domain))

    def _place_in(self, domain: Domain, vet: Vetting | None) -> Steps[Plan | None]:
        plan = yield from self.attempt.run(self._try_free, domain, vet is None)
        return (yield from vet(domain, plan.placements)) if plan and vet else plan

    def _make_room(self) -> Steps[Plan | None]:
        """The cheapest plan that evicts. Domains are tried in the order of the least that they could cost."""
        attempt = self.attempt
        best = yield from attempt.run(self._try_nominated, True)
        enough = math.inf
        for bound, _, domain in sorted(self._domains, key=lambda each: each[0]):
            unbeatable = (
                best
                and not best.cost.broken_budgets
                and (not best.evictions or bound > best.cost.highest_priority)
            )
            if bound == math.inf or unbeatable or attempt.spent > enough:
                break
            if attempt.is_over_budget:
                if best:
                    break
                raise TooCostly(BOUNDING)
            plan = yield from attempt.run(self._try_evicting, domain)
            if plan and (best is None or plan.cost < best.cost):
                checked = yield from attempt.run(check, attempt, plan)
                best = checked if checked.holds else best
                self._void = checked.refusals[0] if not checked.holds else self._void
            if best and not best.cost.broken_budgets:
                enough = min(enough, attempt.spent + TRIES_TO_COMPARE * attempt.try_cap)
        return best

    # The tries.

    def _try_nominated(self, after_evictions: bool) -> Plan | None:
        """Each member on the node that an earlier plan cleared for it, in that plan's order."""
        state, holds = self._state, self._state.holds
        nominated = {key: pod.node_name for key in self.attempt.entries if (pod := holds.nomination(key))}
        if len(nominated) < self._together.needed or not self._in_one_domain(set(nominated.values())):
            return None
        with Try(self.attempt, after_evictions=after_evictions) as trial:
            for key, node_name in nominated.items() if after_evictions else ():
                trial.remove(state.evictions.leaving_for(key, node_name))
            entries = [self.attempt.entries[key] for key in sorted(nominated, key=holds.serial)]
            if self._place_enough(
                trial,
                entries,
                lambda entry: self._place(
                    trial, entry, state.cluster.only(nominated[entry.key]), not after_evictions
                ),
                alike=False,
            ):
                return None
            return self._waiting_plan(trial.placements(), [], []) if after_evictions else trial.keep()

    def _in_one_domain(self, node_names: set[str]) -> bool:
        nodes = [self._state.cluster.get(Node, name) for name in node_names]
        within = self._together.within
        self._state.cluster.spend(len(within or ()), BOUNDING)
        return within is None or any(
            all(node and each.matches(node.labels) for node in nodes) for each in within
        )

    def _try_free(self, domain: Domain, keep: bool) -> Plan | None:
        nodes = self.nodes_of(domain)
        with Try(self.attempt) as trial:
            failed = self._place_enough(
                trial, self._in_order(), lambda entry: self._place(trial, entry, nodes, keep)
            )
            if not failed:
                return trial.keep() if keep else Plan(trial.placements())
            failure = Failure(len(trial), failed)
            if self._remedies is None or not self._may_evict:
                self._ask_post_filter(trial, failure.first)
        self.note_failure(failure)
        return None

    def note_failure(self, failure: Failure) -> None:
        for decision in failure.decisions[:MOST_REFUSERS_READ]:
            self._refusers |= decision.refusers
        if self.nearest is None or failure.placed > self.nearest.placed:
            self.nearest = failure

    def _ask_post_filter(self, trial: Try, decision: Decision) -> None:
        """It tells whether evictions could help at all, and may have a remedy that evicts nobody."""
        trial.draft.actions = []
        post_filter(trial, decision)
        self._remedies, trial.draft.actions = self._remedies or trial.draft.actions, []
        self._may_evict |= any(
            status is None or status.code is not Code.UNRESOLVABLE for status in decision.post_filter.values()
        )

    def _try_evicting(self, domain: Domain) -> Plan | None:
        nodes, evictions = self.nodes_of(domain), list[Eviction]()
        with Try(self.attempt, after_evictions=True) as trial:
            failed = self._place_enough(
                trial, self._in_order(), lambda entry: self._place_by_evicting(trial, entry, nodes, evictions)
            )
            placements, actions = trial.placements(), list(trial.draft.actions)
        if not failed:
            return self._waiting_plan(placements, evictions, actions)
        if self._nearest_evicting is None or len(placements) > self._nearest_evicting.placed:
            self._nearest_evicting = Failure(len(placements), failed)
        return None

    def _in_order(self) -> list[Entry[Pod]]:
        nomination = self._state.holds.nomination
        return sorted(self.attempt.entries.values(), key=lambda entry: nomination(entry.key) is None)

    def _place_enough(
        self, trial: Try, left: list[Entry[Pod]], place: Callable[[Entry[Pod]], Decision], alike: bool = True
    ) -> list[Decision]:
        """Returns nothing if enough were placed, or else the decisions of members that found no node.

        One that found no node may find one beside a member of another shape, so those that are left go round again.
        """
        shapes, needed = self._shapes, self._together.needed
        while True:
            failed: list[Decision] = []
            helped = False
            for index, entry in enumerate(left):
                if (decision := place(entry)).node is None:
                    failed.append(decision)
                elif len(trial) >= needed:
                    return []
                else:
                    helped = helped or bool(failed)
                hopeless = len(trial) + len(left) - index - 1 < needed and not helped
                if (
                    alike
                    and hopeless
                    and shapes[failed[0].pod.key] == shapes[entry.key] == shapes[left[-1].key]
                ):
                    return failed  # Only more of its shape are left, and they would fail as it did.
            if not helped:
                return failed
            left = [self.attempt.entries[each.pod.key] for each in failed]

    def _place(self, trial: Try, entry: Entry[Pod], nodes: Nodes, permit: bool = True) -> Decision:
        decision = search(self._state, self.attempt.profile_of(entry), entry.item, nodes)
        if decision.node is not None:
            trial.place(entry, decision, permit=permit)
        return decision

    def _place_by_evicting(
        self, trial: Try, entry: Entry[Pod], nodes: Nodes, evictions: list[Eviction]
    ) -> Decision:
        state = self._state
        decision = self._place(trial, entry, nodes)
        if decision.node is not None or decision.scored is not None:
            return decision
        room = post_filter(trial, decision, nodes)
        if not room.node_name or not nodes.named([room.node_name]).any():
            return decision
        victims = [
            eviction.victim for eviction in room.evictions if eviction.victim.key not in trial.draft.members
        ]
        going = [*victims, *state.evictions.leaving_for(entry.key, room.node_name)]
        with state.cluster.trial() as future:  # Nobody is taken off unless that helps.
            for each in going:
                future.remove(each)
            if len(victims) < len(room.evictions) or refusal_of(
                state, self.attempt.profile_of(entry), entry.item, room.node_name
            ):
                return decision
        trial.remove(going)
        evictions += room.evictions
        for key in (key for victim in victims for key in state.evictions.budgets_of(victim)):
            trial.draft.budgets_used[key] = trial.draft.budgets_used.get(key, 0) + 1
        return self._place(trial, entry, state.cluster.only(room.node_name))

    # The outcomes in which the members go back to the queue.

    def _waiting_plan(
        self, placements: list[Placement], evictions: list[Eviction], actions: list[Callable[[], object]]
    ) -> Plan:
        placed = {placement.entry.key for placement in placements}
        evictions = [each for each in evictions if each.preemptor.key in placed]
        status = Status.unschedulable(f"{self._together.name} fits once pods of lower priority are gone")
        return Plan(
            (), placements, evictions, self._refusals(status), actions, cost_of(self._state, evictions)
        )

    def _give_up(self) -> Plan:
        together, nearest, evicting = self._together, self.nearest, self._nearest_evicting
        if nearest is None:
            return Plan(
                refusals=self._refusals(
                    Status.unschedulable(f"no domain is large enough for {together.name}")
                )
            )
        if evicting and evicting.placed > nearest.placed:
            nearest = evicting
        first, where = nearest.first, "" if together.within is None else " in the best domain"
        reason = (
            f"{together.name} cannot be placed whole: {nearest.placed} of {together.needed} fit{where}, "
            f"and {first.pod.name} found no node: {first.reasons}"
        )
        if self._void:
            reason += f"; nobody is evicted, since {self._void.reasons}"
        elif unguarded := self._state.profiles[first.profile].guarding_without_data:
            reason += f"; nobody is evicted, since {unguarded[0][1].reason}"
        status = Status.error(reason) if first.result == "error" else Status.unschedulable(reason)
        return Plan(refusals=self._refusals(status), actions=self._remedies or ())

    def _refusals(self, status: Status) -> list[Decision]:
        """Each member waits for the events of whichever plugins refused any of them."""
        decisions = refusal(self.attempt, (self._plugin, status))
        for decision in decisions:
            decision.shared_refusers = self._refusers
            if self._may_evict:
                plugins = self._state.profiles[decision.profile].post_filter
                decision.post_filter = {plugin.name: Status.unresolvable("") for plugin in plugins}
        return decisions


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
