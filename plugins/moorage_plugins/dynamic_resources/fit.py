"""The nodes that can give a pod's claims their devices: first by counts, and by a search where those do not decide."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice

import msgspec
import numpy as np

from moorage import Mask, Node, Nodes, Refusal, Status
from moorage_plugins.dynamic_resources.demand import DeviceDemand, Option
from moorage_plugins.dynamic_resources.inventory import DeviceInventory, Wish
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES
from moorage_plugins.dynamic_resources.pools import UPDATING, Device
from moorage_plugins.dynamic_resources.search import Outcome, Shape, solve
from moorage_plugins.dynamic_resources.shapes import Ranking, ShapeMaker
from moorage_plugins.dynamic_resources.table import Numbers

NO_DEVICES = Status.unresolvable("cannot allocate all claims")
DEVICES_TAKEN = Status.unschedulable(NO_DEVICES.reason)
LISTS = Status.unresolvable(
    f"{NO_DEVICES.reason}: Moorage does not support constraints on attributes that are lists"
)
GAVE_UP = Status.unresolvable("cannot allocate all claims: too many combinations of devices to try")
_GAVE_UP, _NO, _YES = range(-1, 2)  # Beyond the last comes the score for early entries of `firstAvailable`.
_MOST_ENTRIES = 8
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

    def refusals(self, may_evict: bool) -> Iterable[Refusal]:
        fits = self.has_enough()
        if not self._counts_decide() and fits.any():
            outcomes = self._search(fits)
            yield outcomes == _GAVE_UP, GAVE_UP
            fits = outcomes != _NO
        short = ~fits
        # Where there would be enough but for other claims, evictions may help.
        taken = (
            short & self.has_enough(if_none_taken=True) if may_evict and short.any() else np.zeros_like(short)
        )
        for reason, counts in islice(self._obstacles(), _MAX_NAMED):
            if (blocked := short & (counts > 0)).any():
                yield blocked & taken, Status.unschedulable(f"{NO_DEVICES.reason}: {reason}")
                yield blocked & ~taken, Status.unresolvable(f"{NO_DEVICES.reason}: {reason}")
                short = short & ~blocked
        yield short & taken, DEVICES_TAKEN
        has_lists = self._inventory.has_list_attributes and any(each.constraints for each in self._options)
        yield short & ~taken, LISTS if has_lists else NO_DEVICES

    def scores(self) -> Numbers:
        """Higher where earlier entries of `firstAvailable` can be served."""
        return np.maximum(self._search(self.has_enough()) - _YES, 0)

    def choose(self, node: Node, rank: Ranking | None = None) -> list[tuple[Option, list[Device]]] | None:
        """For each request, how it is served on this node."""
        shape, positions, work = self._shape(node, rank)
        outcome, searched = self._solve(shape)
        self._spend(work + searched, _SEARCH, cached=searched > work)
        if outcome.solution is None:
            return None
        return [
            (options[index], [self._devices.device(positions[number]) for number in numbers])
            for options, (index, numbers) in zip(self._requests, outcome.solution, strict=True)
        ]

    def has_enough(self, if_none_taken: bool = False) -> Mask:
        """By counts alone. It never refuses a node that could serve."""
        fits = np.ones(len(self._nodes), np.bool_)
        sums: Counter[Wish] = Counter()
        free = {wish: offer.usable if if_none_taken else offer.free for wish, offer in self._offers.items()}
        for options in self._requests:
            first = options[0]
            if (
                len(options) == 1
                and first.amount
                and not (first.wish.admin or self._offers[first.wish].most_used)
            ):
                sums[first.wish] += first.amount
            else:
                fits &= np.any([self._could_serve(option, free[option.wish]) for option in options], axis=0)
        for wish, amount in sums.items():
            fits &= self._count(free[wish]) >= amount
        return fits

    def _count(self, which: Mask) -> Numbers:
        self._spend(10 + self._devices.work + 5 * len(self._devices.table.shared_places), _SEARCH)
        return self._devices.count(which)

    def _could_serve(self, option: Option, available: Mask) -> Mask:
        offer = self._offers[option.wish]
        free = self._count(available)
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
        if self._devices.table.divisible:
            return len(self._requests) == 1 and all(option.amount == 1 for option in options)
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
            yield UPDATING, self._inventory.unsettled.on(self._nodes)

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
                known[fingerprint] = self._number(outcome)
                # A search that gave up earns no further step, which caps the search on all nodes together.
                self._spend(work + searched, _SEARCH, cached=not (searched and outcome.gave_up))
        outcomes = np.full(len(among), _NO)
        outcomes[among] = list(map(known.__getitem__, fingerprints))
        return outcomes

    def _number(self, outcome: Outcome) -> int:
        if outcome.solution is None:
            return _GAVE_UP if outcome.gave_up else _NO
        chosen = (
            options[index] for options, (index, _) in zip(self._requests, outcome.solution, strict=True)
        )
        return _YES + sum(_MOST_ENTRIES - each.place for each in chosen if "/" in each.name)

    def _solve(self, shape: Shape) -> tuple[Outcome, int]:
        """Also gives the work that it took, which is none for a shape that is known."""
        key, solutions = (
            blake2b(msgspec.msgpack.encode(shape), digest_size=16).digest(),
            self._inventory.solutions,
        )
        is_new = solutions.peek(key) is None
        outcome = solutions.get(key, lambda: solve(shape))
        return outcome, outcome.steps if is_new else 0

    def _shape(self, node: Node, rank: Ranking | None = None) -> tuple[Shape, list[int], int]:
        """The problem on this node in numbers, the position of each numbered device, and the work that it took."""
        reached = np.array(self._devices.positions_for(node), np.intp)
        size = sum(2 + len(option.constraints) for option in self._options if option.constraints)
        size += 3 * len(self._options) * bool(self._devices.table.divisible)
        work = 20 + 10 * len(self._options) + len(reached) * (len(self._options) + 4 * size) // 4
        if work > _MAX_SHAPE_WORK:
            self._spend(work, _SEARCH)  # Beforehand, since this alone may be too much.
            work = 0
        maker = ShapeMaker(self._inventory, self._devices, node, reached, rank)
        shape = maker.shape(self._requests, self._offers)
        return (
            shape,
            list(maker.numbers),
            work + 2 * sum(len(way.candidates) for ways in shape.requests for way in ways),
        )
