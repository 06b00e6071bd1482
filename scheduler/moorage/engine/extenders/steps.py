"""The steps that extenders add to an attempt. After each answer the attempt goes on from the present state."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from moorage.engine.calls import EndAttempt
from moorage.engine.commands import CallExtenders, Rehearsal
from moorage.engine.cycle.feasibility import leaving_held_room
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.decision import Decision
from moorage.engine.extenders.requests import Request, Route
from moorage.engine.extenders.results import ExtenderResult, advised
from moorage.engine.handle import Handle
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import Pod
from moorage_queue import Entry

MAX_PLANS = 16  # How many ways to preempt the extenders get to choose from.


def choosing(state: EngineState, pod: Pod) -> Route:
    """The extenders that filter or score this pod's nodes."""
    extenders = state.settings.extenders
    return tuple(
        each
        for each in extenders
        if (each.spec.filter_verb or each.spec.prioritize_verb) and each.concerns(pod)
    )


def preempting(state: EngineState, pod: Pod) -> Route:
    return tuple(each for each in state.settings.extenders if each.spec.preempt_verb and each.concerns(pod))


def with_advice(
    state: EngineState, entries: Collection[Entry[Pod]], then: Callable[[dict[str, Profile]], None]
) -> None:
    """Calls `then` with each pod's profile, at once if no extender is concerned and else when all have spoken."""
    profiles: dict[str, Profile] = {}

    def heard(entry: Entry[Pod], command: CallExtenders | None, result: ExtenderResult) -> None:
        profile = state.profiles[entry.item.spec.scheduler_name]
        asked = [node.name for node in command.nodes] if command else []
        profiles[entry.key] = advised(profile, asked, result) if choosing(state, entry.item) else profile
        if len(profiles) == len(entries):
            then(profiles)

    for entry in list(entries):
        if route := choosing(state, entry.item):
            state.extender_requests.ask(
                route, Request(partial(_about_nodes, state, entry, route), partial(heard, entry))
            )
        else:
            heard(entry, None, ExtenderResult())


def _about_nodes(state: EngineState, entry: Entry[Pod], route: Route) -> CallExtenders | None:
    if not state.pending.still_waits(entry):
        return None
    pod, nodes = entry.item, state.cluster.nodes
    profile = state.profiles[pod.spec.scheduler_name]
    try:
        passing = nodes.select(Filters(profile, pod, nodes, []).passing(nodes))
        fitting = list(leaving_held_room(state.cluster, state.holds, profile, pod, passing, []))
    except EndAttempt:
        return None  # The search meets it again, and says so.
    return CallExtenders(pod, route, fitting) if fitting else None


def preempt_with_consent(
    state: EngineState, entry: Entry[Pod], decision: Decision, then: Callable[[], None]
) -> None:
    """`post_filter`, but nobody is evicted unless the extenders agree to the node and the victims."""
    pod, route = entry.item, preempting(state, entry.item)

    def draw_up() -> CallExtenders | None:
        plans = _plans(state, decision) if state.pending.still_waits(entry) else []
        if plans and not plans[0].victims:  # The room is coming as it is.
            Handle(state, decision.profile, "").nominate(pod, plans[0].node_name)
        return CallExtenders(pod, route, [], plans) if plans and plans[0].victims else None

    def heard(command: CallExtenders | None, result: ExtenderResult) -> None:
        if result.error:
            decision.verdict = ("", Status.error(result.error))
        elif (
            command and state.pending.still_waits(entry) and not _carry_out(state, decision, command, result)
        ):
            none = Status.unschedulable("preemption: the extenders agreed to no choice of victims.")
            decision.post_filter = dict.fromkeys(decision.post_filter, none)
        then()

    state.extender_requests.ask(route, Request(draw_up, heard))


def _plans(state: EngineState, decision: Decision) -> list[Rehearsal]:
    """The best first."""
    nodes, profile = state.cluster.nodes, state.profiles[decision.profile]
    if state.cluster.node_names != decision.node_names:  # Its rows are no longer the nodes that it speaks of.
        state.pending.queue.activate(decision.pod.key)
        return []
    plans: list[Rehearsal] = []
    told = None
    while len(plans) < MAX_PLANS and (not plans or plans[-1].victims):
        with state.evictions.rehearsal() as plan:
            post_filter(
                nodes,
                profile,
                decision,
                nodes.select(np.invert(nodes.named(each.node_name for each in plans))),
            )
        told = told or dict(decision.post_filter)
        if not plan.node_name or any(each.node_name == plan.node_name for each in plans):
            break
        plans.append(plan)
    decision.post_filter = told or {}
    return plans


def _carry_out(
    state: EngineState, decision: Decision, command: CallExtenders, result: ExtenderResult
) -> bool:
    """The first plan that they agreed to, and with which the pod still fits."""
    scheduler, pod = Handle(state, decision.profile, "Extenders"), command.pod
    for plan in command.plans:
        if plan.node_name not in result.victims:
            continue
        lower = [each for each in state.cluster.pods_on(plan.node_name) if each.priority < pod.priority]
        victims = [each for each in lower if each.uid in result.victims[plan.node_name]]
        with state.cluster.trial() as trial:
            for each in lower:
                if each in victims or each.terminating or scheduler.is_evicting(each):
                    trial.remove(each)
            if not victims or scheduler.refusal(pod, plan.node_name):
                continue
        scheduler.nominate(pod, plan.node_name)
        for victim in victims:
            scheduler.evict(victim, pod)
        return True
    return False
