"""One pod's whole cycle, from the head of the queue to its assumption or its return to the queue."""

from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.apply import apply
from moorage.engine.cycle.attempt import Abandoned, Attempt, Steps
from moorage.engine.cycle.plan import Plan, Try, refusal
from moorage.engine.cycle.post_filter import preemption_plan
from moorage.engine.cycle.requirements import warnings
from moorage.engine.cycle.schedule_group import GroupCycle, group_of
from moorage.engine.cycle.search import search
from moorage.engine.extenders import steps as extenders
from moorage.framework.status import Status


def schedule_one(attempt: Attempt) -> Steps[None]:
    """It ends with a Decision in the outbox for each pod that was placed or refused."""
    try:
        yield from apply(attempt, (yield from decide(attempt)))
        return
    except EndAttempt as end:
        plan = Plan(refusals=refusal(attempt, end.verdict))
    except TooCostly as cause:
        plan = Plan(refusals=refusal(attempt, ("", too_costly(cause))))
    except Abandoned:
        plan = Plan()
    yield from apply(attempt, plan)


def decide(attempt: Attempt) -> Steps[Plan]:
    state, pod, profile = attempt.state, attempt.entry.item, attempt.profile_of(attempt.entry)
    for reason, note in warnings(state, profile, pod):
        state.outbox.warn(pod, reason, note)
    if verdict := state.pending.gate_verdict(pod):
        raise EndAttempt(*verdict)
    if group := (yield from attempt.run(group_of, profile, pod)):
        cycle = GroupCycle(attempt, *group)
        if state.settings.extenders and extenders.have_a_say(attempt):
            return (yield from extenders.decide_group(cycle))
        return (yield from cycle.decide())
    if state.settings.extenders and extenders.have_a_say(attempt):
        return (yield from extenders.decide_one(attempt))
    return (yield from attempt.run(_try_alone, attempt))


def _try_alone(attempt: Attempt) -> Plan:
    entry, profile = attempt.entry, attempt.profile_of(attempt.entry)
    with Try(attempt) as trial:
        decision = search(attempt.state, profile, entry.item)  # Filter, prefer, score.
        if decision.node is None:
            return preemption_plan(trial, decision)  # post_filter.
        if trial.place(entry, decision):  # Assume, reserve, permit.
            return trial.keep()
        return Plan(refusals=[decision], actions=trial.draft.actions)


def too_costly(cause: TooCostly) -> Status:
    """It is an error and no refusal, so that no autoscaler adds a node for the pod."""
    return Status.error(f"too costly to schedule: the limit on one attempt's work was reached in {cause}")
