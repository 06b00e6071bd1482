"""Nodes and their taints."""

from typing import ClassVar

from moorage.model.meta import Fields, Kind, Object, cached
from moorage.model.quantity import MAX_ALLOCATABLE, Quantity, amounts, parse_all


class Taint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Fields, gc=False):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Fields):
    allocatable: dict[str, Quantity] = {}
    declared_features: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


class Node(Object):
    kind: ClassVar[Kind] = Kind("v1", "Node", "nodes", namespaced=False)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @cached
    def labels(self) -> dict[str, str]:
        return self.metadata.labels  # Per-node hooks read it hundreds of times for each pod.

    @cached
    def allocatable(self) -> dict[str, int]:
        """What pods may use in all: CPU in millicores, the rest in whole units."""
        return amounts(parse_all(self.status.allocatable), MAX_ALLOCATABLE)
