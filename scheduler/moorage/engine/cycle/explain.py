"""An attempt that leaves nothing out: every refusal, rank and score of every node. It binds nothing."""

from copy import copy

import numpy as np

from moorage.cluster.nodes import Nodes, rows_of
from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.apply import check
from moorage.engine.cycle.attempt import Attempt, Steps
from moorage.engine.cycle.feasibility import leaving_held_room
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.plan import Try
from moorage.engine.cycle.post_filter import preemption_plan
from moorage.engine.cycle.ranks import rank
from moorage.engine.cycle.schedule_group import GroupCycle, group_of
from moorage.engine.cycle.schedule_one import too_costly
from moorage.engine.cycle.search import sample_size, search
from moorage.engine.decision import Decision, Diagnosis, Refused
from moorage.engine.state.draft import Draft
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod

HELD = "the room is held for a pod on its way"


def diagnose(state: EngineState, pod: Pod) -> Diagnosis:
    """For an engine that is thrown away afterwards: it takes the pod from the queue, and applies no plan."""
    cluster, real = state.cluster, state.profiles[pod.spec.scheduler_name]
    profile = copy(real)
    profile.percentage_of_nodes_to_score = 100
    with state.holds.lifted([pod.key]):
        found = Diagnosis(search(state, profile, pod, exhaustive=True), state.pending.pre_enqueue(pod))
    enough = sample_size(
        len(cluster.nodes), real.percentage_of_nodes_to_score, bool(real.filter or real.score)
    )
    found.sampled = enough < found.decision.feasible
    try:
        _look_at_every_node(state, profile, pod, found)
    except EndAttempt as stop:
        found.refusals.append(Refused(stop.plugin, stop.status, rows_of(cluster.nodes)))
    verdict = found.decision.verdict
    if verdict and not any(each.status == verdict[1] for each in found.refusals):
        found.refusals.append(Refused(*verdict, rows_of(cluster.nodes)))
    if found.gate is None and (entry := state.pending.queue.take(pod.key)):
        _show_plan(Attempt(state, entry), found)
    return found


def _look_at_every_node(state: EngineState, profile: Profile, pod: Pod, found: Diagnosis) -> None:
    cluster, nodes = state.cluster, state.cluster.nodes
    filters = Filters(profile, pod, cluster, found.refusals, exhaustive=True)
    passing = nodes.select(filters.passing(nodes))
    with_holds: list[Refused] = []
    feasible = (
        leaving_held_room(state, profile, pod, Filters(profile, pod, cluster, with_holds), passing)
        if len(passing)
        else passing
    )
    for each in with_holds:
        found.refusals.append(
            each._replace(status=Status(Code.UNSCHEDULABLE, f"{each.status.reason} ({HELD})"))
        )
    if len(feasible):
        feasible, ranks = rank(profile, pod, feasible, filters)
        found.ranks = {node.name: {} for node in feasible}
        for plugin, array in ranks:
            for by_plugin, value in zip(found.ranks.values(), np.add(array, 0.0).tolist(), strict=True):
                by_plugin.setdefault(plugin, []).append(value)
    found.refusals += [each for each in found.decision.refusals if each.raised]  # Scores, too, may raise.


def _show_plan(attempt: Attempt, found: Diagnosis) -> None:
    try:
        for _ in _decide(attempt, found):
            pass  # Nothing changes between its steps here.
    except EndAttempt as end:
        found.gate = end.verdict
    except TooCostly as cause:
        found.gate = ("", too_costly(cause))


def _decide(attempt: Attempt, found: Diagnosis) -> Steps[None]:
    pod = found.decision.pod
    if group := group_of(attempt.profile_of(attempt.entry), pod):
        plan = yield from GroupCycle(attempt, *group).decide()
        outcomes = (*(each.decision for each in plan.placements), *plan.refusals)
        found.together = (group[1].name, {each.pod.key: each for each in outcomes})
        if pod.key not in found.together[1]:  # It is not needed, and would go by itself after the others.
            found.together[1][pod.key] = search(attempt.state, attempt.profile_of(attempt.entry), pod)
    elif found.decision.node is None:
        with Try(attempt) as trial:
            plan = preemption_plan(trial, found.decision)
        plan = check(attempt, plan) if plan.evictions else plan
        [found.decision] = plan.refusals
    else:
        return
    for decision in plan.refusals:
        hooks = (each.describe_pending for each in attempt.profile_of(attempt.entry).remarking)
        decision.remarks = list(
            filter(None, (attempt.state.outbox.words(each, decision.pod) for each in hooks))
        )
    found.victims = [eviction.victim for eviction in plan.evictions]
    found.nominated = next((each.node_name for each in plan.holds if each.entry.key == pod.key), "")


def dry_search(state: EngineState, pod: Pod, among: Nodes | None = None) -> Decision:
    """What a search for the pod would find now, with nothing changed."""
    cluster = state.cluster
    tree, cluster.tree = cluster.tree, copy(cluster.tree)  # The search moves the rotation on.
    draft, state.draft = state.draft, Draft((), 1)
    try:
        with state.holds.lifted([pod.key]):
            return search(state, state.profiles[pod.spec.scheduler_name], pod, among)
    finally:
        cluster.tree, state.draft = tree, draft
