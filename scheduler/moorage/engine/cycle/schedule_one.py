"""One attempt, from the pod at the head of the queue to its assumption or its return to the queue."""

from functools import partial

from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.cycle.requirements import warnings
from moorage.engine.cycle.schedule_group import GroupCycle, group_of
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.engine.extenders.results import on_any_node
from moorage.engine.extenders.steps import preempt_with_consent, preempting, with_advice
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.model.pod import Pod
from moorage_queue import Entry


def schedule_one(state: EngineState, entry: Entry[Pod]) -> None:
    """It ends with a Decision in the outbox for each pod concerned: at once, or when extenders have answered."""
    pod = entry.item
    profile = state.profiles[pod.spec.scheduler_name]
    for reason, note in warnings(profile, pod):
        state.outbox.warn(pod, reason, note)
    verdict, group = state.pending.gate_verdict(pod), None
    try:
        group = None if verdict else group_of(profile, pod)
    except EndAttempt as stop:
        verdict = (stop.plugin, stop.status)
    if verdict:
        _requeue(state, entry, Decision(pod, profile.name, state.cluster.node_names, verdict=verdict))
    elif group:
        GroupCycle(state, *group, entry).attempt()
    elif state.settings.extenders:
        with_advice(state, [entry], lambda profiles: _alone(state, entry, profiles[entry.key]))
    else:
        _alone(state, entry, profile)


def _alone(state: EngineState, entry: Entry[Pod], profile: Profile) -> None:
    if not state.pending.still_waits(entry):
        return  # It went away while the extenders thought.
    pod, plain = entry.item, state.profiles[profile.name]
    nomination = state.holds.nomination(pod.key)
    decision = search(state.cluster, state.holds, profile, pod)
    if decision.node is not None:
        if assumption := state.assumptions.prepare(entry, plain, decision):
            state.assumptions.commit(assumption, pod)
            state.outbox.send(decision)
        else:
            _requeue(state, entry, decision, nomination)
        return
    if profile is not plain:
        decision = search(state.cluster, state.holds, on_any_node(profile, plain), pod)
    if decision.node is not None:
        state.pending.queue.put_back(pod.key)  # A node has come to fit meanwhile, so they are asked again.
    elif preempting(state, pod):
        preempt_with_consent(state, entry, decision, partial(_requeue, state, entry, decision, nomination))
    else:
        post_filter(state.cluster.nodes, plain, decision)
        _requeue(state, entry, decision, nomination)


def _requeue(
    state: EngineState, entry: Entry[Pod], decision: Decision, nomination: Pod | None = None
) -> None:
    if not state.pending.still_waits(entry):
        return
    if nomination and state.holds.nomination(entry.key) is nomination:
        state.holds.release(entry.key)  # No plugin renewed it, so it must block nobody.
    state.pending.requeue(decision)
    state.outbox.send(decision)
