"""A bounded cache. Its keys come from users' pods, so there is no end to them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Generic, TypeVar

V = TypeVar("V")


@dataclass(slots=True)
class _Slot(Generic[V]):
    key: Hashable
    value: V
    used_at: int


class Lru(Generic[V]):
    """When full, it drops the least recently used of three entries that it picks at random.

    To drop the very oldest would make every look-up miss, once keys that come in turn outnumber the slots.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._slots: list[_Slot[V]] = []
        self._by_key: dict[Hashable, _Slot[V]] = {}
        self._uses = 0
        self._random = Random(0)

    def __iter__(self) -> Iterator[V]:
        return iter([slot.value for slot in self._slots])

    def get(self, key: Hashable, build: Callable[[], V]) -> V:
        if (slot := self._by_key.get(key)) is None:
            value = build()
            slot = self._by_key[key] = _Slot(key, value, 0)
            self._make_room_for(slot)
        slot.used_at = self._uses = self._uses + 1
        return slot.value

    def peek(self, key: Hashable) -> V | None:
        """The value, if it is kept. This counts as no use of it."""
        slot = self._by_key.get(key)
        return None if slot is None else slot.value

    def clear(self) -> None:
        self._slots.clear()
        self._by_key.clear()

    def _make_room_for(self, slot: _Slot[V]) -> None:
        slots = self._slots
        if len(slots) < self._limit:
            slots.append(slot)
            return
        at = min(self._random.choices(range(len(slots)), k=3), key=lambda each: slots[each].used_at)
        self._by_key.pop(slots[at].key, None)
        slots[at] = slot
