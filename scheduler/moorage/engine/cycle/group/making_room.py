"""The cheapest evictions with which a whole group fits."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from moorage.cluster.nodes import Nodes
from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.apply import check
from moorage.engine.cycle.attempt import Steps
from moorage.engine.cycle.disruption import SEARCHING, Disruption, cost_of
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.cycle.group.backtracking import Backtracking, Step
from moorage.engine.cycle.group.cleared_room import ClearedRoom, licence_of
from moorage.engine.cycle.group.domains import BOUNDING, Bounded, Domain
from moorage.engine.cycle.group.members import Members
from moorage.engine.cycle.group.one_pass import Failure, Spot, place_among, place_at, place_enough
from moorage.engine.cycle.group.wanted_room import WantedRoom
from moorage.engine.cycle.plan import Plan, Try
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.decision import Decision
from moorage.engine.state.draft import Eviction
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Entry

# Once a plan is found, this many tries' worth of work may go into passes over other domains.
TRIES_TO_COMPARE = 5
SEARCH_WORK, MAX_SEARCHED = (
    1_000_000,
    32,
)  # For backtracking in all domains, and the most members that it takes on.
MAX_REPRIEVES = 16
MAX_ROUNDS = 3  # Of choosing victims for the room that the group wants.


class RoomMaker:
    """`refusals` gives what the members are told while they wait for room in that domain."""

    def __init__(self, members: Members, refusals: Callable[[Domain], list[Decision]]) -> None:
        self._members, self._attempt, self._refusals = members, members.attempt, refusals
        self._state, self._cluster = members.attempt.state, members.attempt.state.cluster
        self._profile = self._attempt.profile_of(self._attempt.entry)
        self._best: Plan | None = None
        self.nearest: Failure | None = None
        self.void: Decision | None = None  # Why a plan failed its check.
        self.gave_up = False

    def cheapest(
        self, domains: Sequence[Bounded], nominated: tuple[Domain, list[Spot]] | None
    ) -> Steps[Plan | None]:
        """Domains are tried in the order of the least that they could cost, first in one pass each."""
        attempt, enough, passes = self._attempt, math.inf, list[tuple[Bounded, Plan | None]]()
        if nominated:
            self._best = yield from attempt.run(self._try_nominated, *nominated)
        for each in sorted(domains, key=lambda each: each.highest):
            if not self._may_be_cheaper(each) or attempt.spent > enough:
                break
            if attempt.is_over_budget:
                if self._best:
                    break
                raise TooCostly(BOUNDING)
            plan = yield from attempt.run(self._one_pass, each.domain)
            passes.append((each, plan))
            yield from self._consider(each.domain, plan)
            if self._best and not self._best.cost.broken_budgets:
                enough = min(enough, attempt.spent + TRIES_TO_COMPARE * attempt.try_cap)
        until = attempt.spent + SEARCH_WORK
        passes.sort(key=lambda each: (each[1] is None, each[1].cost if each[1] else ()))
        for number, (each, plan) in enumerate(passes):
            if self._may_be_cheaper(each) and self._is_worth_searching(each.domain, plan):
                share = (until - attempt.spent) / min(len(passes) - number, 3)
                yield from self._search(each.domain, plan, attempt.spent + share)
        return self._best

    def _may_be_cheaper(self, domain: Bounded) -> bool:
        best = self._best
        if best is None or best.cost.broken_budgets:
            return domain.highest < math.inf
        return bool(best.evictions) and domain.highest <= best.cost.highest_priority

    def _consider(self, domain: Domain, plan: Plan | None) -> Steps[None]:
        attempt = self._attempt
        if plan and plan.evictions:
            plan = yield from self._reprieved(plan)
        if plan and self._members.together.room:
            plan = yield from attempt.run(self._with_wanted_room, domain, plan)
        if plan and (self._best is None or plan.cost < self._best.cost):
            checked = yield from attempt.run(check, attempt, plan)
            if checked.holds:
                self._best = checked
            else:
                self.void = checked.refusals[0]

    def _plan(self, trial: Try, domain: Domain) -> Plan:
        return Plan((), trial.placements(), (), self._refusals(domain), list(trial.draft.actions))

    def _evicting(self, plan: Plan, evictions: Sequence[Eviction]) -> Plan:
        """Call it while the victims are in the cluster state."""
        disruption = Disruption(self._state, self._profile, None)
        evictions = disruption.completed(evictions)
        return replace(plan, evictions=evictions, cost=cost_of(self._state, evictions))

    def _try_nominated(self, domain: Domain, spots: list[Spot]) -> Plan | None:
        """Whether the room that an earlier plan cleared is still coming."""
        with Try(self._attempt, after_evictions=True) as trial:
            for entry, node_name in spots:
                trial.remove(self._state.evictions.leaving_for(entry.key, node_name))
            if self._members.together.room and self._wanted_room(domain).lacking(soon=True):
                return None
            return None if place_at(trial, self._members, spots, permit=False) else self._plan(trial, domain)

    # One pass, in which each member makes room as a single pod would.

    def _one_pass(self, domain: Domain) -> Plan | None:
        members, nodes, evictions = self._members, domain.nodes(self._cluster), list[Eviction]()
        with Try(self._attempt, after_evictions=True) as trial:
            failed = place_enough(
                trial,
                members,
                members.in_order(),
                lambda entry: self._place_by_evicting(trial, entry, nodes, evictions),
                members.quotas,
            )
            if failed:
                if self.nearest is None or len(trial) > self.nearest.placed:
                    self.nearest = Failure(len(trial), failed, domain)
                return None
            plan = self._plan(trial, domain)
        placed = {each.entry.key for each in plan.holds}
        return self._evicting(plan, [each for each in evictions if each.preemptor.key in placed])

    def _place_by_evicting(
        self, trial: Try, entry: Entry[Pod], nodes: Nodes, evictions: list[Eviction]
    ) -> Decision:
        state, draft, profile = self._state, trial.draft, self._attempt.profile_of(entry)
        decision = place_among(trial, entry, nodes, permit=True)
        if decision.node is not None or decision.scored is not None:
            return decision
        room = post_filter(trial, decision, nodes)
        if not room.node_name or not nodes.named([room.node_name]).any():
            return decision
        victims = [eviction.victim for eviction in room.evictions if eviction.victim.key not in draft.members]
        going = [*victims, *state.evictions.leaving_for(entry.key, room.node_name)]
        with state.cluster.trial() as future:  # Nobody is taken off unless that helps.
            for each in going:
                future.remove(each)
            if len(victims) < len(room.evictions) or refusal_of(state, profile, entry.item, room.node_name):
                return decision
        draft.lost.update(each.key for each in Disruption(state, profile, entry.item).lost_with(victims))
        trial.remove(going)
        evictions += room.evictions
        for key in (key for victim in victims for key in state.evictions.budgets_of(victim)):
            draft.budgets_used[key] = draft.budgets_used.get(key, 0) + 1
        return place_among(trial, entry, state.cluster.only(room.node_name), permit=True)

    # Backtracking.

    def _is_worth_searching(self, domain: Domain, plan: Plan | None) -> bool:
        """Among members that are alike, one pass finds a plan if there is one. With a node each it finds the best."""
        members = self._members
        are_alike = len(members.by_shape) == 1 and members.fills_any_way(0)
        if plan is None and (are_alike or (self.nearest and self.nearest.first.verdict)):
            return False
        if len(members) > MAX_SEARCHED:
            self.gave_up |= plan is None
            return False
        if (
            plan is None
            or not are_alike
            or plan.cost.broken_budgets
            or plan.cost.victims > len(plan.evictions)
        ):
            return True
        nodes = domain.nodes(self._cluster)
        wanted = members.wanted(self._attempt.entry).items()
        return not any((nodes.allocatable(name) < 2 * amount).all() for name, amount in wanted)

    def _search(self, domain: Domain, plan: Plan | None, until: float) -> Steps[None]:
        attempt, members, gave_up = self._attempt, self._members, True
        held = {each.entry.key: each.node_name for each in plan.holds} if plan else {}
        with suppress(TooCostly, EndAttempt):
            if until - attempt.spent > attempt.try_cap // 4:
                room = yield from attempt.run(ClearedRoom, members, domain, list(held.values()))
                if plan and not {each.plugin for each in plan.evictions} <= set(room.plugins.values()):
                    return  # That plugin has its own way of choosing victims.
                must = members.quotas.with_all(held.keys() & set(members.urgent))
                search = Backtracking(members, room, must, self._best.cost if self._best else None)
                yield from search.run(until)
                gave_up = search.gave_up
                if search.found:
                    found = yield from attempt.run(self._try_path, domain, search.found, room)
                    yield from self._consider(domain, found)
        self.gave_up |= gave_up

    def _try_path(self, domain: Domain, path: list[Step], room: ClearedRoom) -> Plan | None:
        pods, shape = self._cluster.pods, self._members.shape
        evictions = [
            Eviction(victim, entry.item, room.plugins[shape[entry.key]])
            for entry, option in path
            for victim in option.victims
            if victim.key in pods and pods[victim.key].uid == victim.uid
        ]
        with Try(self._attempt, after_evictions=True) as trial:
            trial.remove(each.victim for each in evictions)
            for entry, option in path:
                trial.remove(self._state.evictions.leaving_for(entry.key, option.node_name))
            if place_at(trial, self._members, [(entry, each.node_name) for entry, each in path], permit=True):
                return None
            plan = self._plan(trial, domain)
        return self._evicting(plan, evictions)

    # Finishing a plan.

    def _reprieved(self, plan: Plan) -> Steps[Plan]:
        """A later member's victim may free the room for which an earlier member's was chosen."""
        attempt = self._attempt
        with suppress(TooCostly):
            for victim in (yield from attempt.run(self._fitting_back, plan))[:MAX_REPRIEVES]:
                fewer = [each for each in plan.evictions if each.victim.key != victim.key]
                lighter = yield from attempt.run(self._evicting, plan, fewer)
                if (
                    len(lighter.evictions) < len(plan.evictions)
                    and (yield from attempt.run(check, attempt, lighter)).holds
                ):
                    plan = lighter
        return plan

    def _fitting_back(self, plan: Plan) -> list[Pod]:
        """The victims for which the plan leaves enough resources, on nodes where more than one member goes."""
        self._cluster.spend(10 * (len(plan.holds) + len(plan.evictions)), SEARCHING)
        members, victims, found = dict[str, list[Entry[Pod]]](), dict[str, list[Pod]](), list[Pod]()
        for each in plan.holds:
            members.setdefault(each.node_name, []).append(each.entry)
        for eviction in plan.evictions:
            victims.setdefault(eviction.victim.node_name, []).append(eviction.victim)
        for name, there in victims.items():
            if len(there) > 1 and len(members.get(name, ())) > 1 and (node := self._cluster.get(Node, name)):
                free = {
                    resource: node.allocatable.get(resource, 0)
                    - self._cluster.requested_on(name, resource)
                    + sum(each.requests.get(resource, 0) for each in there)
                    - sum(each.item.requests.get(resource, 0) for each in members[name])
                    for resource in {resource for each in members[name] for resource in each.item.requests}
                }
                found += [
                    each for each in there if all(each.requests.get(one, 0) <= free[one] for one in free)
                ]
        return Disruption(self._state, self._profile, None).by_importance(found)

    def _wanted_room(self, domain: Domain) -> WantedRoom:
        members = self._members
        return WantedRoom(
            self._state, self._profile, members.examples, members.together.room, domain.nodes(self._cluster)
        )

    def _others_fit(self, trial: Try, domain: Domain, plan: Plan) -> bool:
        """Room in small pieces adds up, and may still be of no use to the waiting members that it is wanted for."""
        members, nodes = self._members, domain.nodes(self._cluster)
        if not members.spare:
            return True
        spots, left = {each.entry.key: each for each in plan.holds}, Counter(members.together.room)
        trial.remove(self._wanted_room(domain).leaving())
        for each in plan.holds:
            left.subtract(each.entry.item.requests)
            place_among(trial, each.entry, self._cluster.only(each.node_name), permit=False)
        for entry in [each for each in members.in_order() if each.key not in spots][:MAX_SEARCHED]:
            left.subtract(
                {
                    name: amount
                    for name, amount in entry.item.requests.items()
                    if name in members.together.room
                }
            )
            if min(left[name] for name in members.together.room) < 0:
                break
            if place_among(trial, entry, nodes, permit=False).node is None:
                return False
        return True

    def _with_wanted_room(self, domain: Domain, plan: Plan) -> Plan | None:
        entry = max((each.entry for each in plan.holds), key=lambda each: each.item.priority)
        for _ in range(
            MAX_ROUNDS + 1
        ):  # What a victim frees on an overfull or held node is less than it requests.
            with Try(self._attempt, after_evictions=True) as trial:
                trial.remove(each.victim for each in plan.evictions)
                room = self._wanted_room(domain)
                if not (lacking := room.lacking(soon=True)):
                    return plan if not plan.evictions or self._others_fit(trial, domain, plan) else None
                licence = licence_of(trial, entry, domain.nodes(self._cluster))
                if licence is None or not (victims := room.victims(licence.search, lacking)):
                    return None
            plan = self._evicting(
                plan, [*plan.evictions, *(Eviction(each, entry.item, licence.plugin) for each in victims)]
            )
        return None
