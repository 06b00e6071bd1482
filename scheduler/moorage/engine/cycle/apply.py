"""The only way from deciding to acting: check a plan where that is needed, and carry it out."""

from copy import copy

from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.attempt import Attempt, Steps
from moorage.engine.cycle.disruption import Disruption
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.cycle.plan import Placement, Plan, Try, refusal
from moorage.engine.decision import Decision
from moorage.engine.state.state import EngineState
from moorage.framework.status import Code, Status

# An attempt for more pods than this takes long enough that it should always serve its backoff.
SMALL_GROUP = 64
ERRORS_WITH_ROOM_KEPT = 5  # In a row.


def apply(attempt: Attempt, plan: Plan) -> Steps[None]:
    for key in attempt.entries if attempt.waits_for_extenders else ():
        attempt.state.assumptions.waits.end(key)
    if plan.needs_check:
        plan = yield from attempt.run(check, attempt, plan)
    state = attempt.state
    if attempt.is_group:
        state.assumptions.join([each.assumption for each in plan.placements if each.assumption])
    for entry, _, decision, assumption in plan.placements:
        assert assumption is not None
        state.assumptions.commit(assumption, entry.item)
        state.outbox.send(decision)
    if plan.holds or plan.evictions:
        _make_room(state, plan)
    for action in plan.actions:
        state.outbox.soon(action)
    if len(plan.placements) < len(attempt.entries):
        _requeue(attempt, plan)


def check(attempt: Attempt, plan: Plan) -> Plan:
    """The plan, if with its victims gone its pods pass every filter one after another. Or else a refusal."""
    with Try(attempt, after_evictions=bool(plan.holds)) as trial:
        try:
            _remove_victims(trial, plan)
            for placement in plan.placements:
                _admit(trial, placement, permit=True)
            for placement in plan.holds:
                _admit(trial, placement, permit=False, reserve=placement is not plan.holds[-1])
        except EndAttempt as void:
            return _refusal_instead(attempt, plan, void)
        return plan if plan.holds else trial.keep()


def _remove_victims(trial: Try, plan: Plan) -> None:
    state = trial.state
    for victim, preemptor, plugin, _ in plan.evictions:
        disruption = Disruption(state, state.profiles[preemptor.spec.scheduler_name], preemptor)
        if why := disruption.why_spared(victim):
            raise EndAttempt(plugin, Status.unschedulable(f"a victim must be spared: {why}"))
    for _, preemptor, plugin, _ in plan.evictions[:1]:
        disruption = Disruption(state, state.profiles[preemptor.spec.scheduler_name], preemptor)
        if name := disruption.forbidder_of([each.victim for each in plan.evictions], preemptor):
            raise EndAttempt(plugin, Status.unschedulable(f"{name} forbids the eviction of so many"))
    for entry, node_name, _, _ in plan.holds:
        trial.remove(state.evictions.leaving_for(entry.key, node_name))
    if plan.holds:
        pods = state.cluster.pods  # A victim may since have been replaced by a pod of the same name.
        trial.remove(
            each for each, *_ in plan.evictions if each.key in pods and pods[each.key].uid == each.uid
        )


def _admit(trial: Try, placement: Placement, *, permit: bool, reserve: bool = True) -> None:
    entry, node_name, decision = placement.entry, placement.node_name, copy(placement.decision)
    if refused := refusal_of(trial.state, trial.attempt.profile_of(entry), entry.item, node_name):
        plugin, status = refused
        reason = f"{entry.item.name} would not fit on {node_name}: {status.reason}"
        raise EndAttempt(plugin, status if status.code is Code.ERROR else Status.unschedulable(reason))
    decision.node = node_name
    if reserve and not trial.place(entry, decision, permit=permit):
        assert decision.verdict is not None
        raise EndAttempt(*decision.verdict)


def _refusal_instead(attempt: Attempt, plan: Plan, void: EndAttempt) -> Plan:
    if attempt.is_group or void.status.code is Code.ERROR:
        decisions = refusal(attempt, void.verdict)
    else:  # The pod keeps the reasons for which it needed room.
        decisions = [copy(decision) for decision in plan.refusals]
        told = Status.unschedulable(f"preemption: nobody is evicted, since {void.status.reason}.")
        for decision in decisions:
            decision.post_filter = {name: status or told for name, status in decision.post_filter.items()}
    for decision in decisions:
        # Whatever came between its steps may be the cause, and "" has any event wake it.
        decision.obstacles = {*decision.obstacles, "" if attempt.steps else void.plugin}
    return Plan(refusals=decisions)


def _make_room(state: EngineState, plan: Plan) -> None:
    holds, queue = state.holds, state.pending.queue
    # If the plan counts on the going of a pod that was only admitted, it is made anew once that is settled.
    nodes = {placement.node_name for placement in plan.holds} if state.foreign.admitted else ()
    unsettled = {each.key for name in nodes for each in state.cluster.pods_on(name)} & state.foreign.admitted
    for eviction in () if unsettled else plan.evictions:
        state.evictions.begin(eviction)
    awaited = {each.victim.key for each in plan.evictions if each.victim.key in state.cluster.pods}
    highest = max((each.victim.priority for each in plan.evictions), default=None)
    nominated = {placement.entry.key for placement in plan.holds}
    for entry, node_name, _, _ in plan.holds:
        awaited.update(each.key for each in state.evictions.leaving_for(entry.key, node_name))
        former = holds.nomination(entry.key)
        # A renewal is no news. If it woke the others, they could wake this pod's gang in turn, without end.
        for other in () if former and former.node_name == node_name else holds.on(node_name):
            # It may not fit any more. Its next attempt renews its nomination or clears it.
            if other.shown and other.pod.key not in nominated and not holds.applies(other, entry.item):
                queue.activate(other.pod.key)
        holds.nominate(entry.item, node_name, highest_victim=highest)
    for index, placement in enumerate(plan.holds):  # The attempt of one takes the others along.
        state.evictions.wake_when_gone(placement.entry.key, () if index else unsettled or awaited)


def _requeue(attempt: Attempt, plan: Plan) -> None:
    state, left = attempt.state, dict(attempt.entries)
    nominated = {placement.entry.key for placement in plan.holds}
    for placement in plan.placements:
        del left[placement.entry.key]
    for decision in plan.refusals:
        del left[decision.pod.key]
        refuse(attempt, decision, keeps_nomination=decision.pod.key in nominated)
    for entry in left.values():
        if state.pending.still_waits(entry):
            state.pending.queue.put_back(entry.key)


def refuse(attempt: Attempt, decision: Decision, *, keeps_nomination: bool = False) -> None:
    state, key = attempt.state, decision.pod.key
    entry = state.pending.queue.get(key)
    if not keeps_nomination:
        decision.obstacles |= attempt.obstacles
    if decision.result == "error":
        # An error says nothing against the node, for which others may have been evicted.
        keeps_nomination = entry is not None and entry.errors < ERRORS_WITH_ROOM_KEPT
    elif any(each.name in decision.refusers for each, _ in state.profiles[decision.profile].without_data):
        keeps_nomination = True  # Nor does a lack of data.
    if not keeps_nomination and state.holds.nomination(key):
        state.holds.release(key)  # Nobody renewed it, so it must block nobody.
    state.pending.requeue(decision, may_go_early=len(attempt.entries) <= SMALL_GROUP, cost=attempt.seconds)
    state.outbox.send(decision)
