"""The nodes that can give a pod's claims their devices: first by counts, and by a search where those do not decide."""

from collections import Counter
from collections.abc import Hashable, Iterable
from hashlib import blake2b
from itertools import islice

import msgspec
import numpy as np

from moorage import Mask, Node, Nodes, Refusal, Status
from moorage_plugins.dynamic_resources.demand import DeviceDemand, Option
from moorage_plugins.dynamic_resources.inventory import DeviceInventory, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES
from moorage_plugins.dynamic_resources.pools import Device
from moorage_plugins.dynamic_resources.search import MAX_DEPTH, Outcome, Shape, Way, solve
from moorage_plugins.dynamic_resources.table import Numbers

NO_DEVICES = Status.unresolvable("cannot allocate all claims")
GAVE_UP = Status.unresolvable("cannot allocate all claims: too many combinations of devices to try")
_NO, _YES, _GAVE_UP = range(3)
_SEARCH = "the search for its devices"
_MAX_SHAPE_WORK = 10_000
_MAX_NAMED = 16  # Obstacles, such as taints, that one message names.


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
