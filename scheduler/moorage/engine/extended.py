"""The steps that extenders add to an attempt. After each answer the attempt goes on from the present state."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from moorage.engine.advice import Advice, advised
from moorage.engine.calls import Stop
from moorage.engine.commands import Consult, Rehearsal
from moorage.engine.consultations import Question, Route
from moorage.engine.decision import Decision
from moorage.engine.feasibility import leaving_held_room
from moorage.engine.filters import Filters
from moorage.engine.handle import Handle
from moorage.engine.parts import Parts
from moorage.engine.post_filter import post_filter
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import Pod
from moorage_queue import Entry

MAX_PLANS = 16  # How many ways to preempt the extenders get to choose from.


def choosing(parts: Parts, pod: Pod) -> Route:
    """The extenders that filter or score this pod's nodes."""
    extenders = parts.settings.extenders
    return tuple(
        each
        for each in extenders
        if (each.spec.filter_verb or each.spec.prioritize_verb) and each.concerns(pod)
    )


def preempting(parts: Parts, pod: Pod) -> Route:
    return tuple(each for each in parts.settings.extenders if each.spec.preempt_verb and each.concerns(pod))


def with_advice(
    parts: Parts, entries: Collection[Entry[Pod]], then: Callable[[dict[str, Profile]], None]
) -> None:
    """Calls `then` with each pod's profile, at once if no extender is concerned and else when all have spoken."""
    profiles: dict[str, Profile] = {}

    def heard(entry: Entry[Pod], command: Consult | None, advice: Advice) -> None:
        profile = parts.profiles[entry.item.spec.scheduler_name]
        asked = [node.name for node in command.nodes] if command else []
        profiles[entry.key] = advised(profile, asked, advice) if choosing(parts, entry.item) else profile
        if len(profiles) == len(entries):
            then(profiles)

    for entry in list(entries):
        if route := choosing(parts, entry.item):
            parts.consultations.ask(
                route, Question(partial(_about_nodes, parts, entry, route), partial(heard, entry))
            )
        else:
            heard(entry, None, Advice())


def _about_nodes(parts: Parts, entry: Entry[Pod], route: Route) -> Consult | None:
    if not parts.waiting.still_waits(entry):
        return None
    pod, nodes = entry.item, parts.cluster.nodes
    profile = parts.profiles[pod.spec.scheduler_name]
    try:
        passing = nodes.select(Filters(profile, pod, nodes, []).passing(nodes))
        fitting = list(leaving_held_room(parts.cluster, parts.holds, profile, pod, passing, []))
    except Stop:
        return None  # The search meets it again, and says so.
    return Consult(pod, route, fitting) if fitting else None


def preempt_with_consent(
    parts: Parts, entry: Entry[Pod], decision: Decision, then: Callable[[], None]
) -> None:
    """`post_filter`, but nobody is evicted unless the extenders agree to the node and the victims."""
    pod, route = entry.item, preempting(parts, entry.item)

    def draw_up() -> Consult | None:
        plans = _plans(parts, decision) if parts.waiting.still_waits(entry) else []
        if plans and not plans[0].victims:  # The room is coming as it is.
            Handle(parts, decision.profile, "").nominate(pod, plans[0].node_name)
        return Consult(pod, route, [], plans) if plans and plans[0].victims else None

    def heard(command: Consult | None, advice: Advice) -> None:
        if advice.error:
            decision.verdict = ("", Status.error(advice.error))
        elif (
            command and parts.waiting.still_waits(entry) and not _carry_out(parts, decision, command, advice)
        ):
            none = Status.unschedulable("preemption: the extenders agreed to no choice of victims.")
            decision.post_filter = dict.fromkeys(decision.post_filter, none)
        then()

    parts.consultations.ask(route, Question(draw_up, heard))


def _plans(parts: Parts, decision: Decision) -> list[Rehearsal]:
    """The best first."""
    nodes, profile = parts.cluster.nodes, parts.profiles[decision.profile]
    if parts.cluster.node_names != decision.node_names:  # Its rows are no longer the nodes that it speaks of.
        parts.waiting.queue.activate(decision.pod.key)
        return []
    plans: list[Rehearsal] = []
    told = None
    while len(plans) < MAX_PLANS and (not plans or plans[-1].victims):
        with parts.evictions.rehearsal() as plan:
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


def _carry_out(parts: Parts, decision: Decision, command: Consult, advice: Advice) -> bool:
    """The first plan that they agreed to, and with which the pod still fits."""
    scheduler, pod = Handle(parts, decision.profile, "Extenders"), command.pod
    for plan in command.plans:
        if plan.node_name not in advice.victims:
            continue
        lower = [each for each in parts.cluster.pods_on(plan.node_name) if each.priority < pod.priority]
        victims = [each for each in lower if each.uid in advice.victims[plan.node_name]]
        with parts.cluster.trial() as trial:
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
