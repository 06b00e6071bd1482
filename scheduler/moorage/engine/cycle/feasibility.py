"""Whether a pod fits given nodes, with no choice among them."""

import numpy as np

from moorage.cluster.nodes import Mask, Nodes
from moorage.engine.calls import EndAttempt, Verdict
from moorage.engine.cycle.filters import Filters, passing
from moorage.engine.cycle.held_room import MAX_DISTANT_HOLDS, HeldRoom
from moorage.engine.decision import Refused
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import Pod


def feasible(state: EngineState, profile: Profile, pod: Pod, nodes: Nodes, refusals: list[Refused]) -> Nodes:
    """Those that pass every filter, with held room left alone. Raises EndAttempt."""
    filters = Filters(profile, pod, state.cluster, refusals)
    return leaving_held_room(state, profile, pod, filters, nodes.select(filters.passing(nodes)))


def leaving_held_room(
    state: EngineState, profile: Profile, pod: Pod, filters: Filters, nodes: Nodes
) -> Nodes:
    if not (state.holds and len(nodes)):
        return nodes
    with state.holds.lifted([pod.key]):
        held = HeldRoom(state, profile, pod, filters)
        if (enough := held.by_resources(nodes)) is not None:
            nodes = nodes.select(enough)
        return (
            nodes.select(held.by_trial(nodes, filters.refusals)) if held.needs_trial and len(nodes) else nodes
        )


def likely_feasible(state: EngineState, profile: Profile, pod: Pod, nodes: Nodes) -> Nodes:
    """As `feasible`, but where holds are too many for a trial of them all, only their resources count."""
    if len(state.holds) <= MAX_DISTANT_HOLDS:
        return feasible(state, profile, pod, nodes, [])
    filters = Filters(profile, pod, state.cluster, [])
    nodes = nodes.select(filters.passing(nodes))
    enough = HeldRoom(state, profile, pod, filters).by_resources(nodes)
    return nodes if enough is None else nodes.select(enough)


def refusal_of(state: EngineState, profile: Profile, pod: Pod, node_name: str) -> Verdict | None:
    """Why the pod does not fit that node, in the words of the first plugin to refuse it."""
    node, refusals = state.cluster.only(node_name), list[Refused]()
    if not len(node):
        return "", Status.unresolvable("the node is not in the cluster")
    try:
        if len(feasible(state, profile, pod, node, refusals)):
            return None
    except EndAttempt as end:
        return end.verdict
    given = [refusal for refusal in refusals if len(refusal.where)]
    reasons = [refusal.status.reason for refusal in given if refusal.plugin == given[0].plugin]
    return given[0].plugin, Status(given[0].status.code, ", ".join(reasons))


def refused_by_others(state: EngineState, profile: Profile, pod: Pod, nodes: Nodes, plugin: str) -> Mask:
    refusals, refused = list[Refused](), np.zeros(len(state.cluster.nodes), np.bool_)
    passing(state.cluster, profile, pod, nodes, refusals)
    for refusal in refusals:
        refused[refusal.where] |= refusal.plugin != plugin
    return nodes.take(refused)
