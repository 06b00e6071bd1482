"""Counts the work that pods cause, so that none can hold up the loop. A unit is about a microsecond of CPU.

Work is counted rather than timed, so the same input ends the same way on any machine, and in a test.
"""

import math
from collections import Counter


class TooCostly(BaseException):
    """Work has passed its cap. It is no Exception, so that a plugin's `except Exception` cannot waive a rule."""


class Work:
    def __init__(self) -> None:
        self.total = 0  # Since the start.
        self.limit: float = math.inf  # The total past which `spend` raises.
        self.cached = 0  # How much of the work since `cap` a second try would be spared.
        self._by_cause: Counter[str] = Counter()

    def cap(self, units: float) -> None:
        """Allow this much from now on. Infinity lifts the cap."""
        self.limit, self.cached = self.total + units, 0
        self._by_cause.clear()

    def spend(self, units: int, what: str, cached: bool = False) -> None:
        self.total += units
        self._by_cause[what] += units
        if cached:
            self.cached += units
        if self.total > self.limit:
            raise TooCostly(self._by_cause.most_common(1)[0][0])
