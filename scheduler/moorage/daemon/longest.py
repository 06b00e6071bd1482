"""The longest step of the last few minutes, so that one long step shows in every scrape soon after it."""

from time import monotonic

MINUTES = 5


class Longest:
    def __init__(self) -> None:
        self._by_minute: dict[float, float] = {}

    @property
    def seconds(self) -> float:
        self._forget_old(monotonic() // 60)
        return max(self._by_minute.values(), default=0)

    def ended(self, began: float) -> float:
        """Note a step that began at this time and has just ended. Returns how long it took."""
        now = monotonic()
        minute, seconds = now // 60, now - began
        if seconds > self._by_minute.get(minute, 0):
            self._by_minute[minute] = seconds
            self._forget_old(minute)
        return seconds

    def _forget_old(self, minute: float) -> None:
        self._by_minute = {at: each for at, each in self._by_minute.items() if minute - at < MINUTES}
