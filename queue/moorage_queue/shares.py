"""The picker that keeps one bucket's costly attempts from taking the whole loop.

Costly work puts its bucket in debt. All work, and the passing of time, pay the debt off. A bucket that owes
too much rests: it goes only when no other has anything ready. Times and costs are in seconds.
"""

from collections.abc import Hashable, Iterator

from moorage_queue.heap import Heap

ORDINARY_COST = 0.003  # A step of up to this much incurs no debt.
DEBT_PER_SECOND = 5
TOLERATED_DEBT = 0.1  # So that an occasional costly attempt leaves the sort order alone.
MAX_DEBT = 2  # So that work which held up nobody is soon forgiven.
# Failed attempts are cheap, but thousands in a row are not. This many are free, and a few more each second.
FREE_FAILURES, FREE_FAILURES_PER_SECOND = 500, 100
CHEAP_FAILURE = 0.00025  # One that costs more counts as several.
FAILURE_COST = 0.005


class Shares:
    def __init__(self) -> None:
        self._clock = 0.0
        self._paid_at: dict[Hashable, float] = {}
        self._resting: Heap[Hashable] = Heap()
        self._in_debt: Heap[Hashable] = Heap()
        self._failing: Heap[Hashable] = Heap()
        self._forgotten_at: dict[Hashable, float] = {}  # When none of its failures counts any more.

    def rank(self, bucket: Hashable) -> float:
        """0 for a bucket that is within its share. Resting ones take turns."""
        return self._paid_at[bucket] if bucket in self._resting else 0

    def charge(self, bucket: Hashable, cost: float) -> None:
        owed = max(self._paid_at.get(bucket, 0) - self._clock, 0) + DEBT_PER_SECOND * (cost - ORDINARY_COST)
        paid_at = self._paid_at[bucket] = self._clock + min(owed, MAX_DEBT + cost)
        self._in_debt.push(bucket, paid_at)
        if owed > TOLERATED_DEBT:
            self._resting.push(bucket, paid_at - TOLERATED_DEBT)

    def failed(self, bucket: Hashable, cost: float) -> None:
        """An attempt came to nothing."""
        remembered = max(self._forgotten_at.get(bucket, 0) - self._clock, 0) * FREE_FAILURES_PER_SECOND
        if remembered >= FREE_FAILURES:
            self.charge(bucket, FAILURE_COST)
        else:
            remembered += max(min(cost, ORDINARY_COST) / CHEAP_FAILURE, 1)
            self._forgotten_at[bucket] = self._clock + remembered / FREE_FAILURES_PER_SECOND
            self._failing.push(bucket, self._forgotten_at[bucket])

    def advance(self, seconds: float) -> Iterator[Hashable]:
        """Yields the buckets whose rest is over."""
        if not (self._paid_at or self._forgotten_at):
            return
        self._clock += seconds
        while (bucket := self._resting.pop_up_to(self._clock)) is not None:
            yield bucket
        while (bucket := self._in_debt.pop_up_to(self._clock)) is not None:
            del self._paid_at[bucket]
        while (bucket := self._failing.pop_up_to(self._clock)) is not None:
            del self._forgotten_at[bucket]
