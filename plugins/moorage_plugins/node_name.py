"""`spec.nodeName`."""

from collections.abc import Iterable
from typing import Any

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Status
from moorage_plugins.support.common import newly


class NodeName(Plugin):
    """Keeps a pod that names a node to that node."""

    cached_by_node = True

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if pod.node_name:
            yield (
                ~nodes.named([pod.node_name]),
                Status.unresolvable("node(s) didn't match the requested node name"),
            )

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD, newly(lambda pod, node: node.name == pod.node_name))
