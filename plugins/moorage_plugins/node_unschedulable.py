"""`kubectl cordon`."""

from collections.abc import Hashable, Iterable
from typing import Any

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Status, Taint
from moorage_plugins.support.common import newly

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
CORDONED = Status.unresolvable("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate that."""

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if not pod.tolerates(CORDON):
            yield nodes.cached(CORDON, lambda every: every.column(_cordoned).isin([True])), CORDONED

    def likeness(self, pod: Pod) -> Hashable:
        return ()

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.TAINTS, newly(lambda pod, node: not _cordoned(node)))


def _cordoned(node: Node) -> bool:
    return node.spec.unschedulable
