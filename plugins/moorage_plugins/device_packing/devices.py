"""The GPUs among the devices that claims allocate, in thousandths of each."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

import numpy as np

from moorage import Cluster, Mask, Nodes, Pod
from moorage_plugins.device_packing.choices import Candidates
from moorage_plugins.device_packing.shapes import WHOLE, Numbers
from moorage_plugins.device_packing.waste import PACKING, Lots
from moorage_plugins.dynamic_resources.capacity import capacity_of, share_for
from moorage_plugins.dynamic_resources.claims import claims_of
from moorage_plugins.dynamic_resources.demand import DeviceDemand, Option, Unservable
from moorage_plugins.dynamic_resources.extended import claim_for
from moorage_plugins.dynamic_resources.inventory import Wish
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, DeviceSpec, Result, thousandths
from moorage_plugins.dynamic_resources.pools import Device
from moorage_plugins.support.device_classes import ClassResources

Requests = Sequence[Sequence[Option]]


class GpuClaims:
    """What pods ask of the devices, and what they have got."""

    def __init__(self, cluster: Cluster, profile: str, drivers: Sequence[str]) -> None:
        self._cluster, self._profile, self._drivers = cluster, profile, drivers
        self._ledger, self._by_class = cluster.index(Ledger), cluster.index(ClassResources)
        self.inventory = self._ledger.inventory

    def is_gpu(self, driver: str) -> bool:
        return any(fnmatchcase(driver, pattern) for pattern in self._drivers)

    def requests_of(self, pod: Pod) -> Requests:
        """Those that have no devices yet."""
        claims = [each for each in claims_of(self._cluster, pod) if self._ledger.allocation(each) is None]
        if not pod.status.extended_resource_claim_status and (
            classes := self._by_class.of(pod, self._profile)
        ):
            self._cluster.spend(50 + 5 * len(pod.spec.containers), PACKING)
            claims.append(claim_for(pod, classes))
        with suppress(Unservable):
            return DeviceDemand(self.inventory, claims).requests
        return ()

    def shares_of(self, pod: Pod) -> list[int]:
        """One for each GPU that is allocated to it."""
        allocations = filter(None, map(self._ledger.allocation, claims_of(self._cluster, pod)))
        results = (each for allocation in allocations for each in allocation.taken)
        return [self._share(each) for each in results if self.is_gpu(each.driver)]

    def _share(self, result: Result) -> int:
        if result.share_id and (device := self.inventory.find(result.id)):
            with suppress(ValueError):
                consumed = {name: thousandths(each) for name, each in result.consumed_capacity.items()}
                return _part(device.spec, consumed)
        return WHOLE


class GpuDevices:
    """The GPUs that belong to some nodes, as arrays. Use it within one hook."""

    def __init__(self, claims: GpuClaims, nodes: Nodes) -> None:
        self._inventory, self._spend = claims.inventory, claims.inventory.cluster.spend
        self._devices = devices = self._inventory.reachable(nodes)
        self._spend(20 + 10 * devices.work, PACKING)
        self._owners = devices.owners()
        self._specs = {
            size: device.spec
            for size, device in self._one_of_each_size(devices.present & (self._owners >= 0))
            if claims.is_gpu(device.id[0]) and not device.flaw
        }
        self._is_gpu: Mask = (
            devices.present & (self._owners >= 0) & (self._spread(dict.fromkeys(self._specs, 1)) > 0)
        )
        self._idle = np.where(self._is_gpu & ~devices.taken, WHOLE - self._used(), 0)

    @property
    def lots(self) -> Lots:
        (at,) = self._idle.nonzero()
        return Lots(self._owners[at], self._idle[at], np.ones_like(at))

    def candidates(self, requests: Requests) -> Candidates | None:
        """None if no request can be served by these GPUs. Otherwise the first that can stands for them all."""
        served = list(filter(None, map(self._first_for_gpus, requests))) if self._specs else []
        if not served:
            return None
        option, free = served[0]
        (at,) = free.nonzero()
        at = at[np.bincount(self._owners[at])[self._owners[at]] >= (option.amount or 1)]
        needed = sum(each.amount or MAX_DEVICES for each, _ in served)
        return Candidates(self._owners[at], self._idle[at], self._shares(option.wish)[at], needed, at)

    def device(self, position: int) -> Device:
        return self._devices.device(position)

    def _first_for_gpus(self, options: Sequence[Option]) -> tuple[Option, Mask] | None:
        for option in options:
            free = self._inventory.offer(option.wish, self._devices).free & self._is_gpu
            if free.any() and not option.wish.admin:
                return option, free
        return None

    def _one_of_each_size(self, among: Mask) -> Iterable[tuple[int, Device]]:
        (at,), sample = among.nonzero(), np.full(len(self._devices.table.sizes.values), -1)
        sample[self._devices.sizes[at]] = at
        for size in np.flatnonzero(sample >= 0).tolist():
            device = self._devices.device(sample[size])
            self._spend(10 + 10 * len(device.spec.capacity), PACKING)
            yield size, device

    def _spread(self, by_size: Mapping[int, int]) -> Numbers:
        """For each device, its size's entry or zero."""
        values = np.zeros(len(self._devices.table.sizes.values), np.int64)
        values[list(by_size)] = list(by_size.values())
        spread: Numbers = values[self._devices.sizes]
        return spread

    def _used(self) -> Numbers:
        """Of each device, the part of its scarcest capacity that shares have consumed."""
        totals: dict[str, dict[int, int]] = {}
        for size, spec in self._specs.items():
            for name in spec.capacity if spec.allow_multiple_allocations else ():
                totals.setdefault(name, {})[size] = min(capacity_of(spec, name), 2**63 - 1)
        most = np.zeros(len(self._owners))
        for name, by_size in totals.items():
            self._spend(10 + 3 * self._devices.work, PACKING)
            total = self._spread(by_size)
            most = np.maximum(most, np.minimum(self._devices.used(name), total) / np.maximum(total, 1))
        used: Numbers = np.rint(WHOLE * most).astype(np.int64)
        return used

    def _shares(self, wish: Wish) -> Numbers:
        shares = dict.fromkeys(self._specs, WHOLE)
        for size, spec in self._specs.items():
            with suppress(ValueError):
                if spec.allow_multiple_allocations:
                    shares[size] = _part(spec, share_for(spec, wish.capacity) or {})
        return self._spread(shares)


def _part(spec: DeviceSpec, amounts: Mapping[str, int]) -> int:
    """The largest part that these amounts are of any of its capacities."""
    parts = (amounts.get(name, 0) / max(capacity_of(spec, name), 1) for name in spec.capacity)
    return round(WHOLE * min(max(parts, default=0), 1))
