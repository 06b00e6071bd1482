"""How long to wait: for an answer, between tries, and for a turn under a rate limit."""

import asyncio
import random
from dataclasses import dataclass
from time import monotonic


@dataclass(frozen=True)
class Timeouts:
    """In seconds. With these, a silent link is noticed and left behind within a minute."""

    connect: float = 5
    request: float = 20
    page: float = 45
    watch: int = 25  # The server is asked to end a watch after this, plus up to 40%.
    watch_grace: float = 10  # A stream that stays open this much longer is taken for dead.
    absent_kind: float = 10
    slow_page: float = 5  # If a page takes longer, the pods that do not need its kind stop waiting for it.
    failing_watch: float = 30  # A watch of pods or nodes that fails for this long makes the replica unready.
    fence: float = 2  # After this, a take-over stops waiting for namespaces whose writes hang.
    stuck: float = 30  # The scheduling loop turns at least each second. After this long, it is stuck.
    settle: float = 15  # For the bindings under way at SIGTERM.


class Backoff:
    """Pauses that double, with jitter so that many who failed together do not return together."""

    FIRST = 0.1
    LONGEST = 5.0

    def __init__(self) -> None:
        self._next = self.FIRST

    def reset(self) -> None:
        self._next = self.FIRST

    def pause(self, at_least: float = 0) -> float:
        pause, self._next = self._next, min(2 * self._next, self.LONGEST)
        return at_least + pause * random.uniform(0.5, 1)


class RateLimit:
    """A token bucket that serves its callers in the order in which they came."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._credit = (max(burst, 1) - 1) * self._interval
        self._next_turn = float("-inf")

    async def wait(self) -> None:
        now = monotonic()
        turn = max(self._next_turn, now - self._credit)
        self._next_turn = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)
