"""`status.declaredFeatures`, from Kubernetes 1.35: what a node's kubelet is able to do."""

from collections.abc import Hashable, Iterable
from typing import Any

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Status
from moorage_plugins.support.common import newly

LACKING = Status.unresolvable("node(s) didn't match Pod's required features")
NOTHING: frozenset[str] = frozenset()  # Shared by nearly all pods, to save memory.


class NodeDeclaredFeatures(Plugin):
    """Keeps a pod that uses a new feature off nodes that do not declare it. Older servers drop such fields."""

    cached_by_node = True

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if needed := pod.derived(_needed):
            yield nodes.column(_declared).map(lambda declared: not needed.issubset(declared or ())), LACKING

    def likeness(self, pod: Pod) -> Hashable:
        return pod.derived(_needed)

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.CONTENT, newly(_has_all), node_local=True)


def _has_all(pod: Pod, node: Node) -> bool:
    return pod.derived(_needed).issubset(_declared(node))


def _needed(pod: Pod) -> frozenset[str]:
    needed = set()
    if pod.spec.host_network and not pod.spec.host_users:
        needed.add("UserNamespacesHostNetworkSupport")
    for container in pod.spec.init_containers + pod.spec.containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.add("RestartAllContainersOnContainerExits")
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                needed.add("VolumeBindMountOptions")
    return frozenset(needed) or NOTHING


def _declared(node: Node) -> tuple[str, ...]:
    return node.status.declared_features
