"""The cluster as a simulation leaves it: how full each node is, and how each group is spread."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from moorage.cluster.cluster import Cluster
from moorage.cluster.groups import Group, Groups
from moorage.cluster.tree import zone_of
from moorage.model.node import Node
from moorage.model.pod import Pod

NO_ZONE = "no zone"


@dataclass
class NodeFill:
    name: str
    allocatable: dict[str, int]
    requested: dict[str, int]
    new_pods: int = 0
    cordoned: bool = False
    lost: bool = False

    def share(self, resource: str) -> float:
        return (
            self.requested.get(resource, 0) / self.allocatable[resource]
            if self.allocatable.get(resource)
            else 0
        )

    @property
    def fullest(self) -> float:
        return max(map(self.share, self.allocatable), default=0)


@dataclass
class GroupSpread:
    group: Group
    by_zone: Counter[str] = field(default_factory=Counter)
    by_node: Counter[str] = field(default_factory=Counter)
    new: int = 0
    pending: int = 0


@dataclass
class Overview:
    zones: dict[str, list[NodeFill]]
    spreads: list[GroupSpread]  # Those that the simulation touched come first.


def overview_of(cluster: Cluster, simulated: list[Pod], lost: list[Node]) -> Overview:
    nodes = cluster.all(Node)
    new = Counter(pod.node_name for pod in simulated)
    zones: dict[str, list[NodeFill]] = defaultdict(list)
    zone_names = {node.name: zone_of(node)[1] or NO_ZONE for node in (*nodes.values(), *lost)}
    for node in nodes.values():
        requested = {name: cluster.requested_on(node.name, name) for name in node.allocatable}
        fill = NodeFill(node.name, node.allocatable, requested, new[node.name], node.spec.unschedulable)
        zones[zone_names[node.name]].append(fill)
    for node in lost:
        zones[zone_names[node.name]].append(NodeFill(node.name, {}, {}, lost=True))
    return Overview(dict(sorted(zones.items())), _spreads(cluster, simulated, zone_names))


def _spreads(cluster: Cluster, simulated: list[Pod], zone_names: dict[str, str]) -> list[GroupSpread]:
    groups = cluster.index(Groups)
    spreads: dict[Group, GroupSpread] = {}

    def spread_of(pod: Pod) -> GroupSpread:
        group = groups.of(pod)
        if group.kind in ("Pod", "Node"):
            group = Group(group.namespace, "", "pods of no workload")
        if group not in spreads:
            spreads[group] = GroupSpread(group)
        return spreads[group]

    for pod in cluster.pods.values():
        if not pod.terminating:
            spread = spread_of(pod)
            spread.by_zone[zone_names.get(pod.node_name, NO_ZONE)] += 1
            spread.by_node[pod.node_name] += 1
    for pod in simulated:
        spread = spread_of(pod)
        spread.new += bool(pod.node_name)
        spread.pending += not pod.node_name
    return sorted(
        spreads.values(), key=lambda each: (-each.pending, -each.new, -each.by_zone.total(), each.group)
    )
