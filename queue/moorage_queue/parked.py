"""Parked entries, found by who refused them, so that an event costs nothing for the others."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Generic

from moorage_queue.entry import Entry, Signal, T


class ParkedEntries(Generic[T]):
    """Under each refuser, entries are grouped by their `likeness`: its hint answers alike for a whole group."""

    def __init__(self, likeness: Callable[[Hashable, T], Hashable]) -> None:
        self._likeness = likeness
        self._since: OrderedDict[Entry[T], float] = OrderedDict()
        self._groups: dict[Hashable, dict[Hashable, dict[Entry[T], None]]] = {}  # By refuser, then likeness.
        self._filed: dict[Entry[T], list[tuple[Hashable, Hashable]]] = {}

    def add(self, entry: Entry[T], now: float) -> None:
        self._since[entry] = now
        self._file(entry)

    def remove(self, entry: Entry[T]) -> None:
        del self._since[entry]
        self._unfile(entry)

    def refile(self, entry: Entry[T]) -> None:
        self._unfile(entry)
        self._file(entry)

    def _file(self, entry: Entry[T]) -> None:
        self._filed[entry] = [(refuser, self._likeness(refuser, entry.item)) for refuser in entry.refusers]
        for refuser, likeness in self._filed[entry]:
            self._groups.setdefault(refuser, {}).setdefault(likeness, {})[entry] = None

    def _unfile(self, entry: Entry[T]) -> None:
        for refuser, likeness in self._filed.pop(entry):
            groups = self._groups[refuser]
            del groups[likeness][entry]
            if not groups[likeness]:
                del groups[likeness]

    def concerned_by(self, signal: Signal[T]) -> Collection[Entry[T]]:
        """Those that the signal may wake. One of a group is asked for all, unless their likeness is None."""
        found: dict[Entry[T], None] = {}
        if self._since:
            for refuser, hint in signal.hints.items():
                for likeness, group in self._groups.get(refuser, {}).items():
                    if likeness is None or len(group) == 1 or hint(next(iter(group)).item, *signal.details):
                        found.update(group)
        return found

    def oldest(self) -> tuple[Entry[T], float] | None:
        """The entry that has been parked longest, and since when."""
        return next(iter(self._since.items()), None)
