"""What follows a search that found no node: a chance for plugins to make room."""

import numpy as np

from moorage.cluster.nodes import Nodes, rows_of
from moorage.engine.calls import REFUSING, EndAttempt, call, checked
from moorage.engine.cycle.disruption import Disruption, cost_of
from moorage.engine.cycle.plan import Placement, Plan, Try
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.engine.state.draft import RoomWanted
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status


def preemption_plan(trial: Try, decision: Decision, among: Nodes | None = None) -> Plan:
    """For a single pod that found no node. It is refused in any case, and perhaps nominated."""
    room, actions = post_filter(trial, decision, among), trial.draft.actions
    if not room.node_name:
        return Plan(refusals=[decision], actions=actions)
    hold = Placement(trial.attempt.entry, room.node_name, decision)
    return Plan((), [hold], room.evictions, [decision], actions, cost_of(trial.state, room.evictions))


def post_filter(trial: Try, decision: Decision, among: Nodes | None = None) -> RoomWanted:
    """Returns the node that the plugins nominated, if any, and the victims that they chose."""
    state, attempt = trial.state, trial.attempt
    nodes, profile = state.cluster.nodes, state.profiles[decision.profile]
    room = RoomWanted(
        decision,
        nodes if among is None else among,
        None if attempt.is_group else attempt.useless_nodes,
        attempt.obstacles,
    )
    # A Pending pod is about to get what it needs, so nobody is evicted for it.
    if not (profile.post_filter and len(nodes)) or {Code.PENDING, Code.ERROR} & {*decision.refusers.values()}:
        return room
    state.cluster.spend(50 + len(decision.refusals) * (5 + len(nodes) // 200), "the search for victims")
    candidates, reasons = _resolvable(nodes, decision)
    if among is not None:
        allowed = np.zeros(len(nodes), np.bool_)
        allowed[rows_of(among)] = True
        candidates = candidates.select(candidates.take(allowed))
    trial.draft.room_wanted = room
    try:
        _ask_plugins(profile, room, candidates, reasons)
        room.evictions = Disruption(state, profile, decision.pod).completed(room.evictions)
        if room.evictions and not room.node_name:
            _find_freed_node(trial, profile, room)
    except EndAttempt as end:
        decision.verdict, room.node_name = end.verdict, ""
    finally:
        trial.draft.room_wanted = None
    for plugin, no_data in profile.guarding_without_data if len(candidates) and not room.node_name else ():
        decision.post_filter[plugin.name] = Status.unschedulable(
            f"Nobody is evicted, since {no_data.reason}."
        )
        attempt.obstacles.add(plugin.name)
    return room


def _ask_plugins(profile: Profile, room: RoomWanted, candidates: Nodes, reasons: set[str]) -> None:
    """If several ask for room, the last one's node and victims stand, and are never mixed with another's."""
    decision = room.decision
    for plugin in profile.post_filter:
        earlier = room.node_name, room.evictions
        room.node_name, room.evictions = "", []
        answer = call(plugin, plugin.post_filter, decision.pod, candidates, reasons)
        if not (room.node_name or room.evictions):
            room.node_name, room.evictions = earlier
        if answer is None:
            decision.post_filter[plugin.name] = None
            return
        decision.post_filter[plugin.name] = checked(plugin, "post_filter", answer, *REFUSING)


def _find_freed_node(trial: Try, profile: Profile, room: RoomWanted) -> None:
    """A plugin named victims and no node. They go only if the pod then fits somewhere."""
    with trial.state.cluster.trial(after_evictions=True) as future:
        for eviction in room.evictions:
            future.remove(eviction.victim)
        room.node_name = search(trial.state, profile, room.decision.pod, room.among).node or ""
    if not room.node_name:
        useless = Status.unschedulable("preemption: nobody is evicted, since no node would fit even then.")
        room.decision.post_filter[room.evictions[0].plugin] = useless


def _resolvable(nodes: Nodes, decision: Decision) -> tuple[Nodes, set[str]]:
    """The nodes on which evictions might help, and every reason for which one of them was refused."""
    if decision.verdict:
        status = decision.verdict[1]
        return nodes.select(np.full(len(nodes), status.code is not Code.UNRESOLVABLE)), {status.reason}
    mask = np.ones(len(nodes), np.bool_)
    for refusal in decision.refusals:
        if refusal.status.code is Code.UNRESOLVABLE:
            mask[refusal.where] = False
    return nodes.select(mask), {each.status.reason for each in decision.refusals if mask[each.where].any()}
