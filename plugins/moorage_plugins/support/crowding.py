"""What the findings share that are about too many members in one place."""

from collections import Counter
from collections.abc import Iterable, Sequence

from moorage import Cluster, Node, Pod
from moorage_plugins.support.common import HOST
from moorage_plugins.support.wording import listed

CROWDING = "crowding"  # Their common cause.


def by_domain(cluster: Cluster, pods: Iterable[Pod], key: str) -> dict[str, list[Pod]]:
    """The fullest domain first. Pods whose nodes lack the label, or are gone, are left out."""
    nodes, found = cluster.all(Node), dict[str, list[Pod]]()
    for pod in pods:
        if (node := nodes.get(pod.node_name)) and (
            value := node.labels.get(key, node.name if key == HOST else None)
        ):
            found.setdefault(value, []).append(pod)
    return dict(sorted(found.items(), key=lambda each: -len(each[1])))


def worth_moving(domains: Iterable[Sequence[Pod]]) -> list[Pod]:
    """Within each domain, first those that share a node with the most others, and of those the last by name."""
    ordered = []
    for pods in domains:
        on_node = Counter(each.node_name for each in pods)
        ordered += sorted(pods, key=lambda each: (on_node[each.node_name], each.name), reverse=True)
    return ordered


def noun_of(key: str) -> str:
    return "node" if key == HOST else key.rpartition("/")[2]


def counts_text(counts: Iterable[tuple[object, float]]) -> str:
    return listed([f"{count:.0f} in {domain}" for domain, count in counts], ", ")
