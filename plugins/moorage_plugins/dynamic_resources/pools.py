"""Devices as their pools publish them, and counting by where they can be used."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import Node, Nodes, NodeSelector, Tally
from moorage_plugins.dynamic_resources.capacity import share_for
from moorage_plugins.dynamic_resources.objects import (
    DeviceId,
    DeviceSpec,
    Reach,
    ResourceSlice,
    SliceSpec,
    thousandths,
)

UPDATING = "a resource pool is being updated"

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
    counters: tuple[tuple["SharedCounter", int], ...] = ()  # What it draws from each while it is allocated.

    def attribute(self, qualified: str) -> Hashable:
        """Its type and value, or None if it has none or a list. The slice may leave out the driver's domain."""
        found = self.spec.attributes
        entry = found.get(qualified) or found.get(qualified.removeprefix(f"{self.id[0]}/"))
        return repr(entry) if entry and not _is_list(entry) else None


@dataclass(slots=True, eq=False)
class SharedCounter:
    """Something that the partitions of one device share, such as its memory."""

    total: int
    used: int = 0
    devices: list[Device] = field(default_factory=list)


def _is_list(entry: dict[str, Any]) -> bool:
    return isinstance(next(iter(entry.values()), None), list)


def has_list_attribute(device: Device) -> bool:
    return any(map(_is_list, device.spec.attributes.values()))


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
    flaw = "devices are in a pool that has one name twice" if len(set(names)) < len(names) else ""
    if specs and len(specs) != specs[0].pool.resource_slice_count:
        flaw = UPDATING
    pool = ResourcePool(unsettled={_place(spec) for spec in specs} if flaw else set())
    own_sets = [_counter_sets(spec) for spec in specs]
    all_sets = {name: counters for sets in own_sets for name, counters in sets.items()}
    for spec, sets in zip(specs, own_sets, strict=True):
        sets = all_sets | sets  # In 1.34 a set is in its devices' slice, and later in any slice of the pool.
        for each in spec.devices:
            lacking = "skipNodeOperations" if spec.skip_node_operations else each.lacking
            own_flaw = lacking and f"devices need {lacking}, which Moorage does not support"
            key, place = (
                (spec.driver, spec.pool.name, each.name),
                _place(each if spec.per_device_node_selection else spec),
            )
            pool.devices[key] = device = Device(key, place, each, flaw or own_flaw)
            if each.consumes_counters or each.capacity:
                _read_amounts(device, sets)
    return pool


def _counter_sets(spec: SliceSpec) -> dict[str, dict[str, SharedCounter]]:
    """One that cannot be read is left out, which closes the devices that draw from it."""
    sets = {}
    for each in spec.shared_counters:
        with suppress(ValueError):
            sets[each.name] = {
                name: SharedCounter(thousandths(one.value)) for name, one in each.counters.items()
            }
    return sets


def _read_amounts(device: Device, sets: dict[str, dict[str, SharedCounter]]) -> None:
    try:
        if device.spec.allow_multiple_allocations:
            share_for(device.spec, tuple((name, 0) for name in device.spec.capacity))
            share_for(device.spec, ())
        device.counters = tuple(
            (sets[use.counter_set][name], thousandths(each.value))
            for use in device.spec.consumes_counters
            for name, each in use.counters.items()
        )
    except KeyError:
        device.flaw = device.flaw or "devices consume a counter that their pool does not have"
    except ValueError:
        device.flaw = device.flaw or "devices have an amount that is negative or cannot be read"
    for counter, _ in device.counters:
        counter.devices.append(device)


def places_of(each: ResourceSlice) -> set[Place]:
    spec = each.spec
    return set(map(_place, spec.devices)) if spec.per_device_node_selection else {_place(spec)}


def _place(reach: Reach) -> Place:
    everywhere = reach.all_nodes or getattr(reach, "per_device_node_selection", False)
    return reach.node_name or reach.node_selector or (None if everywhere else "")
