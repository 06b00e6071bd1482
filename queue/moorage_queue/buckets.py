"""The entries that are ready for an attempt: a heap for each bucket and lane, and pickers that say which goes next."""

from collections.abc import Callable, Hashable, Set
from typing import Any, Generic

from moorage_queue.entry import Entry, T
from moorage_queue.heap import Heap

_Key = tuple[Hashable, Hashable]  # A bucket, and a lane or None.


class Buckets(Generic[T]):
    """`picker` ranks a bucket, lowest first. Among buckets of one rank, the first entry in sort order goes.

    Entries in a lane first compete among themselves, by `lane_picker`. The winner meets the others in sort order.
    """

    def __init__(self, picker: Callable[[Hashable], Any], lane_picker: Callable[[Hashable], Any]) -> None:
        self._picker, self._lane_picker = picker, lane_picker
        self._heaps: dict[_Key, Heap[Entry[T]]] = {}
        self._keys_of_bucket: dict[Hashable, set[_Key]] = {}
        self._keys_of_lane: dict[Hashable, set[_Key]] = {}
        self._turns: Heap[_Key] = Heap()
        self._lane_turns: Heap[_Key] = Heap()
        self._changed: set[_Key] = set()  # Whose turn must be worked out again.
        self.paused: Set[Hashable] = frozenset()

    def push(self, entry: Entry[T]) -> None:
        if (heap := self._heaps.get(key := (entry.bucket, entry.lane))) is None:
            heap = self._heaps[key] = Heap()
            self._keys_of_bucket.setdefault(entry.bucket, set()).add(key)
            self._keys_of_lane.setdefault(entry.lane, set()).add(key)
        heap.push(entry, entry.order)
        self._changed.add(key)

    def discard(self, entry: Entry[T]) -> None:
        self._heaps[key := (entry.bucket, entry.lane)].discard(entry)
        self._changed.add(key)

    def rank_again(self, bucket: Hashable) -> None:
        """The picker's answer for it has changed."""
        self._changed.update(self._keys_of_bucket.get(bucket, ()))

    def rank_lane_again(self, lane: Hashable) -> None:
        self._changed.update(self._keys_of_lane.get(lane, ()))

    def pause(self, buckets: Set[Hashable]) -> None:
        """These, and no others, get no turn from now on."""
        for bucket in self.paused ^ buckets:
            self.rank_again(bucket)
        self.paused = frozenset(buckets)

    def first(self) -> Entry[T] | None:
        while self._changed:
            self._line_up(self._changed.pop())
        turn = self._turns.first()
        if (of_lanes := self._lane_turns.first()) and (turn is None or of_lanes[1][::2] < turn[1]):
            turn = of_lanes
        head = None if turn is None else self._heaps[turn[0]].first()
        return None if head is None else head[0]

    def _line_up(self, key: _Key) -> None:
        (bucket, lane), head = key, self._heaps[key].first()
        turns = self._turns if lane is None else self._lane_turns
        if head is None or bucket in self.paused:
            turns.discard(key)
        elif lane is None:
            turns.push(key, (self._picker(bucket), head[1]))
        else:
            turns.push(key, (self._picker(bucket), self._lane_picker(lane), head[1]))
        if head is None:
            del self._heaps[key]
            for keys, name in ((self._keys_of_bucket, bucket), (self._keys_of_lane, lane)):
                keys[name].remove(key)
                if not keys[name]:
                    del keys[name]
