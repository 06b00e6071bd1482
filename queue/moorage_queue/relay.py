"""An event's way along a line of alike entries, so that room for one does not cost an attempt of each."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic

from moorage_queue.backlog import Meter
from moorage_queue.entry import Entry, Signal, T

STRIDE = 100  # Entries that are passed over between two yields.

# The parked entries of one group, bucket and lane, each after its sort key and in that order.
Line = list[tuple[Any, Entry[T]]]


@dataclass(slots=True, eq=False)
class Relay(Generic[T]):
    signal: Signal[T]
    refuser: Hashable
    line: Line[T]
    has_stayed: Callable[[Entry[T]], bool]  # Parked ever since the event.
    entry: Entry[T] | None = None  # Whose turn it is. None at the end of the line.
    previous: Entry[T] | None = None
    order: Any = None  # Where `entry` stands, or stood.

    @property
    def is_at_the_end(self) -> bool:
        return not self.line or self.line[-1][0] <= self.order

    def advance(self, meter: Meter) -> Iterator[None]:
        """Go on to the next entry that the event may help. The line may change at each yield."""
        self.previous, self.entry, line = self.entry, None, self.line
        while True:
            at = 0 if self.order is None else bisect_right(line, self.order, key=itemgetter(0))
            if at == len(line):
                return
            is_in_vain = self.signal.in_vain(self.refuser)
            for order, entry in line[at : at + STRIDE]:
                self.order = order
                meter.add(1)
                if self.has_stayed(entry) and not (is_in_vain and is_in_vain(entry.item)):
                    self.entry = entry
                    return
            yield

    def will_reach(self, entry: Entry[T]) -> bool:
        return self.has_stayed(entry) and (entry.order, entry) in self.line and entry.order >= self.order
