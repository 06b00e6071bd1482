"""The steps that extenders add to an attempt. After each answer the attempt goes on from the present state."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from moorage.cluster.nodes import Nodes
from moorage.engine.calls import EndAttempt
from moorage.engine.commands import CallExtenders, Proposal
from moorage.engine.cycle.apply import check
from moorage.engine.cycle.attempt import Abandoned, Attempt, Steps
from moorage.engine.cycle.disruption import Disruption
from moorage.engine.cycle.feasibility import likely_feasible
from moorage.engine.cycle.group.domains import Domain
from moorage.engine.cycle.group.one_pass import Failure
from moorage.engine.cycle.plan import Placement, Plan, Try
from moorage.engine.cycle.post_filter import preemption_plan
from moorage.engine.cycle.schedule_group import GroupCycle
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.engine.extenders.requests import Route
from moorage.engine.extenders.results import ExtenderResult, Extenders, with_result
from moorage.engine.state.draft import Eviction
from moorage.engine.state.holds import held_on
from moorage.engine.state.state import EngineState
from moorage.framework.hold import Hold
from moorage.framework.status import Status
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Entry

T = TypeVar("T")

MAX_PLANS = 16  # How many ways to preempt the extenders get to choose from.
NO_AGREEMENT = Status.unschedulable("preemption: the extenders agreed to no choice of victims.")


def have_a_say(attempt: Attempt) -> bool:
    state, pods = attempt.state, (entry.item for entry in attempt.entries.values())
    return any(_choosing(state, pod) or _preempting(state, pod) for pod in pods)


def _choosing(state: EngineState, pod: Pod) -> Route:
    """The extenders that filter or score this pod's nodes."""
    extenders = (
        each for each in state.settings.extenders if each.spec.filter_verb or each.spec.prioritize_verb
    )
    return tuple(each for each in extenders if each.concerns(pod))


def _preempting(state: EngineState, pod: Pod) -> Route:
    return tuple(each for each in state.settings.extenders if each.spec.preempt_verb and each.concerns(pod))


# Calling.


def _in_turn(attempt: Attempt, route: Route, steps: Steps[T]) -> Steps[T]:
    """Take the steps while these extenders are asked about no other pod."""
    requests, waits = attempt.state.extender_requests, attempt.state.assumptions.waits
    # A group is asked about member by member, and it is the whole wait that counts.
    if route and not attempt.waits_for_extenders:
        attempt.waits_for_extenders = True
        whom = f"for {' and '.join(each.name for each in route)} to say which nodes will do"
        for entry in attempt.entries.values():
            waits.begin(entry.item, "extender", lambda: whom)
    try:
        if not requests.take_turn(route, attempt.entry):
            yield from attempt.wait()
        attempt.holds_up_others = bool(route)
        return (yield from steps)
    finally:
        attempt.holds_up_others = False
        requests.end_turn(route)


def _call(attempt: Attempt, command: CallExtenders) -> Steps[ExtenderResult]:
    requests = attempt.state.extender_requests
    requests.sent(command, attempt.entry)
    attempt.state.outbox.send(command)
    try:
        yield from attempt.wait()
    except Abandoned:
        requests.take_result(command)
        raise
    return requests.take_result(command)


def _ask_about_nodes(
    attempt: Attempt,
    entry: Entry[Pod],
    fitting: Callable[[], list[Node]],
    choose: Callable[[list[str] | None, ExtenderResult], T],
) -> Steps[T]:
    """Send the nodes that fit, and choose by the answer before the next pod is asked about."""
    route = _choosing(attempt.state, entry.item)

    def ask_and_choose() -> Steps[T]:
        nodes = (yield from attempt.run(fitting)) if route else []
        result = (
            (yield from _call(attempt, CallExtenders(entry.item, route, nodes)))
            if nodes
            else ExtenderResult()
        )
        return (yield from attempt.run(choose, [node.name for node in nodes] if route else None, result))

    return (yield from _in_turn(attempt, route, ask_and_choose()))


def _fitting(trial: Try, entry: Entry[Pod], among: Nodes) -> list[Node]:
    try:
        return list(likely_feasible(trial.state, trial.attempt.profile_of(entry), entry.item, among))
    except EndAttempt:
        return []  # The search meets it again, and says so.


# A single pod.


def decide_one(attempt: Attempt) -> Steps[Plan]:
    offered: set[str] = set()

    def fitting() -> list[Node]:
        with Try(attempt) as trial:
            return _fitting(trial, attempt.entry, attempt.state.cluster.nodes)

    def choose(asked: list[str] | None, result: ExtenderResult) -> list[Plan]:
        offered.update(asked or ())
        return _plans_for_one(attempt, asked, result)

    plans = yield from _ask_about_nodes(attempt, attempt.entry, fitting, choose)
    route = _preempting(attempt.state, attempt.entry.item)
    if not (route and plans[0].evictions):
        return plans[0]
    plan = yield from _in_turn(attempt, route, _ask_about_victims(attempt, route, plans))
    has_room = any(node.name not in offered for node in (yield from attempt.run(fitting)))
    return Plan() if has_room else plan  # Room that came during the call spares the victims.


def _plans_for_one(attempt: Attempt, asked: list[str] | None, result: ExtenderResult) -> list[Plan]:
    """The best first. There are several only if an extender will choose among ways to preempt."""
    state, entry, profile = attempt.state, attempt.entry, attempt.profile_of(attempt.entry)
    with Try(attempt) as trial:
        decision = search(state, with_result(profile, asked, result), entry.item)
        if decision.node is not None:
            return [
                trial.keep()
                if trial.place(entry, decision)
                else Plan(refusals=[decision], actions=trial.draft.actions)
            ]
        decision = search(state, with_result(profile, None, result), entry.item)
        if decision.node is not None:
            return [Plan()]  # A node has come to fit during the call, so the pod is tried again.
        # Evictions cannot satisfy an extender that refused a node, unless pods are still leaving it.
        closed = {name for name in result.refused if not state.evictions.leaving_for(entry.key, name)}
        decision.obstacles.update([Extenders.name] if closed else ())
        nodes, plans = state.cluster.nodes, list[Plan]()
        while True:
            fresh = copy(decision)
            fresh.post_filter, trial.draft.actions = {}, []
            plan = preemption_plan(trial, fresh, nodes.select(~nodes.named(closed)))
            if plans and not (plan.evictions and plan.holds[0].node_name not in closed):
                return plans
            plans.append(plan)
            enough = len(plans) == MAX_PLANS or state.cluster.work.is_running_short
            if enough or not (plan.evictions and _preempting(state, entry.item)):
                return plans
            closed.add(plan.holds[0].node_name)


def _ask_about_victims(attempt: Attempt, route: Route, plans: list[Plan]) -> Steps[Plan]:
    """The first plan that the extenders agree to, and with which the pod still fits."""
    proposals = [
        Proposal(
            plan.holds[0].node_name,
            [each.victim for each in plan.evictions if each.victim.node_name == plan.holds[0].node_name],
            plan.cost.broken_budgets,
        )
        for plan in plans
    ]
    result = yield from _call(attempt, CallExtenders(attempt.entry.item, route, [], proposals))
    if result.error:
        raise EndAttempt("", Status.error(result.error))
    for plan in plans:
        if uids := result.victims.get(plan.holds[0].node_name):
            agreed = yield from attempt.run(_with_victims, attempt, plan, set(uids))
            if agreed.holds:
                return agreed
    [decision] = plans[0].refusals
    decision.post_filter = {name: status or NO_AGREEMENT for name, status in decision.post_filter.items()}
    decision.obstacles.add(Extenders.name)
    return Plan(refusals=[decision])


def _with_victims(attempt: Attempt, plan: Plan, uids: set[str]) -> Plan:
    """An extender may name other pods of the node than it was offered, if they have a lower priority."""
    state, pod, node_name = attempt.state, attempt.entry.item, plan.holds[0].node_name
    offered = {each.victim.uid for each in plan.evictions}
    evictions = [
        Eviction(each, pod, Extenders.name)
        for each in state.cluster.pods_on(node_name)
        if each.uid in uids and (each.uid in offered or each.priority < pod.priority)
    ]
    evictions += [each for each in plan.evictions if each.victim.node_name != node_name]
    evictions = Disruption(state, attempt.profile_of(attempt.entry), pod).completed(evictions)
    return check(attempt, replace(plan, evictions=evictions))


# Pods that go together.


def decide_group(cycle: GroupCycle) -> Steps[Plan]:
    return (yield from cycle.decide(vet=lambda domain, tried: _MemberCalls(cycle, domain).ask(tried)))


class _MemberCalls:
    """Asks about a group's members one after another. Holds keep the room of those that have a node."""

    def __init__(self, cycle: GroupCycle, domain: Domain) -> None:
        self._cycle, self._attempt, self._domain = cycle, cycle.attempt, domain
        self._placed: list[Placement] = []
        self._found: dict[
            str, str
        ] = {}  # By member, the node that a search found for it. That one comes first.

    def ask(self, tried: Sequence[Placement]) -> Steps[Plan | None]:
        """`tried` is an order in which our own filters place enough members. The others stand in for any that fail."""
        attempt, holds = self._attempt, self._attempt.state.holds
        entries = list({**{each.entry.key: each.entry for each in tried}, **attempt.entries}.values())
        quotas = self._cycle.members.quotas
        if self._cycle.searched or self._domain.tiers:
            self._found = {each.entry.key: each.node_name for each in tried}
        former: dict[str, tuple[Hold, Hold | None]] = {}
        failed: list[Decision] = []
        try:
            for entry in entries:
                attempt.renew_budget()  # The extenders' pace bounds this work.
                decision = yield from _ask_about_nodes(
                    attempt, entry, partial(self._fitting, entry), partial(self._choose, entry)
                )
                if decision.node is None:
                    failed.append(decision)
                    if len(entries) - len(failed) < attempt.size or quotas.owed(
                        attempt.entries.keys() - {each.pod.key for each in failed}
                    ):
                        break
                    continue
                self._placed.append(Placement(entry, decision.node, decision))
                if len(self._placed) >= attempt.size and not quotas.owed(
                    each.entry.key for each in self._placed
                ):
                    return Plan(self._placed)
                hold = Hold(held_on(entry.item, decision.node))
                former[entry.key] = (hold, holds.get(entry.key))
                holds.put(hold)
        finally:
            for key, (hold, before) in former.items():
                if holds.get(key) is hold:
                    holds.release(key)
                    if before and not before.shown:
                        holds.put(before)
        self._cycle.setbacks.note(Failure(len(self._placed), failed, self._domain))
        return None

    def _fitting(self, entry: Entry[Pod]) -> list[Node]:
        with Try(self._attempt) as trial:
            self._place_earlier(trial)
            return _fitting(trial, entry, self._domain.nodes(trial.state.cluster))

    def _choose(self, entry: Entry[Pod], asked: list[str] | None, result: ExtenderResult) -> Decision:
        profile = with_result(self._attempt.profile_of(entry), asked, result)
        with Try(self._attempt) as trial:
            self._place_earlier(trial)
            cluster, found = trial.state.cluster, self._found.get(entry.key)
            decision = search(trial.state, profile, entry.item, cluster.only(found)) if found else None
            if decision is None or decision.node is None:
                decision = search(trial.state, profile, entry.item, self._domain.nodes(cluster))
            if decision.node is not None:
                trial.place(entry, decision, permit=False)
            return decision

    def _place_earlier(self, trial: Try) -> None:
        for entry, node_name, decision, _ in self._placed:
            if trial.state.cluster.get(Node, node_name) is None:
                raise Abandoned
            if not trial.place(entry, again := copy(decision), permit=False):
                assert again.verdict is not None
                raise EndAttempt(*again.verdict)
