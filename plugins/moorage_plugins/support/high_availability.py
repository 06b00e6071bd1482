"""Which rule of high availability a pod asks for, and by which node labels that ranks."""

from moorage import Cluster, Pod
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import HA, HA_KEY, is_off, read_key
from moorage_plugins.support.common import HOST, ZONE


def rule_of(pod: Pod) -> str | None:
    rule = pod.annotations.get(HA, tidb.HA_RULES.get(tidb.component_of(pod.labels)))
    return None if rule is None or is_off(rule) else rule


def stated_key(cluster: Cluster, pod: Pod) -> str | None:
    if HA_KEY in pod.annotations:
        return read_key(HA_KEY, pod.annotations[HA_KEY])
    owner = tidb.cluster_of(cluster, pod)
    if owner and owner.annotations.get(tidb.HA_KEY):
        return read_key(tidb.HA_KEY, owner.annotations[tidb.HA_KEY])
    return None


def ranked_keys(cluster: Cluster, pod: Pod) -> list[str]:
    """With no key the cap is by node, so that a cluster of one zone will do. Zones then rank first."""
    stated = stated_key(cluster, pod)
    return [stated] if stated else [ZONE, HOST] if ZONE in cluster.node_label_keys else [HOST]
