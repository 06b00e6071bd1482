"""What a pod's unallocated claims ask for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage_plugins.dynamic_resources.inventory import DeviceInventory, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, ExactRequest, ResourceClaim, thousandths
from moorage_plugins.support.device_classes import DeviceClass


class Unservable(Exception):
    """No node can serve the pod as things are."""


class Option(NamedTuple):
    """A request, or one entry of its `firstAvailable`."""

    claim: int
    name: str
    class_name: str
    wish: Wish
    amount: int | None  # None for all.
    constraints: tuple[
        tuple[int, str, bool], ...
    ]  # A number, an attribute, and whether its values must differ.
    place: int = 0  # In its `firstAvailable`.


class DeviceDemand:
    """The requests of some claims. Raises Unservable, with `check_selectors` also for an unusable selector."""

    def __init__(
        self, inventory: DeviceInventory, claims: Sequence[ResourceClaim], *, check_selectors: bool = False
    ) -> None:
        self._inventory, self._cluster, self._check_selectors = inventory, inventory.cluster, check_selectors
        self.requests = tuple(
            options for number, claim in enumerate(claims) for options in self._read(number, claim)
        )

    def _read(self, number: int, claim: ResourceClaim) -> Iterable[tuple[Option, ...]]:
        spec = claim.spec.devices
        if not all(each.match_attribute or each.distinct_attribute for each in spec.constraints):
            raise Unservable(
                f'resourceclaim "{claim.name}": Moorage enforces no constraint but matchAttribute and distinctAttribute'
            )
        for request in spec.requests:
            ways = {f"{request.name}/{each.name}": each for each in request.first_available}
            if request.exactly:
                ways = {request.name: request.exactly}
            if not ways:
                raise Unservable(
                    f'resourceclaim "{claim.name}", request {request.name}: unknown request type'
                )
            options = [
                self._option(number, claim, *way)._replace(place=at) for at, way in enumerate(ways.items())
            ]
            if self._cluster.taking_less:
                options.sort(
                    key=lambda each: (each.amount or MAX_DEVICES, sum(dict(each.wish.capacity).values()))
                )
            yield tuple(options)

    def _option(self, number: int, claim: ResourceClaim, name: str, way: ExactRequest) -> Option:
        where = f'resourceclaim "{claim.name}", request {name}'
        device_class = self._cluster.get(DeviceClass, way.device_class_name)
        if device_class is None:
            raise Unservable(f"{where}: device class {way.device_class_name} does not exist")
        if way.derived_attributes:
            raise Unservable(f"{where}: Moorage does not support derivedAttributes")
        try:
            asked = way.capacity.requests if way.capacity else {}
            capacity = tuple((name, thousandths(each)) for name, each in sorted(asked.items()))
        except ValueError as error:
            raise Unservable(f"{where}: {error}") from None
        if way.allocation_mode not in ("ExactCount", "All"):
            raise Unservable(f"{where}: Moorage does not support allocationMode {way.allocation_mode}")
        expressions = tuple(each.cel.expression for each in device_class.spec.selectors + way.selectors)
        listed = sum(1 + len(each.requests) // 8 for each in claim.spec.devices.constraints)
        self._cluster.spend(
            5 + len(expressions) + len(way.tolerations) + len(capacity) + listed, "reading its resourceclaims"
        )
        if self._check_selectors:
            for problem in filter(None, map(self._inventory.verdicts.problem, expressions)):
                raise Unservable(f"{where}: {problem}")
        constraints = tuple(
            (
                number * 1000 + position,
                each.match_attribute or each.distinct_attribute,
                not each.match_attribute,
            )  # A claim has at most 32.
            for position, each in enumerate(claim.spec.devices.constraints)
            if not each.requests or name in each.requests or name.partition("/")[0] in each.requests
        )
        wish = Wish(expressions, way.tolerations, way.admin_access, capacity)
        amount = None if way.allocation_mode == "All" else way.count
        if (amount or 0) > MAX_DEVICES and "/" not in name:
            raise Unservable(f"{where}: a claim holds at most {MAX_DEVICES} devices")
        return Option(number, name, device_class.name, wish, amount, constraints)
