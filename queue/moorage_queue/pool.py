"""Parked entries, found by who refused them, so that an event costs nothing for the others."""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable
from typing import Generic

from moorage_queue.entry import Entry, T


class Pool(Generic[T]):
    def __init__(self) -> None:
        self._since: OrderedDict[Entry[T], float] = OrderedDict()
        self._by_refuser: dict[Hashable, dict[Entry[T], None]] = {}

    def add(self, entry: Entry[T], now: float) -> None:
        self._since[entry] = now
        for refuser in entry.refusers:
            self._by_refuser.setdefault(refuser, {})[entry] = None

    def remove(self, entry: Entry[T]) -> None:
        del self._since[entry]
        for refuser in entry.refusers:
            del self._by_refuser[refuser][entry]

    def refused_by(self, refusers: Iterable[Hashable]) -> Collection[Entry[T]]:
        found: dict[Entry[T], None] = {}
        if self._since:
            for refuser in refusers:
                found.update(self._by_refuser.get(refuser, ()))
        return found

    def oldest(self) -> tuple[Entry[T], float] | None:
        """The entry that has been parked longest, and since when."""
        return next(iter(self._since.items()), None)
