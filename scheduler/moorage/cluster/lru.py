"""A bounded cache. Its keys come from users' pods, so there is no end to them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    def __init__(self, limit: int) -> None:
        self.entries: OrderedDict[Hashable, V] = OrderedDict()
        self._limit = limit

    def get(self, key: Hashable, build: Callable[[], V]) -> V:
        if (value := self.entries.get(key)) is not None:
            self.entries.move_to_end(key)
            return value
        value = self.entries[key] = build()
        if len(self.entries) > self._limit:
            self.entries.popitem(last=False)
        return value
