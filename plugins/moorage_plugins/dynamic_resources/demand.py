"""What a pod's unallocated claims ask for, and the nodes that can give it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage import Mask, Node, Nodes, Refusal, Status, Tally
from moorage_plugins.dynamic_resources.inventory import KEPT, DeviceInventory, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, DeviceClass, ExactRequest, ResourceClaim
from moorage_plugins.dynamic_resources.pools import Device, DeviceCount
from moorage_plugins.dynamic_resources.search import Shape, Way, solve
from moorage_plugins.dynamic_resources.selectors import compile_error

NO_DEVICES = Status.unresolvable("cannot allocate all claims")
GAVE_UP = Status.unresolvable("cannot allocate all claims: too many combinations of devices to try")
_NO, _YES, _UNKNOWN = range(3)


class Unservable(Exception):
    """No node can serve the pod as things are."""


class Option(NamedTuple):
    """A request, or one entry of its `firstAvailable`."""

    claim: int
    name: str
    class_name: str
    wish: Wish
    amount: int | None  # None for all.
    constraints: tuple[tuple[int, str], ...]  # A number, and the attribute that must match.


class DeviceDemand:
    """Raises Unservable. Use it within one hook."""

    def __init__(self, inventory: DeviceInventory, claims: Sequence[ResourceClaim]) -> None:
        self._inventory = inventory
        self._requests = tuple(
            options for number, claim in enumerate(claims) for options in self._read(number, claim)
        )
        self._options = [option for options in self._requests for option in options]
        self._offers = {option.wish: inventory.offer(option.wish) for option in self._options}

    def refusals(self, nodes: Nodes) -> Iterable[Refusal]:
        fits = self._has_enough(nodes)
        if not self._counts_decide():
            outcomes = np.full(len(nodes), _NO)
            outcomes[fits] = self._search(nodes.select(fits))
            yield outcomes == _UNKNOWN, GAVE_UP
            fits = outcomes != _NO
        short = ~fits
        for reason, spread in self._obstacles():
            if spread and (blocked := short & (spread.on(nodes) > 0)).any():
                yield blocked, Status.unresolvable(f"{NO_DEVICES.reason}: {reason}")
                short = short & ~blocked
        yield short, NO_DEVICES

    def choose(self, node: Node) -> list[tuple[Option, list[Device]]] | None:
        """For each request, how it is served on this node."""
        if not self._requests:
            return []
        shape, devices = self._shape(node)
        solution = solve(shape)
        if isinstance(solution, bool):
            return None
        return [
            (options[index], [devices[number] for number in numbers])
            for options, (index, numbers) in zip(self._requests, solution, strict=True)
        ]

    def _read(self, number: int, claim: ResourceClaim) -> Iterable[tuple[Option, ...]]:
        spec = claim.spec.devices
        if not all(each.match_attribute for each in spec.constraints):
            raise Unservable(
                f'resourceclaim "{claim.name}": Moorage enforces no constraint but matchAttribute'
            )
        for request in spec.requests:
            ways = {f"{request.name}/{each.name}": each for each in request.first_available}
            if request.exactly:
                ways = {request.name: request.exactly}
            if not ways:
                raise Unservable(
                    f'resourceclaim "{claim.name}", request {request.name}: unknown request type'
                )
            yield tuple(self._option(number, claim, name, way) for name, way in ways.items())

    def _option(self, number: int, claim: ResourceClaim, name: str, way: ExactRequest) -> Option:
        where = f'resourceclaim "{claim.name}", request {name}'
        device_class = self._inventory.cluster.get(DeviceClass, way.device_class_name)
        if device_class is None:
            raise Unservable(f"{where}: device class {way.device_class_name} does not exist")
        if way.capacity:
            raise Unservable(f"{where}: Moorage does not support requests for capacity")
        if way.allocation_mode not in ("ExactCount", "All"):
            raise Unservable(f"{where}: Moorage does not support allocationMode {way.allocation_mode}")
        expressions = tuple(each.cel.expression for each in device_class.spec.selectors + way.selectors)
        for problem in filter(None, map(compile_error, expressions)):
            raise Unservable(f"{where}: {problem}")
        constraints = tuple(
            (number * 1000 + position, each.match_attribute)  # A claim has at most 32.
            for position, each in enumerate(claim.spec.devices.constraints)
            if not each.requests or name in each.requests or name.partition("/")[0] in each.requests
        )
        wish = Wish(expressions, way.tolerations, way.admin_access)
        amount = None if way.allocation_mode == "All" else way.count
        if (amount or 0) > MAX_DEVICES and "/" not in name:
            raise Unservable(f"{where}: a claim holds at most {MAX_DEVICES} devices")
        return Option(number, name, device_class.name, wish, amount, constraints)

    def _has_enough(self, nodes: Nodes) -> Mask:
        """By counts alone. It never refuses a node that could serve."""
        fits = np.ones(len(nodes), np.bool_)
        sums: Counter[Wish] = Counter()
        for options in self._requests:
            first = options[0]
            if len(options) == 1 and first.amount and not first.wish.admin:
                sums[first.wish] += first.amount
            else:
                fits &= np.any([self._could_serve(option, nodes) for option in options], axis=0)
        for wish, amount in sums.items():
            fits &= self._offers[wish].free.on(nodes) >= amount
        return fits

    def _could_serve(self, option: Option, nodes: Nodes) -> Mask:
        offer = self._offers[option.wish]
        free = offer.free.on(nodes)
        if option.amount is not None:
            return (free >= option.amount) & (option.amount <= MAX_DEVICES)
        whole: Mask = (free == offer.selected.on(nodes)) & (self._inventory.unsettled.on(nodes) == 0)
        return whole & (free > 0) & (free <= MAX_DEVICES)

    def _counts_decide(self) -> bool:
        options = self._options
        if any(option.constraints for option in options):
            return False
        plain = len(options) == len(self._requests) and all(o.amount and not o.wish.admin for o in options)
        small = sum(option.amount or 0 for option in options) <= MAX_DEVICES
        return len(self._requests) <= 1 or (plain and small and len(self._offers) == 1)

    def _obstacles(self) -> Iterable[tuple[str, DeviceCount]]:
        for offer in self._offers.values():
            yield from offer.obstacles.items()
        if any(option.amount is None for option in self._options):
            yield "a resource pool is being updated", self._inventory.unsettled

    def _search(self, nodes: Nodes) -> NDArray[np.int64]:
        """Only nodes whose devices changed since the same demand was last made are searched again."""
        inventory = self._inventory
        if inventory.unsettled.shared or any(offer.selected.shared for offer in self._offers.values()):
            return np.array([self._outcome(node) for node in nodes], np.int64)
        kept = inventory.searches.pop(self._requests, None) or (Tally(), Tally())
        seen, outcomes = inventory.searches[self._requests] = kept
        if len(inventory.searches) > KEPT:
            del inventory.searches[next(iter(inventory.searches))]
        for node in nodes.select(nodes.counts(seen) != nodes.counts(inventory.changes)):
            outcomes.add(node.name, self._outcome(node) - outcomes[node.name])
            seen.add(node.name, inventory.changes[node.name] - seen[node.name])
        return nodes.counts(outcomes)

    def _outcome(self, node: Node) -> int:
        solution = solve(self._shape(node)[0])
        return _UNKNOWN if solution is True else _YES if solution else _NO

    def _shape(self, node: Node) -> tuple[Shape, list[Device]]:
        numbers: dict[Device, int] = {}
        shape = tuple(tuple(self._way(each, node, numbers) for each in options) for options in self._requests)
        return shape, list(numbers)

    def _way(self, option: Option, node: Node, numbers: dict[Device, int]) -> Way:
        offer, amount = self._offers[option.wish], option.amount
        if amount is None:
            amount = 0 if self._inventory.unsettled.at(node) else offer.selected.at(node)
        candidates = []
        for device in offer.free_at(node):
            values = tuple((key, device.attribute(name)) for key, name in option.constraints)
            if all(value is not None for _, value in values):
                candidates.append((numbers.setdefault(device, len(numbers)), values))
        return Way(option.claim, amount, option.wish.admin, tuple(candidates))
