"""Counts the work that pods cause, so that none can hold up the loop. A unit is about a microsecond of CPU.

Work is counted rather than timed, so the same input ends the same way on any machine, and in a test.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

R = TypeVar("R")

UNITS_PER_SECOND = 1_000_000


class TooCostly(BaseException):
    """Work has passed its cap. It is no Exception, so that a plugin's `except Exception` cannot waive a rule."""


class Work:
    def __init__(self) -> None:
        self.total = 0  # Since the start.
        self.limit: float = math.inf  # The total past which `spend` raises.
        self.cached = 0  # How much of the work since `cap` a second try would be spared.
        self.extensions = 0  # How often the cap has been extended.
        self._cap: float = math.inf
        self._grace: float = 0
        self._by_cause: dict[str, int] = defaultdict(int)

    def cap(self, units: float) -> None:
        """Allow this much from now on. Infinity lifts the cap."""
        self.limit, self.cached, self.extensions = self.total + units, 0, 0
        self._cap = self._grace = units
        self._by_cause.clear()

    def add(self, units: int) -> None:
        """Count work that is no part of the try under way, and so leaves it as much as it had."""
        self.total += units
        self.limit += units

    def excuse(self, units: int) -> None:
        """That much was caused by other pods, such as victims. It is added to the cap, up to as much again."""
        excused = min(units, self._grace)
        self._grace -= excused
        self.limit += excused

    def apart(self, units: int, function: Callable[..., R], *arguments: Any) -> R:
        """Call the function under a cap of its own. As with `add`, the try under way does not pay."""
        left, cached, by_cause = self.limit - self.total, self.cached, self._by_cause
        self.limit, self._by_cause = self.total + units, defaultdict(int)
        try:
            return function(*arguments)
        finally:
            self.limit, self.cached, self._by_cause = self.total + left, cached, by_cause

    def extend(self, units: int) -> None:
        """The cap was passed. Allow this much more."""
        self.limit = self.total + units
        self.extensions += 1
        self._by_cause.clear()

    @contextmanager
    def uncapped(self) -> Iterator[None]:
        """For undoing, which must not stop half-way."""
        limit, self.limit = self.limit, math.inf
        try:
            yield
        finally:
            self.limit = limit

    @property
    def is_running_short(self) -> bool:
        """Half of the cap is used, so a search that has an answer should stop looking for a better one."""
        return self.limit - self.total < self._cap / 2

    def spend(self, units: int, what: str, cached: bool = False) -> None:
        self.total += units
        self._by_cause[what] += units
        if cached:
            self.cached += units
        if self.total > self.limit:
            raise TooCostly(max(self._by_cause, key=self._by_cause.__getitem__))
