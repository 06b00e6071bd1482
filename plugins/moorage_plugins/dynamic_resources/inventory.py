"""Which devices there are, and how many that suit a request are free on each node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from moorage import Index, Node, Tally, Watch
from moorage_plugins.dynamic_resources.claims import has_claims
from moorage_plugins.dynamic_resources.objects import (
    TAINT_RULES,
    DeviceClass,
    DeviceId,
    DeviceToleration,
    ResourceSlice,
    TaintRule,
)
from moorage_plugins.dynamic_resources.pools import (
    Device,
    DeviceCount,
    Place,
    ResourcePool,
    reaches,
    read_pool,
)
from moorage_plugins.dynamic_resources.selectors import verdict

KEPT = 512  # How many distinct wishes, and distinct searches, are followed at a time.


class Wish(NamedTuple):
    """Which devices will do for a request."""

    expressions: tuple[str, ...]
    tolerations: tuple[DeviceToleration, ...]
    admin: bool


class Offer:
    """The devices that one wish selects."""

    def __init__(self, wish: Wish, taken: Counter[DeviceId], rules: list[TaintRule]) -> None:
        self.selected, self.free = DeviceCount(), DeviceCount()
        self.obstacles: defaultdict[str, DeviceCount] = defaultdict(DeviceCount)
        self._wish, self._taken, self._rules = wish, taken, rules
        self._usable: defaultdict[Place, dict[DeviceId, Device]] = defaultdict(dict)

    def count(self, pool: ResourcePool, sign: int) -> None:
        """Take the pool's devices in, or with -1 out."""
        for device in pool.devices.values():
            obstacle = self._obstacle(device)
            if obstacle is None:
                continue
            self.selected.add(device.place, sign)
            if obstacle:
                self.obstacles[obstacle].add(device.place, sign)
                continue
            if self._is_free(device):
                self.free.add(device.place, sign)
            if sign > 0:
                self._usable[device.place][device.id] = device
            else:
                del self._usable[device.place][device.id]
                if not self._usable[device.place]:
                    del self._usable[device.place]

    def changed_hands(self, device: Device, freed: int) -> None:
        if not self._wish.admin and device.id in self._usable.get(device.place, ()):
            self.free.add(device.place, freed)

    def free_at(self, node: Node) -> list[Device]:
        places = [node.name, *(place for place in self.free.shared if reaches(place, node))]
        return [
            each for place in places for each in self._usable.get(place, {}).values() if self._is_free(each)
        ]

    def _is_free(self, device: Device) -> bool:
        return self._wish.admin or device.id not in self._taken

    def _obstacle(self, device: Device) -> str | None:
        """None if the device is not selected, and "" if nothing but another claim can keep it from us."""
        for expression in self._wish.expressions:
            if (answer := verdict(expression, device.traits)) is not True:
                return answer or None
        taints = [*device.spec.taints, *(rule.spec.taint for rule in self._rules if rule.selects(device.id))]
        for taint in taints:
            binding = taint.effect in ("NoSchedule", "NoExecute")
            if binding and not any(each.tolerates(taint) for each in self._wish.tolerations):
                return f"devices have untolerated taint {{{taint.key}: {taint.value}}}"
        return device.flaw


class DeviceInventory(Index):
    def __init__(self) -> None:
        self.taken: Counter[DeviceId] = Counter()  # By how many claims.
        self.unsettled = DeviceCount()
        self.changes = Tally()  # Grows whenever anything about a node's own devices changes.
        self.searches: dict[Hashable, tuple[Tally, Tally]] = {}  # The `changes` last seen, and the outcome.
        self._slices: dict[tuple[str, str], dict[str, ResourceSlice]] = {}
        self._shared_slices = 0
        self._pools: dict[tuple[str, str], ResourcePool] = {}
        self._outdated: dict[tuple[str, str], None] = {}
        self._offers: dict[Wish, Offer] = {}

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(DeviceClass, needed_by=has_claims)
        yield Watch(ResourceSlice, self._slice_changed, needed_by=has_claims)
        for kind in TAINT_RULES:
            yield Watch(kind, self._rule_changed, needed_by=has_claims)

    def offer(self, wish: Wish) -> Offer:
        self._catch_up()
        offer = self._offers.pop(wish, None)
        if offer is None:
            rules: list[TaintRule] = [
                rule for kind in TAINT_RULES for rule in self.cluster.all(kind).values()
            ]
            offer = Offer(wish, self.taken, rules)
            for pool in self._pools.values():
                offer.count(pool, 1)
        self._offers[wish] = offer  # The one unused for longest stands first.
        if len(self._offers) > KEPT:
            del self._offers[next(iter(self._offers))]
        return offer

    @property
    def has_shared_devices(self) -> bool:
        """Whether any device can be used from more than one node."""
        return self._shared_slices > 0

    def take(self, devices: Iterable[DeviceId]) -> None:
        for key in devices:
            self.taken[key] += 1
            if self.taken[key] == 1:
                self._changed_hands(key, -1)

    def give_back(self, devices: Iterable[DeviceId]) -> None:
        for key in devices:
            self.taken[key] -= 1
            if not self.taken[key]:
                del self.taken[key]
                self._changed_hands(key, 1)

    def _changed_hands(self, key: DeviceId, freed: int) -> None:
        if (pool := self._pools.get(key[:2])) and (device := pool.devices.get(key)):
            self._touch(device.place)
            for offer in self._offers.values():
                offer.changed_hands(device, freed)

    def _touch(self, place: Place) -> None:
        if isinstance(place, str):
            self.changes.add(place)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for each in filter(None, (old, new)):
            key = (each.spec.driver, each.spec.pool.name)
            self._outdated[key] = None
            if not each.spec.node_name:
                self._shared_slices += 1 if each is new else -1
            if each is new:
                self._slices.setdefault(key, {})[each.name] = each
            else:
                del self._slices[key][each.name]
                if not self._slices[key]:
                    del self._slices[key]

    def _rule_changed(self, old: TaintRule | None, new: TaintRule | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._offers.clear()
            self.searches.clear()

    def _catch_up(self) -> None:
        """Pools are read when they are needed, so that one of many slices is not read again for each."""
        for key in self._outdated:
            if key in self._pools:
                self._count(self._pools.pop(key), -1)
            if key in self._slices:
                self._pools[key] = read_pool(self._slices[key].values())
                self._count(self._pools[key], 1)
        self._outdated.clear()

    def _count(self, pool: ResourcePool, sign: int) -> None:
        for offer in self._offers.values():
            offer.count(pool, sign)
        for place in pool.unsettled:
            self.unsettled.add(place, sign)
        for place in pool.unsettled | {device.place for device in pool.devices.values()}:
            self._touch(place)
