"""Puts one node's devices and a pod's requests into the numbers that the search sees."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from moorage import Node
from moorage_plugins.dynamic_resources.capacity import capacity_of, share_for
from moorage_plugins.dynamic_resources.demand import Option
from moorage_plugins.dynamic_resources.inventory import DeviceInventory, Offer, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES
from moorage_plugins.dynamic_resources.pools import Device
from moorage_plugins.dynamic_resources.search import MAX_DEPTH, Candidate, Pairs, Shape, Way
from moorage_plugins.dynamic_resources.table import Numbers, Reachable

Ranking = Callable[[Sequence[Device]], Sequence[float]]


class ShapeMaker:
    def __init__(
        self,
        inventory: DeviceInventory,
        devices: Reachable,
        node: Node,
        reached: Numbers,
        rank: Ranking | None,
    ) -> None:
        self._inventory, self._devices, self._node, self._reached = inventory, devices, node, reached
        if rank or devices.table.conditional:  # A device that must first be prepared comes last.
            there = [devices.device(position) for position in reached.tolist()]
            unready = [bool(each.spec.binding_conditions) for each in there]
            self._reached = reached[np.lexsort((rank(there) if rank else unready, unready))]
        self.numbers: dict[int, int] = {}  # Of the devices, by position.
        self._values: dict[Hashable, int] = {}
        self._budgets: dict[Hashable, tuple[int, int]] = {}  # Each one's number, and what is left of it.

    def shape(self, requests: Sequence[Sequence[Option]], offers: Mapping[Wish, Offer]) -> Shape:
        most = min(MAX_DEVICES * len(requests), MAX_DEPTH + MAX_DEVICES)
        ways = tuple(
            tuple(self._way(each, offers[each.wish], most) for each in options) for options in requests
        )
        return Shape(ways, tuple(left for _, left in self._budgets.values()))

    def _way(self, option: Option, offer: Offer, most: int) -> Way:
        reached, amount = self._reached, option.amount
        if amount is None:
            amount = 0 if self._inventory.unsettled.at(self._node) else int(offer.selected[reached].sum())
        free = reached[offer.free[reached]].tolist()
        if option.constraints or self._devices.table.divisible:
            candidates = tuple(filter(None, (self._candidate(option, position) for position in free)))
        else:  # Other requests can take only so many, so the rest are never reached.
            candidates = tuple(
                Candidate(self.numbers.setdefault(each, len(self.numbers))) for each in free[:most]
            )
        return Way(option.claim, amount, option.wish.admin, candidates)

    def _candidate(self, option: Option, position: int) -> Candidate | None:
        device, values = self._devices.device(position), [list[tuple[int, int]](), []]
        for key, name, is_distinct in option.constraints:
            if (value := device.attribute(name)) is None:
                return None
            values[is_distinct].append((key, self._values.setdefault(value, len(self._values))))
        number = self.numbers.setdefault(position, len(self.numbers))
        draws = ((), ()) if option.wish.admin else (self._share(option, device), self._counters(device))
        return Candidate(
            number, tuple(values[0]), tuple(values[1]), device.spec.allow_multiple_allocations, *draws
        )

    def _share(self, option: Option, device: Device) -> Pairs:
        used = dict(self._inventory.usage.get(device.id, ()))
        return tuple(
            (self._budget((device, name), capacity_of(device.spec, name) - used.get(name, 0)), amount)
            for name, amount in (share_for(device.spec, option.wish.capacity) or {}).items()
        )

    def _counters(self, device: Device) -> Pairs:
        counters = () if self._inventory.is_in_use(device.id) else device.counters
        return tuple((self._budget(each, each.total - each.used), amount) for each, amount in counters)

    def _budget(self, key: Hashable, left: int) -> int:
        return self._budgets.setdefault(key, (len(self._budgets), left))[0]
