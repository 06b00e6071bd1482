"""Decides whether another scheduler may bind a pod.

It may do anything but take room of ours that it cannot have seen: that of a pod which we have just bound, or a hold.
"""

from collections.abc import Callable
from itertools import islice

from moorage.cluster.work import TooCostly
from moorage.engine.state.pod_changes import admit
from moorage.engine.state.state import EngineState
from moorage.engine.vetting.clashes import CAP, clashes_of, give_way_to, is_judged_by
from moorage.model.pod import Pod, placed_on

MAX_DISTANT_HOLDS = 300

# Another Moorage knows a refusal by these words.
RETRY = "This is no fault, and the pod's scheduler will try again."
JUST_GIVEN = "Moorage has just given this room to another pod"
KEPT = "Moorage is keeping this room for another pod"


def review(state: EngineState, pod: Pod, node_name: str, dry_run: bool) -> str | None:
    """Why the binding is refused, or None. An admitted pod takes up room at once."""
    if pod.node_name or pod.terminating or pod.finished or pod.spec.scheduling_gates:
        return None  # The API server will refuse it.
    is_ours = pod.spec.scheduler_name in state.profiles
    if is_ours and pod.key in state.assumptions and state.cluster.pods[pod.key].node_name == node_name:
        return None  # An extender is binding it for us.
    placed = placed_on(pod, node_name)
    refusal = _refusal(state, placed)
    if not (dry_run or is_ours):
        state.foreign.note_review(placed, refused=refusal is not None)
        if refusal is None and admit(state, placed):
            give_way_to(state, placed)
    return refusal


def _refusal(state: EngineState, pod: Pod) -> str | None:
    cluster, assumptions = state.cluster, state.assumptions
    with cluster.trial() as trial:
        trial.add(pod)
        unsent = [each for each in cluster.pods_on(pod.node_name) if each.key in assumptions.unsent]
        for each in unsent:
            if each is not pod:
                trial.remove(each)
        if problem := _problem(state, pod, assumptions.was_just_sent):
            return f"{JUST_GIVEN}: with both, {problem}. {RETRY}"
        if not (state.holds or assumptions.unsent) or state.foreign.has_waited_for_holds(pod.key):
            return None
        held = {each.key: each for each in _held_against(state, pod)}
        for each in (*held.values(), *(each for each in unsent if each.priority >= pod.priority)):
            trial.add(each)

        def is_kept(other: Pod) -> bool:
            return other.key in held or (other.key in assumptions.unsent and other.priority >= pod.priority)

        problem = _problem(state, pod, is_kept)
    return f"{KEPT}: with both, {problem}. {RETRY}" if problem else None


def _problem(state: EngineState, pod: Pod, is_protected: Callable[[Pod], bool]) -> str | None:
    is_ours = pod.spec.scheduler_name in state.profiles
    for clash in clashes_of(state, pod):
        others = (each for each in clash.pods if each.key != pod.key and is_protected(each))
        if clash.refusable and any(is_ours or is_judged_by(state, each, clash.profile) for each in others):
            return clash.problem
    return None


def _held_against(state: EngineState, pod: Pod) -> list[Pod]:
    """Other schedulers' nominations are left out, since they are not ours to defend."""
    holds = state.holds
    try:
        distant = state.cluster.work.apart(CAP, holds.rivals.avoided_anywhere_by, pod)
    except TooCostly:
        distant = iter(())
    return [
        hold.pod
        for hold in (*holds.on(pod.node_name), *islice(distant, MAX_DISTANT_HOLDS))
        if holds.applies(hold, pod) and not state.foreign.is_nomination(hold)
    ]
