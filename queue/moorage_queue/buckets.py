"""The entries that are ready for an attempt: a heap for each bucket, and a picker that says which goes next."""

from collections.abc import Callable, Hashable, Set
from typing import Any, Generic

from moorage_queue.entry import Entry, T
from moorage_queue.heap import Heap


class Buckets(Generic[T]):
    """`picker` ranks a bucket, lowest first. Among buckets of one rank, the first entry in sort order goes."""

    def __init__(self, picker: Callable[[Hashable], Any]) -> None:
        self._picker = picker
        self._heaps: dict[Hashable, Heap[Entry[T]]] = {}
        self._turns: Heap[Hashable] = Heap()
        self._changed: set[Hashable] = set()  # Buckets whose turn must be worked out again.
        self.paused: Set[Hashable] = frozenset()

    def push(self, entry: Entry[T]) -> None:
        if (heap := self._heaps.get(entry.bucket)) is None:
            heap = self._heaps[entry.bucket] = Heap()
        heap.push(entry, entry.order)
        self._changed.add(entry.bucket)

    def discard(self, entry: Entry[T]) -> None:
        self._heaps[entry.bucket].discard(entry)
        self._changed.add(entry.bucket)

    def rank_again(self, bucket: Hashable) -> None:
        """The picker's answer for it has changed."""
        if bucket in self._heaps:
            self._changed.add(bucket)

    def pause(self, buckets: Set[Hashable]) -> None:
        """These, and no others, get no turn from now on."""
        for bucket in self.paused ^ buckets:
            self.rank_again(bucket)
        self.paused = frozenset(buckets)

    def first(self) -> Entry[T] | None:
        while self._changed:
            bucket = self._changed.pop()
            head = self._heaps[bucket].first()
            if head and bucket not in self.paused:
                self._turns.push(bucket, (self._picker(bucket), head[1]))
            else:
                self._turns.discard(bucket)
            if not head:
                del self._heaps[bucket]
        turn = self._turns.first()
        head = None if turn is None else self._heaps[turn[0]].first()
        return None if head is None else head[0]
