"""A heap from which any key can be taken out."""

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Heap(Generic[K]):
    """Keys by rank, lowest first, and then by arrival. Removed keys linger until they are many."""

    def __init__(self) -> None:
        self._items: list[tuple[Any, int, K]] = []
        self._live: dict[K, tuple[Any, int, K]] = {}
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._live)

    def __contains__(self, key: K) -> bool:
        return key in self._live

    def push(self, key: K, rank: Any) -> None:
        """Add the key, or give it a new rank."""
        item = self._live[key] = (rank, next(self._arrivals), key)
        heapq.heappush(self._items, item)
        if len(self._items) > 2 * len(self._live) + 64:
            self._items = sorted(self._live.values())

    def discard(self, key: K) -> None:
        self._live.pop(key, None)

    def first(self) -> tuple[K, Any] | None:
        """The key with the lowest rank, and that rank."""
        items = self._items
        while items and self._live.get(items[0][2]) is not items[0]:
            heapq.heappop(items)
        return (items[0][2], items[0][0]) if items else None

    def pop_up_to(self, limit: Any) -> K | None:
        """Take out the first key, if its rank is at most `limit`."""
        first = self.first()
        if first is None or first[1] > limit:
            return None
        self.discard(first[0])
        return first[0]
