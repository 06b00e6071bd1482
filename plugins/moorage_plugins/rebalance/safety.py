"""When a group may lose a pod for a moment, and which pod it may be."""

from collections.abc import Collection

from moorage import Cluster, Groups, Pod
from moorage_plugins.support.annotations import REBALANCE, STABLE
from moorage_plugins.support.common import is_ready
from moorage_plugins.support.storage.claims import volumes_of
from moorage_plugins.support.storage.zones import zones_of

_ASKS_TO_STAY = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    STABLE: "required",
}
# A Job would lose its pod's work, and count a failure.
_NOT_RECREATED_ELSEWHERE = ("DaemonSet", "Node", "Job")


def asks(pod: Pod) -> bool:
    return _value(pod, REBALANCE) == "auto"


def may_move(cluster: Cluster, groups: Groups, profile: str, pod: Pod) -> bool:
    owner, workload = pod.controller, groups.controller(pod)
    if owner is None or owner.kind in _NOT_RECREATED_ELSEWHERE or pod.spec.scheduler_name != profile:
        return False
    if workload.terminating if workload else owner.api_version in ("apps/v1", "v1"):
        return False
    if workload and not workload.would_remake(pod):
        return False
    if not asks(pod) or any(_value(pod, name) == value for name, value in _ASKS_TO_STAY.items()):
        return False
    return not any(each.spec.node_affinity.required or zones_of(each) for each in volumes_of(cluster, pod))


def is_steady(groups: Groups, asking: Collection[Pod]) -> bool:
    """Whether the group of these pods is whole, Ready, and not rolling out."""
    pod = next(iter(asking))
    group = groups.of(pod)
    members = groups.members(group).values()
    if groups.leaving(group) or len(members) != groups.quorum(pod).size or not all(map(is_ready, members)):
        return False
    # Two revisions of one workload are a rollout. Pods of an operator count as one workload's.
    revisions = {
        (_workload_of(groups, each), groups.revision(each), each.labels.get("controller-revision-hash"))
        for each in members
    }
    return all(each.node_name for each in asking) and len(revisions) == len({each[0] for each in revisions})


def can_spare_one(groups: Groups, pod: Pod) -> bool:
    """For a steady group."""
    size, needs_majority = groups.quorum(pod)
    return not needs_majority or (size or 0) > 2


def _workload_of(groups: Groups, pod: Pod) -> str:
    workload = groups.workload(pod)
    return workload.key if workload and workload.controller is None else ""


def _value(pod: Pod, name: str) -> str:
    return pod.annotations.get(name, "").strip().removesuffix(",").lower()
