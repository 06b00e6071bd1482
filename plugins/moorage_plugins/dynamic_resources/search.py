"""The bounded search for devices on one node. It sees only numbers, so nodes of one shape share an answer.

It settles in turn which way serves each request, which value each `matchAttribute` takes, and which devices go to
which request. At every step a matching of requests to devices rules out what cannot succeed. Where devices are
only taken whole, that matching is also the answer.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from moorage_plugins.dynamic_resources.objects import MAX_DEVICES

MAX_STEPS = 50_000  # On one node, where the search cannot be interrupted.
MAX_DEPTH = 256  # Devices for one pod. It keeps the search within Python's stack.

Pairs = tuple[tuple[int, int], ...]


class Candidate(NamedTuple):
    device: int
    matching: Pairs = ()  # Each constraint on it, with the number of its value for that attribute.
    distinct: Pairs = ()
    is_shared: bool = False
    share: Pairs = ()  # The budgets, which are capacities, and what this request would draw from each.
    counters: Pairs = ()  # The same for what the device draws once, when it comes into use.


class Way(NamedTuple):
    """One way to serve a request."""

    claim: int
    amount: int
    admin: bool
    candidates: tuple[Candidate, ...]


class Shape(NamedTuple):
    requests: tuple[tuple[Way, ...], ...]  # For each its ways, best first.
    budgets: tuple[int, ...]  # What is left of each.


Solution = tuple[tuple[int, tuple[int, ...]], ...]  # For each request, which way and which devices.
Picks = list[tuple[int, ...]]  # For each way, its devices.


class Outcome(NamedTuple):
    solution: Solution | None  # With the first ways in order of preference.
    gave_up: bool
    steps: int


class _TooLong(Exception):
    pass


class _Steps:
    count = 0

    def take(self, steps: int) -> None:
        self.count += steps
        if self.count > MAX_STEPS:
            raise _TooLong


def solve(shape: Shape) -> Outcome:
    steps = _Steps()
    fixed = {at: 0 for at, ways in enumerate(shape.requests) if len(ways) == 1}
    try:
        return Outcome(_choose_ways(shape, fixed, steps), False, steps.count)
    except (_TooLong, RecursionError):
        return Outcome(None, True, steps.count)


def _choose_ways(shape: Shape, chosen: dict[int, int], steps: _Steps) -> Solution | None:
    ways, sizes = [shape.requests[at][chosen[at]] for at in sorted(chosen)], Counter[int]()
    steps.take(2 + len(shape.requests))
    for way in ways:
        sizes[way.claim] += way.amount or MAX_DEVICES + 1
    if max(sizes.values(), default=0) > MAX_DEVICES:
        return None
    if sizes.total() > MAX_DEPTH:
        raise _TooLong
    if (picks := _fix_values(ways, shape.budgets, set(), steps)) is None:
        return None
    if (at := next((at for at in range(len(shape.requests)) if at not in chosen), None)) is None:
        return tuple(zip((chosen[at] for at in sorted(chosen)), picks, strict=True))
    solutions = (_choose_ways(shape, chosen | {at: index}, steps) for index in range(len(shape.requests[at])))
    return next(filter(None, solutions), None)


def _fix_values(
    ways: list[Way], budgets: Sequence[int], failed: set[Hashable], steps: _Steps
) -> Picks | None:
    """The constraint that has the fewest values left goes first."""
    ways, values = _narrowed(ways, steps)
    unfixed = {key: each for key, each in values.items() if len(each) > 1}
    # Requests that have only changed places pose the same problem.
    problem = frozenset(Counter(_outline(way, unfixed) for way in ways).items()) if values else None
    if problem in failed or (picks := _match(ways, steps)) is None:
        return None
    if not unfixed:
        is_whole = not any(
            way.admin or each[2:] != ((), False, (), ()) for way in ways for each in way.candidates
        )
        found = picks if is_whole else _Picker(ways, budgets, steps).picks()
    else:
        key = min(unfixed, key=lambda each: len(unfixed[each]))
        tries = (
            _fix_values(_only(ways, {key: {value: None}}), budgets, failed, steps) for value in unfixed[key]
        )
        found = next(filter(None, tries), None)
    if found is None:
        failed.add(problem)
    return found


def _outline(way: Way, unfixed: dict[int, dict[int, None]]) -> Hashable:
    candidates = (
        each._replace(matching=tuple(pair for pair in each.matching if pair[0] in unfixed))
        for each in way.candidates
    )
    return way[:3], tuple(candidates)


def _narrowed(ways: list[Way], steps: _Steps) -> tuple[list[Way], dict[int, dict[int, None]]]:
    """Less the devices whose value cannot serve every request of a constraint. Also each constraint's values."""
    while True:
        values: dict[int, dict[int, None]] = {}
        size = sum(len(way.candidates) for way in ways)
        steps.take(len(ways) + size)
        for way in (each for each in ways if each.candidates and each.candidates[0].matching):
            counts = Counter(pair for each in way.candidates for pair in each.matching)
            steps.take(counts.total() // 4)
            for key, _ in way.candidates[0].matching:
                own = {
                    value: None
                    for (each, value), count in counts.items()
                    if each == key and count >= way.amount
                }
                values[key] = {value: None for value in values.get(key, own) if value in own}
        ways = _only(ways, values) if values else ways
        if sum(len(way.candidates) for way in ways) == size:
            return ways, values


def _only(ways: list[Way], values: dict[int, dict[int, None]]) -> list[Way]:
    def is_allowed(candidate: Candidate) -> bool:
        return all(key not in values or value in values[key] for key, value in candidate.matching)

    return [way._replace(candidates=tuple(filter(is_allowed, way.candidates))) for way in ways]


def _match(ways: Sequence[Way], steps: _Steps) -> Picks | None:
    """Gives each request its number of devices, by augmenting paths. Only a whole device is one request's alone."""
    seats = [
        [(each.device, at if way.admin or each.is_shared else -1) for each in way.candidates]
        for at, way in enumerate(ways)
    ]
    owner: dict[tuple[int, int], int] = {}

    def serve(at: int, seen: set[int]) -> bool:
        steps.take(1 + len(seats[at]) // 8)
        seen.add(at)
        seat = next((each for each in seats[at] if each not in owner), None)
        seat = seat or next(
            (each for each in seats[at] if owner[each] not in seen and serve(owner[each], seen)), None
        )
        if seat:
            owner[seat] = at
        return seat is not None

    if not all(serve(at, set()) for at, way in enumerate(ways) for _ in range(way.amount)):
        return None
    return [tuple(seat[0] for seat in each if owner.get(seat) == at) for at, each in enumerate(seats)]


class _Picker:
    """Backtracks device by device, for what a matching cannot say: capacities, counters and distinct values."""

    def __init__(self, ways: list[Way], budgets: Sequence[int], steps: _Steps) -> None:
        self._ways, self._left, self._steps = ways, list(budgets), steps
        self._order = sorted(range(len(ways)), key=lambda at: len(ways[at].candidates) - ways[at].amount)
        self._picked: list[list[Candidate]] = [[] for _ in ways]
        self._holders: defaultdict[int, list[Way]] = defaultdict(list)
        self._values: set[tuple[int, int]] = set()
        roles: defaultdict[int, list[Hashable]] = defaultdict(list)
        for at, way in enumerate(ways):
            for each in way.candidates:
                roles[each.device].append(
                    (at, each.distinct, each.counters, *(amount for _, amount in each.share))
                )
        self._role = {device: hash(tuple(role)) for device, role in roles.items()}

    def picks(self) -> Picks | None:
        if not (self._has_enough_values() and self._serve(0, 0)):
            return None
        return [tuple(each.device for each in picked) for picked in self._picked]

    def _has_enough_values(self) -> bool:
        wanted = Counter[int]()
        for way in self._ways:
            wanted.update({key: way.amount for key, _ in way.candidates[0].distinct})
        there = Counter(
            key
            for key, _ in {pair for way in self._ways for each in way.candidates for pair in each.distinct}
        )
        return wanted <= there

    def _serve(self, turn: int, start: int) -> bool:
        """The request whose turn it is goes on with its candidates from `start`, so no set is tried in two orders."""
        if turn == len(self._order):
            return True
        at = self._order[turn]
        way, picked, tried = self._ways[at], self._picked[at], set[Hashable]()
        if len(picked) == way.amount:
            later = (self._ways[each] for each in self._order[turn + 1 :])
            return all(len(list(self._open(each, 0))) >= each.amount for each in later) and self._serve(
                turn + 1, 0
            )
        positions = list(self._open(way, start))
        for position in positions[: max(len(positions) - (way.amount - len(picked)) + 1, 0)]:
            candidate = way.candidates[position]
            held = tuple(each[:3] for each in self._holders[candidate.device])
            role = (
                self._role[candidate.device],
                held,
                *(self._left[budget] for budget, _ in candidate.share),
            )
            if role not in tried:
                tried.add(role)
                self._draw(way, candidate, 1)
                picked.append(candidate)
                if self._serve(turn, position + 1):
                    return True
                picked.pop()
                self._draw(way, candidate, -1)
        return False

    def _open(self, way: Way, start: int) -> Iterator[int]:
        self._steps.take(3 + 2 * (len(way.candidates) - start))
        for position, each in enumerate(way.candidates[start:], start):
            holders = self._holders[each.device]
            is_free = each.is_shared or not any(_exclude_each_other(way, other) for other in holders)
            if is_free and self._values.isdisjoint(each.distinct) and self._affords(each, holders):
                yield position

    def _affords(self, candidate: Candidate, holders: list[Way]) -> bool:
        return all(amount <= self._left[budget] for budget, amount in _draws(candidate, holders))

    def _draw(self, way: Way, candidate: Candidate, sign: int) -> None:
        holders = self._holders[candidate.device]
        if sign < 0:
            holders.pop()
        for budget, amount in _draws(candidate, holders):
            self._left[budget] -= sign * amount
        if sign > 0:
            holders.append(way)
        self._values ^= set(candidate.distinct)


def _draws(candidate: Candidate, holders: list[Way]) -> Pairs:
    return (
        candidate.share if any(not each.admin for each in holders) else candidate.share + candidate.counters
    )


def _exclude_each_other(one: Way, other: Way) -> bool:
    """As in kube-scheduler, a claim with admin access may have a device that an earlier claim of the pod has."""
    return one.claim == other.claim or not max(one, other, key=lambda each: each.claim).admin
