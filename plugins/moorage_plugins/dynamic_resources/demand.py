"""What a pod's unallocated claims ask for, and the nodes that can give it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from moorage import Mask, Node, Nodes, Refusal, Status
from moorage_plugins.dynamic_resources.inventory import DeviceInventory, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, DeviceClass, ExactRequest, ResourceClaim
from moorage_plugins.dynamic_resources.pools import Device
from moorage_plugins.dynamic_resources.search import MAX_DEPTH, Outcome, Shape, Way, solve
from moorage_plugins.dynamic_resources.table import Numbers

NO_DEVICES = Status.unresolvable("cannot allocate all claims")
GAVE_UP = Status.unresolvable("cannot allocate all claims: too many combinations of devices to try")
_NO, _YES, _GAVE_UP = range(3)
_SEARCH = "the search for its devices"
_MAX_SHAPE_WORK = 10_000
_MAX_NAMED = 16  # Obstacles, such as taints, that one message names.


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
        device_class = self._cluster.get(DeviceClass, way.device_class_name)
        if device_class is None:
            raise Unservable(f"{where}: device class {way.device_class_name} does not exist")
        if way.capacity:
            raise Unservable(f"{where}: Moorage does not support requests for capacity")
        if way.allocation_mode not in ("ExactCount", "All"):
            raise Unservable(f"{where}: Moorage does not support allocationMode {way.allocation_mode}")
        expressions = tuple(each.cel.expression for each in device_class.spec.selectors + way.selectors)
        listed = sum(1 + len(each.requests) // 8 for each in claim.spec.devices.constraints)
        self._cluster.spend(
            5 + len(expressions) + len(way.tolerations) + listed, "reading its resourceclaims"
        )
        if self._check_selectors:
            for problem in filter(None, map(self._inventory.verdicts.problem, expressions)):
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


class DeviceFit:
    """How a demand fits some nodes. Use it within one hook. For `guess`, see `DeviceInventory.offer`."""

    def __init__(
        self, inventory: DeviceInventory, demand: DeviceDemand, nodes: Nodes, *, guess: bool = False
    ) -> None:
        self._inventory, self._spend, self._nodes = inventory, inventory.cluster.spend, nodes
        self._requests, self._guess = demand.requests, guess
        self._options = [option for options in self._requests for option in options]
        self._devices = inventory.reachable(nodes)
        wishes = dict.fromkeys(option.wish for option in self._options)
        self._offers = {wish: inventory.offer(wish, self._devices, guess=guess) for wish in wishes}

    def refusals(self) -> Iterable[Refusal]:
        fits = self.has_enough()
        if not self._counts_decide() and fits.any():
            outcomes = self._search(fits)
            yield outcomes == _GAVE_UP, GAVE_UP
            fits = outcomes != _NO
        short = ~fits
        for reason, counts in islice(self._obstacles(), _MAX_NAMED):
            if (blocked := short & (counts > 0)).any():
                yield blocked, Status.unresolvable(f"{NO_DEVICES.reason}: {reason}")
                short = short & ~blocked
        yield short, NO_DEVICES

    def choose(self, node: Node) -> list[tuple[Option, list[Device]]] | None:
        """For each request, how it is served on this node."""
        shape, positions, work = self._shape(node)
        outcome, searched = self._solve(shape)
        self._spend(work + searched, _SEARCH, cached=searched > work)
        if outcome.solution is None:
            return None
        return [
            (options[index], [self._devices.device(positions[number]) for number in numbers])
            for options, (index, numbers) in zip(self._requests, outcome.solution, strict=True)
        ]

    def has_enough(self) -> Mask:
        """By counts alone. It never refuses a node that could serve."""
        fits = np.ones(len(self._nodes), np.bool_)
        sums: Counter[Wish] = Counter()
        for options in self._requests:
            first = options[0]
            if len(options) == 1 and first.amount and not first.wish.admin:
                sums[first.wish] += first.amount
            else:
                fits &= np.any([self._could_serve(option) for option in options], axis=0)
        for wish, amount in sums.items():
            fits &= self._count(self._offers[wish].free) >= amount
        return fits

    def _count(self, which: Mask) -> Numbers:
        self._spend(10 + self._devices.work + 5 * len(self._devices.table.shared_places), _SEARCH)
        return self._devices.count(which)

    def _could_serve(self, option: Option) -> Mask:
        offer = self._offers[option.wish]
        free = self._count(offer.free)
        if option.amount is not None:
            return (free >= option.amount) & (option.amount <= MAX_DEVICES)
        if self._guess:
            return free > 0  # It is not known which devices "all" are.
        whole: Mask = (free == self._count(offer.selected)) & (self._inventory.unsettled.on(self._nodes) == 0)
        return whole & (free > 0) & (free <= MAX_DEVICES)

    def _counts_decide(self) -> bool:
        options = self._options
        if any(option.constraints for option in options):
            return False
        plain = len(options) == len(self._requests) and all(o.amount and not o.wish.admin for o in options)
        small = sum(option.amount or 0 for option in options) <= MAX_DEVICES
        return len(self._requests) <= 1 or (plain and small and len(self._offers) == 1)

    def _obstacles(self) -> Iterable[tuple[str, Numbers]]:
        """Reasons for which devices cannot be used, each with their number on each node."""
        for offer in self._offers.values():
            yield from (
                (reason, self._count(which)) for reason, which in offer.obstacles.items() if which.any()
            )
        if any(option.amount is None for option in self._options):
            yield "a resource pool is being updated", self._inventory.unsettled.on(self._nodes)

    def _search(self, among: Mask) -> Numbers:
        """Outcomes are kept under a fingerprint of the node's devices, so only what changed is searched again."""
        selected = np.any([offer.selected for offer in self._offers.values()], axis=0)
        self._spend(len(self._nodes) // 4 + 4 * self._devices.work, _SEARCH)
        every = self._devices.fingerprints(selected) + self._inventory.unsettled.on(self._nodes)
        indexes, fingerprints = np.flatnonzero(among).tolist(), every[among].tolist()
        known = self._inventory.searches.get(self._requests, dict)
        if len(known) > 2 * len(every) + 64 and len(every) == len(self._inventory.cluster.nodes):
            for stale in known.keys() - set(fingerprints):
                del known[stale]
        for index, fingerprint in zip(indexes, fingerprints, strict=True):
            if fingerprint not in known:
                shape, _, work = self._shape(self._nodes[index])
                outcome, searched = self._solve(shape)
                known[fingerprint] = _GAVE_UP if outcome.gave_up else _YES if outcome.solution else _NO
                # A search that gave up earns no further step, which caps the search on all nodes together.
                self._spend(work + searched, _SEARCH, cached=not (searched and outcome.gave_up))
        outcomes = np.full(len(among), _NO)
        outcomes[among] = list(map(known.__getitem__, fingerprints))
        return outcomes

    def _solve(self, shape: Shape) -> tuple[Outcome, int]:
        """Also gives the work that it took, which is none for a shape that is known."""
        key, solutions = (
            blake2b(msgspec.msgpack.encode(shape), digest_size=16).digest(),
            self._inventory.solutions,
        )
        is_new = solutions.peek(key) is None
        outcome = solutions.get(key, lambda: solve(shape))
        return outcome, outcome.steps if is_new else 0

    def _shape(self, node: Node) -> tuple[Shape, list[int], int]:
        """The problem on this node in numbers, the position of each numbered device, and the work that it took."""
        reached = np.array(self._devices.positions_for(node), np.intp)
        size = sum(2 + len(option.constraints) for option in self._options if option.constraints)
        work = 20 + 10 * len(self._options) + len(reached) * (len(self._options) + 4 * size) // 4
        if work > _MAX_SHAPE_WORK:
            self._spend(work, _SEARCH)  # Beforehand, since this alone may be too much.
            work = 0
        numbers: dict[int, int] = {}
        values: dict[Hashable, int] = {}
        shape = tuple(
            tuple(self._way(each, node, reached, numbers, values) for each in options)
            for options in self._requests
        )
        return shape, list(numbers), work + 2 * sum(len(way.candidates) for ways in shape for way in ways)

    def _way(
        self,
        option: Option,
        node: Node,
        reached: Numbers,
        numbers: dict[int, int],
        values: dict[Hashable, int],
    ) -> Way:
        offer, amount = self._offers[option.wish], option.amount
        if amount is None:
            amount = 0 if self._inventory.unsettled.at(node) else int(offer.selected[reached].sum())
        free = reached[offer.free[reached]]
        if not option.constraints:  # Other requests can take only so many, so the rest are never reached.
            free = free[: min(MAX_DEVICES * len(self._requests), MAX_DEPTH + MAX_DEVICES)]
        candidates = []
        for position in free.tolist():
            found = [
                (key, self._devices.device(position).attribute(name)) for key, name in option.constraints
            ]
            if all(value is not None for _, value in found):
                numbered = tuple((key, values.setdefault(value, len(values))) for key, value in found)
                candidates.append((numbers.setdefault(position, len(numbers)), numbered))
        return Way(option.claim, amount, option.wish.admin, tuple(candidates))
