"""The bounded search for devices on one node. It sees only numbers, so nodes of one shape share an answer."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from moorage_plugins.dynamic_resources.objects import MAX_DEVICES

MAX_STEPS = 50_000  # On one node, where the search cannot be interrupted.
MAX_DEPTH = 256  # Devices for one pod. It keeps the search within Python's stack.

# For each constraint on a device, the numbers of the constraint and of the device's value for its attribute.
Values = tuple[tuple[int, int], ...]


class Way(NamedTuple):
    """One way to serve a request."""

    claim: int
    amount: int
    admin: bool
    candidates: tuple[tuple[int, Values], ...]


Shape = tuple[tuple[Way, ...], ...]  # For each request its ways, best first.
Solution = tuple[tuple[int, tuple[int, ...]], ...]  # For each request, which way and which devices.


class Outcome(NamedTuple):
    solution: Solution | None  # The first in order of preference.
    gave_up: bool
    steps: int


class _TooLong(Exception):
    pass


def solve(shape: Shape) -> Outcome:
    search = _Search(shape)
    try:
        return Outcome(search.serve(0, (), {}), False, search.steps)
    except _TooLong:
        return Outcome(None, True, search.steps)


class _Search:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.steps = 0
        self._chosen: list[tuple[int, tuple[int, ...]]] = []
        # Devices that suit the same requests with the same values have one role, and only one of them is tried.
        roles: defaultdict[int, list[Hashable]] = defaultdict(list)
        for position, way in enumerate(way for ways in shape for way in ways):
            for device, values in way.candidates:
                roles[device].append((position, values))
        numbers: dict[Hashable, int] = {}
        self._role = {device: numbers.setdefault(tuple(role), len(numbers)) for device, role in roles.items()}

    def serve(self, at: int, held: tuple[tuple[int, int], ...], bound: dict[int, int]) -> Solution | None:
        """Serve the requests from `at` on. `held` pairs claims with devices, and `bound` fixes constraints."""
        if at == len(self._shape):
            return tuple(self._chosen)
        for index, way in enumerate(self._shape[at]):
            self._step(1 + len(held) // 8, len(held))
            own = {device for claim, device in held if claim == way.claim}
            if not way.amount or len(own) + way.amount > MAX_DEVICES:
                continue
            barred = own if way.admin else {device for _, device in held}
            left = [each for each in way.candidates if each[0] not in barred]
            self._step(2 + len(way.candidates) // 8, len(held))
            if found := self._pick(at, index, left, (), held, bound):
                return found
        return None

    def _pick(
        self,
        at: int,
        index: int,
        left: list[tuple[int, Values]],
        picked: tuple[int, ...],
        held: tuple[tuple[int, int], ...],
        bound: dict[int, int],
    ) -> Solution | None:
        way = self._shape[at][index]
        if len(picked) == way.amount:
            self._chosen[at:] = [(index, picked)]
            return self.serve(at + 1, held + tuple((way.claim, device) for device in picked), bound)
        tried = set()
        for position in range(len(left) - (way.amount - len(picked)) + 1):
            device, values = left[position]
            self._step(1 + len(values) // 8, len(held))
            if self._role[device] in tried or any(bound.get(key, value) != value for key, value in values):
                continue
            tried.add(self._role[device])
            rest = left[position + 1 :]
            self._step(1 + (len(rest) + 8 * len(bound)) // 128, len(held))
            if found := self._pick(at, index, rest, (*picked, device), held, bound | dict(values)):
                return found
        return None

    def _step(self, steps: int, depth: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS or depth > MAX_DEPTH:
            raise _TooLong
