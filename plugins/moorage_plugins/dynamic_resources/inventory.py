"""Which devices there are, which are taken, and which suit a request.

Nothing is kept up to date for any one request, so a change of a slice costs the same however many claims wait.
What is costly to work out is kept: each selector's answers, the offers for recent wishes, and the outcomes of
searches.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from moorage import Index, Lru, Mask, Node, Nodes, Pod, Watch
from moorage_plugins.dynamic_resources.capacity import Requested, capacity_of, share_for
from moorage_plugins.dynamic_resources.claims import has_claims
from moorage_plugins.dynamic_resources.objects import (
    TAINT_RULES,
    Allocation,
    DeviceId,
    DeviceToleration,
    ResourceSlice,
    Result,
    TaintRule,
    thousandths,
)
from moorage_plugins.dynamic_resources.pools import (
    Device,
    Place,
    PlaceCount,
    ResourcePool,
    has_list_attribute,
    places_of,
    read_pool,
)
from moorage_plugins.dynamic_resources.search import Outcome
from moorage_plugins.dynamic_resources.selectors import YES, CelSelector
from moorage_plugins.dynamic_resources.table import Condition, DeviceTable, Numbers, Reachable
from moorage_plugins.dynamic_resources.verdicts import Verdicts
from moorage_plugins.support.device_classes import DeviceClass

KEPT_OFFERS = 32
KEPT_SEARCHES = 256
KEPT_SHAPES = 4096
_ANY_AMOUNT = 2**63 - 1
_COUNTING = "counting the devices that suit its claims"

PoolKey = tuple[str, str]  # Driver and name.


class Wish(NamedTuple):
    """Which devices will do for a request."""

    expressions: tuple[str, ...]
    tolerations: tuple[DeviceToleration, ...]
    admin: bool
    capacity: Requested = ()


class Offer(NamedTuple):
    """What one wish makes of each device of a `Reachable`."""

    selected: Mask  # No selector said no.
    free: Mask  # It can be allocated now.
    obstacles: dict[str, Mask]  # It is selected but cannot be used, by reason. Being taken is no obstacle.
    usable: Mask  # It could be allocated if nothing were.
    most_used: dict[
        str, Numbers
    ]  # By capacity, how much of each device may be in use for a share still to fit.


class DeviceInventory(Index):
    def __init__(self) -> None:
        self.taken: Counter[DeviceId] = Counter()  # By how many claims, whole.
        self.shares: Counter[DeviceId] = Counter()  # How many allocations have a share of it.
        self.usage: dict[DeviceId, Counter[str]] = {}  # What those consume of each capacity, in thousandths.
        # By profile, an order of a node's devices for a pod. Lower ranks are allocated first.
        self.rank_devices: dict[str, Callable[[Pod, Node, Sequence[Device]], Sequence[float]]] = {}
        self.has_list_attributes = False
        self._rule_selectors: Lru[CelSelector] = Lru(KEPT_OFFERS)
        self.solutions: Lru[Outcome] = Lru(KEPT_SHAPES)
        self._slices: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._shared_slices = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.unsettled = PlaceCount()  # Pools of which some slices are missing.
        self.searches: Lru[dict[int, int]] = Lru(KEPT_SEARCHES)
        self.verdicts = Verdicts(self.cluster)
        self._table = DeviceTable()
        self._offers: Lru[Offer] = Lru(KEPT_OFFERS)  # By wish, until a row of the table gets another device.
        self._pools: dict[PoolKey, ResourcePool] = {}
        self._outdated = dict.fromkeys(self._slices)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(DeviceClass, self._class_changed, needed_by=has_claims)
        yield Watch(ResourceSlice, self._slice_changed, needed_by=has_claims)
        for kind in TAINT_RULES:
            yield Watch(kind, self._rule_changed, needed_by=has_claims)

    @property
    def has_shared_devices(self) -> bool:
        """Whether any device can be used from more than one node."""
        return self._shared_slices > 0

    @property
    def unread_pools(self) -> int:
        """How many pools the next call of `reachable` has to read."""
        return len(self._outdated)

    def places_of_pool(self, key: PoolKey) -> set[Place]:
        return set().union(*map(places_of, self._slices.get(key, {}).values()))

    def find(self, key: DeviceId) -> Device | None:
        self._catch_up()
        return self._table.find(key)

    def reachable(self, nodes: Nodes) -> Reachable:
        self._catch_up()
        devices = Reachable(self._table, nodes)
        self.cluster.spend(devices.work + 10 * len(self._table.shared_places), _COUNTING)
        return devices

    def offer(self, wish: Wish, devices: Reachable, *, guess: bool = False) -> Offer:
        """With `guess`, no selector is evaluated: one that has not yet judged a device is taken to accept it."""
        if guess or not devices.is_whole_table:
            offer = self._offer_if_none_taken(wish, devices, guess)
        else:
            offer = self._offers.get(wish, lambda: self._offer_if_none_taken(wish, devices, guess))
        self.cluster.spend(5 + devices.work // 8, _COUNTING)
        if wish.admin:
            return offer
        free = offer.free & ~devices.taken
        for name, most in offer.most_used.items():
            self.cluster.spend(devices.work, _COUNTING)
            free &= devices.used(name) <= most
        return offer._replace(free=free)

    def _offer_if_none_taken(self, wish: Wish, devices: Reachable, guess: bool) -> Offer:
        passes = 3 + 2 * len(wish.expressions)
        self.cluster.spend(passes * devices.work + 5 * len(self._table.shared_places), _COUNTING)
        usable, obstacles = devices.present, dict[str, Mask]()
        for expression in wish.expressions:
            answers, errors = (
                self.verdicts.recall(expression, devices)
                if guess
                else self.verdicts.judge(expression, devices, usable)
            )
            for reason, number in errors.items():
                obstacles[reason] = usable & (answers == number) | obstacles.get(reason, False)
            usable = usable & (answers <= YES)
        most_used: dict[str, Numbers] = {}
        if wish.capacity or self._table.used:
            usable, most_used = self._by_capacity(wish, devices, usable)
        for reason, numbers in self._barring_conditions(wish).items():
            self.cluster.spend(10 + 2 * devices.work, _COUNTING)
            obstacles[reason] = usable & np.isin(devices.conditions, numbers)
            usable = usable & ~obstacles[reason]
        selected = np.any([usable, *obstacles.values()], axis=0) if obstacles else usable
        return Offer(selected, usable, obstacles, usable, most_used)

    def _by_capacity(self, wish: Wish, devices: Reachable, usable: Mask) -> tuple[Mask, dict[str, Numbers]]:
        """Those that are large enough. Devices with the same capacities share one answer."""
        (positions,), most_used = usable.nonzero(), dict[str, Numbers]()
        self.cluster.spend(20 + len(positions) // 10, _COUNTING)
        _, firsts, kinds = np.unique(devices.sizes[positions], return_index=True, return_inverse=True)
        suits = np.ones(len(firsts), np.bool_)
        for kind, position in enumerate(positions[firsts].tolist()):
            spec, share = (device := devices.device(position)).spec, None
            self.cluster.spend(5 + 4 * len(spec.capacity), _COUNTING)
            with suppress(ValueError):
                share = {} if device.flaw else share_for(spec, wish.capacity)
            suits[kind] = share is not None
            for name, amount in (share or {}).items():
                most_used.setdefault(name, np.full(len(firsts), _ANY_AMOUNT))[kind] = (
                    capacity_of(spec, name) - amount
                )
        usable = usable.copy()
        usable[positions] = suits[kinds]
        for name, by_kind in most_used.items():
            most_used[name] = np.full(len(usable), _ANY_AMOUNT)
            most_used[name][positions] = by_kind[kinds]
        return usable, most_used

    def _barring_conditions(self, wish: Wish) -> dict[str, list[int]]:
        """By reason, the numbers of the conditions that keep a device from this wish."""
        conditions = self._table.conditions.values
        self.cluster.spend(len(conditions) * (1 + len(wish.tolerations)), _COUNTING)
        barring: dict[str, list[int]] = {}
        for number, condition in enumerate(conditions):
            if reason := _obstacle(condition, wish.tolerations):
                barring.setdefault(reason, []).append(number)
        return barring

    def take(self, allocation: Allocation) -> None:
        for result in allocation.taken:
            self._count(result, 1)

    def give_back(self, allocation: Allocation) -> None:
        for result in allocation.taken:
            self._count(result, -1)

    def is_in_use(self, key: DeviceId) -> bool:
        return key in self.taken or key in self.shares

    def is_overdrawn(self, result: Result) -> bool:
        """Whether more has been given out of its device, or of that one's counters, than there is."""
        key, device = result.id, self._table.find(result.id)
        if self.taken[key] + (key in self.shares) > 1:
            return True
        if device is None:
            return False
        used = (
            self.usage.get(key, Counter())
            if device.spec.allow_multiple_allocations and not device.flaw
            else {}
        )
        return any(each.used > each.total for each, _ in device.counters) or any(
            used.get(name, 0) > capacity_of(device.spec, name) for name in device.spec.capacity if used
        )

    def _count(self, result: Result, sign: int) -> None:
        key, holders = result.id, self.shares if result.share_id else self.taken
        was_in_use = self.is_in_use(key)
        holders[key] += sign
        if result.share_id:
            usage = self.usage.setdefault(key, Counter())
            for name, quantity in result.consumed_capacity.items():
                with suppress(ValueError):  # The API server takes a negative amount, which must free nothing.
                    usage[name] += sign * thousandths(quantity)
        if not holders[key]:
            del holders[key]
            if result.share_id:
                del self.usage[key]
        if (device := self._table.find(key)) is None:
            return
        concerned = {device}
        for counter, amount in device.counters if was_in_use != self.is_in_use(key) else ():
            counter.used += sign * amount
            concerned.update(counter.devices)
        for each in concerned:
            self._show(each)

    def _show(self, device: Device) -> None:
        key = device.id
        if key in self.shares:
            taken = key in self.taken or not device.spec.allow_multiple_allocations
        else:
            taken = key in self.taken or any(
                each.used + amount > each.total for each, amount in device.counters
            )
        self._table.set_state(device, taken, self.usage.get(key, {}))

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old is not None:
            self._shared_slices -= not old.spec.node_name
            del self._slices[old.pool_key][old.name]
            if not self._slices[old.pool_key]:
                del self._slices[old.pool_key]
            self._outdate(old.pool_key)
        if new is not None:
            self._shared_slices += not new.spec.node_name
            self._slices.setdefault(new.pool_key, {})[new.name] = new
            self._outdate(new.pool_key)

    def _outdate(self, key: PoolKey) -> None:
        if key in self._slices or key in self._pools:
            self._outdated[key] = None
        else:
            self._outdated.pop(key, None)  # It came and went without being read.

    def _rule_changed(self, old: TaintRule | None, new: TaintRule | None) -> None:
        if not (old and new and old.spec == new.spec):
            for rule in filter(None, (old, new)):
                self._outdated.update(dict.fromkeys(filter(rule.covers, self._pools)))

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        for rule in (rule for kind in TAINT_RULES for rule in self.cluster.all(kind).values()):
            if rule.spec.device_selector and rule.spec.device_selector.device_class_name:
                self._rule_changed(None, rule)

    def _selects(self, rule: TaintRule, device: Device) -> bool:
        if not (rule.selects(device.id) and (selector := rule.spec.device_selector)):
            return False
        selectors = selector.selectors
        if selector.device_class_name:
            if (device_class := self.cluster.get(DeviceClass, selector.device_class_name)) is None:
                return False
            selectors += device_class.spec.selectors
        texts = (each.cel.expression for each in selectors)
        return all(
            self._rule_selectors.get(text, partial(CelSelector, text)).judge(device)[0] == YES
            for text in texts
        )

    def _catch_up(self) -> None:
        """Pools are read when they are needed, so that one of many slices is not read again for each."""
        if not self._outdated:
            return
        if self._table.is_bloated:
            self._start_afresh()
        self._offers.clear()
        rules: list[TaintRule] = [rule for kind in TAINT_RULES for rule in self.cluster.all(kind).values()]
        for key in list(self._outdated):
            work = 15 + len(rules) + 2 * self._forget_pool(key)
            if key in self._slices:
                covering = [rule for rule in rules if rule.covers(key)]
                work += (8 + len(covering)) * self._read_pool(key, covering)
            del self._outdated[key]
            self.cluster.spend(work, "reading the cluster's devices", cached=True)

    def _forget_pool(self, key: PoolKey) -> int:
        """Returns the number of its devices, as does the next."""
        pool = self._pools.pop(key, ResourcePool())
        for device in pool.devices.values():
            self._table.remove(device)
        for place in pool.unsettled:
            self.unsettled.add(place, -1)
        return len(pool.devices)

    def _read_pool(self, key: PoolKey, rules: list[TaintRule]) -> int:
        pool = self._pools[key] = read_pool(self._slices[key].values())
        for device in pool.devices.values():
            taints = (
                *device.spec.taints,
                *(rule.spec.taint for rule in rules if self._selects(rule, device)),
            )
            self._table.add(device, (taints, device.flaw))
            self.has_list_attributes = self.has_list_attributes or has_list_attribute(device)
            for counter, amount in device.counters if self.is_in_use(device.id) else ():
                counter.used += amount
        for device in pool.devices.values():
            self._show(device)
        for place in pool.unsettled:
            self.unsettled.add(place, 1)
        return len(pool.devices)


def _obstacle(condition: Condition, tolerations: tuple[DeviceToleration, ...]) -> str:
    taints, flaw = condition
    for taint in taints:
        if taint.effect in ("NoSchedule", "NoExecute") and not any(
            each.tolerates(taint) for each in tolerations
        ):
            return f"devices have untolerated taint {{{taint.key}: {taint.value}}}"
    return flaw
