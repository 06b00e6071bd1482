"""Which cost each pod has, whose it is, and which it should have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moorage import Annotation, Cluster, Groups, Node, Pod
from moorage_plugins.deletion_costs.order import Replica, fresh_order
from moorage_plugins.support.annotations import SCALE_DOWN, Level, Malformed, levels_of
from moorage_plugins.support.common import HOST
from moorage_plugins.support.high_availability import ranked_keys, rule_of

COST = "controller.kubernetes.io/pod-deletion-cost"
OUR_COST = Annotation("moorage.dev/deletion-cost")  # A copy. A cost that differs from it is somebody else's.
MAX_REPLICAS = 10_000


def costs_at(position: int) -> dict[str, str]:
    """None is above 0, which a pod without a cost has. So any positive cost of a user's outranks ours."""
    return dict.fromkeys((COST, str(OUR_COST)), str(-position))


def is_foreign(pod: Pod) -> bool:
    return COST in pod.annotations and pod.annotations[COST] != pod.annotations.get(OUR_COST)


def levels_for(cluster: Cluster, groups: Groups, pod: Pod) -> list[Level]:
    """What ranks its nodes, in order of precedence. None if it is to have no cost."""
    owner = groups.workload(pod)
    if any(each.annotations.get(SCALE_DOWN, "on").strip().lower() != "on" for each in (pod, owner) if each):
        return []
    with suppress(Malformed):
        by_ha = [Level(False, (key,), {}) for key in (ranked_keys(cluster, pod) if rule_of(pod) else ())]
        tree = levels_of(pod)
        return [*by_ha, *tree, *[Level(False, (HOST,), {})] * bool(tree)]
    return []


def corrections(
    cluster: Cluster, groups: Groups, profile: str, pods: Sequence[Pod]
) -> Iterator[tuple[Pod, dict[str, str | None]] | None]:
    """For one ReplicaSet's placed pods, the annotations to patch. It also yields None, where it may be paused."""
    ours = {each.key: each for each in pods if each.spec.scheduler_name == profile and not is_foreign(each)}
    levels = {
        key: levels_for(cluster, groups, each) if len(pods) <= MAX_REPLICAS else []
        for key, each in ours.items()
    }
    ranked = {key: each for key, each in ours.items() if levels[key]}
    replicas = [
        Replica(each.key, each.node_name, _position(each), is_pinned=each.key not in ranked)
        for each in pods
        if each.key in ranked or each.key in ours or (_position(each) or 0) <= 0
    ]
    nodes = {each.node_name: cluster.get(Node, each.node_name) for each in replicas}
    labels = {name: {**(node.labels if node else {}), HOST: name} for name, node in nodes.items()}
    for key in ours.keys() - ranked.keys():
        if OUR_COST in ours[key].annotations:
            yield ours[key], dict.fromkeys(costs_at(0))
    order = fresh_order(replicas, levels[next(iter(ranked))], labels) if ranked else ()
    for position, key in enumerate(order):
        yield None if _position(ranked[key]) == position else (ranked[key], {**costs_at(position)})


def _position(pod: Pod) -> int | None:
    try:
        return -int(pod.annotations[COST])
    except (KeyError, ValueError):
        return None
