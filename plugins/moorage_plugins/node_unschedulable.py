"""`kubectl cordon`."""

from collections.abc import Hashable, Iterable
from typing import Any

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Status, Taint
from moorage_plugins.support.common import newly

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
CORDONED = Status.unresolvable("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate that."""

    cached_by_node = True

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if not self._tolerated_by(pod):
            yield nodes.cached(CORDON, lambda every: every.column(_cordoned).isin([True])), CORDONED

    def likeness(self, pod: Pod) -> Hashable:
        return self._tolerated_by(pod)

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.TAINTS, newly(self._accepts), node_local=True)

    def _accepts(self, pod: Pod, node: Node) -> bool:
        return not _cordoned(node) or self._tolerated_by(pod)

    def _tolerated_by(self, pod: Pod) -> bool:
        if len(pod.spec.tolerations) > 8:
            self.cluster.spend(len(pod.spec.tolerations) // 6, "its tolerations")
        return pod.tolerates(CORDON)


def _cordoned(node: Node) -> bool:
    return node.spec.unschedulable
