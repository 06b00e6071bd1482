"""The events that entries in flight would otherwise miss."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Generic

from moorage_queue.entry import Entry, Place, Signal, T

# One entry may stay in flight for minutes. Past this many events it is simply taken to have missed one.
MAX_SIGNALS = 10_000


class FlightLog(Generic[T]):
    def __init__(self) -> None:
        self._signals: deque[Signal[T]] = deque(maxlen=MAX_SIGNALS)
        self._recorded = 0
        self._left_at: OrderedDict[Entry[T], int] = OrderedDict()  # The value of `_recorded` at take-off.

    def __len__(self) -> int:
        return len(self._signals)

    def take_off(self, entry: Entry[T]) -> None:
        self._left_at[entry] = self._recorded

    def record(self, signal: Signal[T]) -> None:
        if self._left_at:
            self._signals.append(signal)
            self._recorded += 1

    def replay(self, entry: Entry[T]) -> Iterator[Place | None]:
        """Where each event since its take-off would have sent the entry, had it been parked."""
        missed = self._recorded - self._left_at[entry]
        if missed > len(self._signals):
            yield Place.BACKOFF
        for signal in islice(reversed(self._signals), missed):
            verdicts = [signal.verdict(refuser, entry) for refuser in entry.refusers]
            yield Place.ACTIVE if Place.ACTIVE in verdicts else Place.BACKOFF if any(verdicts) else None

    def land(self, entry: Entry[T]) -> None:
        """Release the events that no entry still in flight has missed."""
        del self._left_at[entry]
        needed = self._recorded - next(iter(self._left_at.values()), self._recorded)
        while len(self._signals) > needed:
            self._signals.popleft()
