"""Devices as their pools publish them, and counting by where they can be used."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from moorage import Node, Nodes, NodeSelector, Tally
from moorage_plugins.dynamic_resources.objects import DeviceId, DeviceSpec, Reach, ResourceSlice

Place = str | NodeSelector | None  # One node's name, some nodes, or all.


def reaches(place: NodeSelector | None, node: Node) -> bool:
    return place is None or place.matches(node.name, node.labels)


class PlaceCount:
    """A count for each place, which adds up to a count for each node."""

    def __init__(self) -> None:
        self._local = Tally()
        self.shared: dict[NodeSelector | None, int] = {}

    def __bool__(self) -> bool:
        return bool(self._local or self.shared)

    def add(self, place: Place, amount: int) -> None:
        if isinstance(place, str):
            self._local.add(place, amount)
        elif count := self.shared.pop(place, 0) + amount:
            self.shared[place] = count

    def on(self, nodes: Nodes) -> NDArray[np.int64]:
        counts = nodes.counts(self._local)
        for place, count in self.shared.items():
            counts = counts + (count if place is None else count * nodes.matching(place))
        return counts

    def at(self, node: Node) -> int:
        return self._local[node.name] + sum(n for place, n in self.shared.items() if reaches(place, node))


@dataclass(slots=True, eq=False)
class Device:
    id: DeviceId
    place: Place
    spec: DeviceSpec
    flaw: str  # Why nobody can have it, if so.

    def attribute(self, qualified: str) -> Hashable:
        """Its type and value, or None. The driver's own domain may be left out in the slice."""
        found = self.spec.attributes
        entry = found.get(qualified) or found.get(qualified.removeprefix(f"{self.id[0]}/"))
        return repr(entry) if entry else None


@dataclass(slots=True)
class ResourcePool:
    devices: dict[DeviceId, Device] = field(default_factory=dict)
    unsettled: set[Place] = field(default_factory=set)  # Its places, while some of its slices are missing.


def read_pool(slices: Collection[ResourceSlice]) -> ResourcePool:
    """Only the newest generation counts."""
    newest = max((each.spec.pool.generation for each in slices), default=0)
    specs = [
        each.spec for each in sorted(slices, key=lambda s: s.name) if each.spec.pool.generation == newest
    ]
    names = [device.name for spec in specs for device in spec.devices]
    invalid = len(set(names)) < len(names)
    pool = ResourcePool()
    for spec in specs:
        for device in spec.devices:
            key = (spec.driver, spec.pool.name, device.name)
            place = _place(device if spec.per_device_node_selection else spec)
            flaw = device.lacking and f"devices need {device.lacking}, which Moorage does not support"
            if invalid:
                flaw = "devices are in a pool that has one name twice"
            pool.devices[key] = Device(key, place, device, flaw)
    if specs and (invalid or len(specs) != specs[0].pool.resource_slice_count):
        pool.unsettled = {_place(spec) for spec in specs}
    return pool


def places_of(each: ResourceSlice) -> set[Place]:
    spec = each.spec
    return set(map(_place, spec.devices)) if spec.per_device_node_selection else {_place(spec)}


def _place(reach: Reach) -> Place:
    everywhere = reach.all_nodes or getattr(reach, "per_device_node_selection", False)
    return reach.node_name or reach.node_selector or (None if everywhere else "")
