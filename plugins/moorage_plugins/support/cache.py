"""A bounded cache that keeps most of its worth when it is too small."""

from collections.abc import Callable, Hashable
from itertools import count
from random import Random
from typing import Generic, TypeVar

V = TypeVar("V")


class SampledCache(Generic[V]):
    """Drops the least recently used of three random entries.

    Parked pods are tried in turn. Dropping the oldest of all would always drop the very entry that is needed next.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: dict[Hashable, V] = {}
        self._used_at: dict[Hashable, int] = {}
        self._keys: list[Hashable] = []
        self._clock, self._random = count(), Random(0)

    def peek(self, key: Hashable) -> V | None:
        return self._values.get(key)

    def get(self, key: Hashable, build: Callable[[], V]) -> V:
        if (value := self._values.get(key)) is None:
            value = self._values[key] = build()
            self._admit(key)
        self._used_at[key] = next(self._clock)
        return value

    def _admit(self, key: Hashable) -> None:
        keys = self._keys
        if len(keys) < self._limit:
            keys.append(key)
            return
        slot = min(self._random.choices(range(len(keys)), k=3), key=lambda each: self._used_at[keys[each]])
        del self._values[keys[slot]], self._used_at[keys[slot]]
        keys[slot] = key
