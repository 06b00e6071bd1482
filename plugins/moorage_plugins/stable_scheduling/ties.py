"""When a pod name becomes tied to a node, and when that ends."""

from msgspec.structs import replace

from moorage import Cluster, Node, NodeSelector, Pod, Scheduler, StatefulSet, split_ordinal
from moorage_plugins.stable_scheduling.asking import was_accepted, was_ended_by_kubelet
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import BLOCK, NOTHING, Entry, record_name
from moorage_plugins.support import tidb
from moorage_plugins.support.common import HOST
from moorage_plugins.support.storage.claims import volumes_of
from moorage_plugins.support.storage.objects import PersistentVolume
from moorage_plugins.support.storage.zones import outside


class Ties:
    def __init__(
        self, cluster: Cluster, scheduler: Scheduler, grace_seconds: float, max_records: int
    ) -> None:
        self._cluster, self._scheduler, self._memory = cluster, scheduler, cluster.index(NodeMemory)
        self.nodes_are_known = False  # Until the start, a node that seems gone may only be yet to be listed.
        self._grace_seconds, self._max_records = grace_seconds, max_records

    def previous_node(self, pod: Pod) -> str:
        entry, cluster = self._memory[pod.key], tidb.cluster_of(self._cluster, pod)
        return (
            cluster.previous_node(pod.name) if cluster and entry.forgotten_pod is None else ""
        ) or entry.node

    def workload(self, key: str) -> StatefulSet | None:
        return self._cluster.get(StatefulSet, split_ordinal(key)[0])

    def may_return(self, key: str) -> bool:
        return bool(self._cluster.get(Pod, key) or self.workload(key))

    # Making and undoing a tie.

    def tie(self, pod: Pod, on_trial: bool) -> None:
        """The pod is bound, or about to be. With `on_trial`, a new tie can be undone until its kubelet accepts it."""
        entry = self._memory[pod.key]
        if entry.forgotten_pod == pod.uid or not self.can_remember(pod.key):
            return
        if was_ended_by_kubelet(pod):
            if not was_accepted(pod):
                self.undo(pod)
        elif not on_trial or was_accepted(pod):
            self._memory[pod.key] = Entry(
                node=pod.node_name, node_gone_since=self._gone_since(entry, pod.node_name)
            )
        elif entry.node != pod.node_name:
            before = entry.before if entry.first_pod == pod.uid else replace(entry, first_pod="", before=None)
            self._memory[pod.key] = Entry(
                node=pod.node_name, first_pod=pod.uid, before=None if before == NOTHING else before
            )

    def undo(self, pod: Pod) -> None:
        """The pod never ran on the node. That matters only if it was the first to go there."""
        if (entry := self._memory[pod.key]).first_pod == pod.uid:
            self._memory[pod.key] = entry.before or NOTHING
            self.follow_node(pod.key)

    def can_remember(self, key: str) -> bool:
        namespace = key.partition("/")[0]
        records = self._memory.in_namespace.get(namespace, {})
        if len(records) < self._max_records or record_name(key) in records or self._is_free(key):
            return True
        return self.records_left(namespace) > 0

    def records_left(self, namespace: str) -> int:
        keys = self._memory.in_namespace.get(namespace, {}).values()
        self._cluster.spend(len(keys), "counting the stable records of its namespace")
        return self._max_records - sum(not self._is_free(key) for key in keys)

    def _is_free(self, key: str) -> bool:
        """A StatefulSet's first record is not counted, since the namespace's quotas can limit the sets."""
        set_key, ordinal = split_ordinal(key)
        return ordinal is not None and ordinal < BLOCK and set_key in self._cluster.all(StatefulSet)

    # A node that has left the cluster.

    def follow_node(self, key: str) -> None:
        """Note since when its node has been gone, or that it is there."""
        entry = self._memory[key]
        if entry.node:
            self._memory[key] = replace(entry, node_gone_since=self._gone_since(entry, entry.node))

    def grace_ends(self, key: str) -> float | None:
        """When the pod stops waiting for its node to come back. None if it does not wait for that."""
        since = self._memory[key].node_gone_since
        return (
            end if since is not None and (end := since + self._grace_seconds) > self._scheduler.now else None
        )

    def _gone_since(self, entry: Entry, node_name: str) -> float | None:
        if self._cluster.get(Node, node_name) is not None:
            return None
        noted = entry.node_gone_since if entry.node == node_name else None
        return self._scheduler.now if noted is None and self.nodes_are_known else noted

    # A volume that is elsewhere.

    def claim_elsewhere(self, pod: Pod, node_name: str) -> str | None:
        """What the pod mounts that cannot be used on that node, and so outweighs the tie."""
        node = self._cluster.get(Node, node_name)
        for volume in volumes_of(self._cluster, pod):
            if self._excludes(volume, node) if node else self._is_on_another_node(volume):
                return f"its volume {volume.name} is elsewhere"
        return None

    def _excludes(self, volume: PersistentVolume, node: Node) -> bool:
        if outside(volume, self._cluster.only(node.name)).any():
            return True
        required = volume.spec.node_affinity.required
        if required is None or volume.reaches(node):
            return False
        return _label_keys(required) <= node.labels.keys() or not self.labels_due(node)

    def labels_due(self, node: Node) -> float | None:
        """A node that has just registered may lack the labels of its zone and its CSI drivers, until this time."""
        made = node.metadata.creation_timestamp
        return end if made and (end := made.timestamp() + self._grace_seconds) > self._scheduler.now else None

    def _is_on_another_node(self, volume: PersistentVolume) -> bool:
        """The labels of a node that is gone are unknown, so only a volume that names its node can tell."""
        required = volume.spec.node_affinity.required
        if required is None or not (
            HOST in _label_keys(required) or any(term.match_fields for term in required.terms)
        ):
            return False
        return int(self._cluster.nodes.matching(required).sum()) == 1


def _label_keys(selector: NodeSelector) -> set[str]:
    return {each.key for term in selector.terms for each in term.match_expressions}
