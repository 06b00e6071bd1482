"""Whether a pod fits given nodes in a state other than the present one."""

import numpy as np

from moorage.cluster.cluster import Cluster
from moorage.cluster.nodes import Mask, Nodes, rows_of
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.requirements import has_requirements
from moorage.engine.decision import Refused
from moorage.engine.state.holds import Holds
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod


def leaving_held_room(
    cluster: Cluster, holds: Holds, profile: Profile, pod: Pod, nodes: Nodes, refusals: list[Refused]
) -> Nodes:
    """The nodes, less those on which the pod does not fit once the pods with a hold there have come."""
    coming = holds.against(pod, nodes)
    # A rule that caps a group in a zone must keep a place for a member that is due anywhere in that zone.
    siblings = holds.of_siblings(pod) if holds and has_requirements(profile, pod) else []
    if not (coming or siblings):
        return nodes
    held = np.ones(len(nodes), np.bool_) if siblings else nodes.named(other.node_name for other in coming)
    with cluster.trial() as trial:
        for other in coming + siblings:
            trial.add(other)
        keep = ~held
        keep[held] = _passing(cluster, profile, pod, nodes.select(held), refusals)
    return nodes.select(keep)


def refusal_of(cluster: Cluster, holds: Holds, profile: Profile, pod: Pod, nodes: Nodes) -> Status | None:
    """Why the pod does not fit the one node in `nodes`, in the words of the first plugin to refuse it."""
    refusals: list[Refused] = []
    try:
        fits = _passing(cluster, profile, pod, nodes, refusals)[0]
        if fits and len(leaving_held_room(cluster, holds, profile, pod, nodes, refusals)):
            return None
    except EndAttempt as stop:
        return stop.status
    given = [refusal for refusal in refusals if len(refusal.where)]
    reasons = [refusal.status.reason for refusal in given if refusal.plugin == given[0].plugin]
    return Status(given[0].status.code, ", ".join(reasons))


def _passing(cluster: Cluster, profile: Profile, pod: Pod, nodes: Nodes, refusals: list[Refused]) -> Mask:
    try:
        return Filters(profile, pod, cluster.nodes, refusals).passing(nodes)
    except EndAttempt as stop:
        if stop.status.code is Code.ERROR:
            raise
        refusals.append(Refused(stop.plugin, stop.status, rows_of(nodes)))
        return np.zeros(len(nodes), np.bool_)
