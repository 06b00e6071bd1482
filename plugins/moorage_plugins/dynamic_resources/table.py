"""All devices as columns, so that a request is counted on every node in a few array operations."""

from collections.abc import Hashable, Iterator, Mapping
from random import Random
from typing import Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage import Mask, Node, Nodes, NodeSelector
from moorage_plugins.dynamic_resources.objects import DeviceId, DeviceTaint
from moorage_plugins.dynamic_resources.pools import Device, Place, reaches

K = TypeVar("K", bound=Hashable)
Numbers = NDArray[np.int64]
Condition = tuple[tuple[DeviceTaint, ...], str]  # A device's taints, and its flaw.

_ABSENT, _FREE, _TAKEN = range(3)
_FEW_NODES = 8


class Numbering(Generic[K]):
    def __init__(self) -> None:
        self.values: list[K] = []
        self.numbers: dict[K, int] = {}

    def of(self, value: K) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self.values)
            self.values.append(value)
        return self.numbers[value]


class DeviceTable:
    """A row for each device. Its traits are all that a selector can see of it, so equal traits share a verdict."""

    def __init__(self) -> None:
        self.places: Numbering[Place] = Numbering()
        self.conditions: Numbering[Condition] = Numbering()
        self.traits: Numbering[bytes] = Numbering()
        self.sizes: Numbering[bytes] = Numbering()  # Of a driver's capacities, with their policies.
        self.devices: list[Device] = []  # By row. A spare row keeps the device that it last had.
        self.row_of: dict[DeviceId, int] = {}
        self.rows_at: dict[Place, dict[DeviceId, int]] = {}
        self.shared_places: dict[NodeSelector | None, None] = {}  # Those in use that are not one node.
        self.columns: Numbers = np.zeros((7, 64), np.int64)  # As `Reachable` names them.
        self.used: dict[str, Numbers] = {}  # By capacity, what shares have consumed of each device.
        self.divisible = 0  # How many of its devices can be shared, or draw from counters.
        self.conditional = 0  # How many have binding conditions.
        self._spare_rows: list[int] = []
        self._random = Random(0)

    @property
    def is_bloated(self) -> bool:
        """Whether most of the numbered values belong to devices that have gone."""
        numbered = max(len(each.values) for each in (self.places, self.conditions, self.traits))
        return numbered > 2 * len(self.row_of) + 1024

    def add(self, device: Device, condition: Condition) -> None:
        row = self._spare_rows.pop() if self._spare_rows else len(self.devices)
        self.devices[row : row + 1] = [device]
        if row == self.columns.shape[1]:
            self.columns = np.concatenate([self.columns, np.zeros_like(self.columns)], axis=1)
            self.used = {name: np.pad(each, (0, len(each))) for name, each in self.used.items()}
        spec = device.spec
        self.divisible += spec.allow_multiple_allocations or bool(device.counters)
        self.conditional += bool(spec.binding_conditions)
        for name in spec.capacity if spec.allow_multiple_allocations else ():
            if name not in self.used:
                self.used[name] = np.zeros(self.columns.shape[1], np.int64)
        self.row_of[device.id] = self.rows_at.setdefault(device.place, {})[device.id] = row
        if not isinstance(device.place, str):
            self.shared_places[device.place] = None
        self.columns[:, row] = (
            _FREE,
            self.places.of(device.place),
            self.traits.of(
                msgspec.json.encode(
                    (device.id[0], spec.attributes, spec.capacity, spec.allow_multiple_allocations)
                )
            ),
            self.conditions.of(condition),
            self._random.getrandbits(63),
            0,
            self.sizes.of(
                msgspec.json.encode(
                    (device.id[0], spec.capacity, spec.allow_multiple_allocations, device.flaw)
                )
            ),
        )

    def remove(self, device: Device) -> None:
        row = self.row_of.pop(device.id)
        self.columns[0, row] = _ABSENT
        self.divisible -= device.spec.allow_multiple_allocations or bool(device.counters)
        self.conditional -= bool(device.spec.binding_conditions)
        self._spare_rows.append(row)
        del self.rows_at[device.place][device.id]
        if not self.rows_at[device.place]:
            del self.rows_at[device.place]
            if not isinstance(device.place, str):
                del self.shared_places[device.place]

    def find(self, key: DeviceId) -> Device | None:
        return self.devices[self.row_of[key]] if key in self.row_of else None

    def set_state(self, device: Device, taken: bool, consumed: Mapping[str, int]) -> None:
        row = self.row_of[device.id]
        self.columns[0, row] = _TAKEN if taken else _FREE
        if device.spec.allow_multiple_allocations:
            for name in device.spec.capacity:
                self.used[name][row] = min(consumed.get(name, 0), 2**63 - 1)
        if consumed or device.counters or self.columns[5, row]:
            self.columns[5, row] = hash((row, *consumed.items(), *(each.used for each, _ in device.counters)))

    def rows_for(self, node: Node) -> Iterator[int]:
        """The node's own devices come first."""
        yield from self.rows_at.get(node.name, {}).values()
        for place in self.shared_places:
            if reaches(place, node):
                yield from self.rows_at[place].values()


class Reachable:
    """At least the devices that these nodes can reach, as arrays. Use it within one hook."""

    def __init__(self, table: DeviceTable, nodes: Nodes) -> None:
        self.table, self.nodes = table, nodes
        self._position_of: dict[int, int] | None = None
        self._rows: range | list[int] = range(len(table.devices))
        if len(nodes) <= _FEW_NODES:
            self._rows = list(dict.fromkeys(row for node in nodes for row in table.rows_for(node)))
            self._position_of = {row: position for position, row in enumerate(self._rows)}
            columns = table.columns[:, self._rows]
        else:
            columns = table.columns[:, : len(table.devices)]
        state, self._places, self.traits, self.conditions, self._serials, self._loads, self.sizes = columns
        self.present: Mask = state != _ABSENT
        self.taken: Mask = state == _TAKEN
        self.work = 5 + len(self._rows) // 200  # Of one pass over the arrays.

    @property
    def is_whole_table(self) -> bool:
        return self._position_of is None

    def used(self, capacity: str) -> Numbers:
        used = self.table.used[capacity]
        return used[: len(self._rows)] if self.is_whole_table else used[self._rows]

    def device(self, position: int) -> Device:
        return self.table.devices[self._rows[position]]

    def positions_for(self, node: Node) -> list[int]:
        rows = self.table.rows_for(node)
        return list(rows if self._position_of is None else map(self._position_of.__getitem__, rows))

    def count(self, which: Mask) -> Numbers:
        """For each node, how many of these devices it reaches."""
        return self._by_node(np.bincount(self._places[which], minlength=len(self.table.places.values) + 1))

    def owners(self) -> Numbers:
        """For each device, the position of the node to which it belongs, or -1."""
        by_place = np.full(len(self.table.places.values) + 1, -1)
        by_place[self._own_places()] = np.arange(len(self.nodes))
        owners: Numbers = by_place[self._places]
        return owners

    def fingerprints(self, which: Mask) -> Numbers:
        """For each node, a sum of random numbers that stands for these devices, and for what is taken of them."""
        by_place = np.zeros(len(self.table.places.values) + 1, np.int64)
        np.add.at(
            by_place,
            self._places[which],
            ((self._serials >> self.taken) + self._loads * (self._serials | 1))[which],
        )
        return self._by_node(by_place)

    def _by_node(self, by_place: Numbers) -> Numbers:
        """The last entry of `by_place` is zero, and serves the nodes that have no devices of their own."""
        places, nodes = self.table.places, self.nodes
        sums = by_place[self._own_places()]
        for place in self.table.shared_places:
            if amount := by_place[places.numbers[place]]:
                sums += amount if place is None else amount * nodes.matching(place)
        return sums

    def _own_places(self) -> Numbers:
        """The number of each node's place, or -1."""
        places, nodes = self.table.places, self.nodes

        def numbers(some: Nodes) -> Numbers:
            return np.array([places.numbers.get(node.name, -1) for node in some], np.int64)

        return nodes.cached((places, len(places.values)), numbers) if self.is_whole_table else numbers(nodes)
