"""Parked entries, filed by who refused them and what they await, so an event costs nothing for the others."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, NamedTuple

from moorage_queue.backlog import Meter
from moorage_queue.entry import Entry, Place, Signal, T, Topics

# Two topics of the queue's own.
_EVERY_GROUP = object()  # For a signal whose topics are not known.
_ANY_SIGNAL = object()  # For a group whose topics are not known.


@dataclass(slots=True, eq=False)
class _Group(Generic[T]):
    """Entries for which one refuser's hints answer alike."""

    refuser: Hashable
    identity: Hashable
    topics: Topics
    number: int
    entries: dict[Entry[T], None] = field(default_factory=dict)


# The groups that await one topic, sorted by the amount that they need and then by their number.
_Shelf = list[tuple[float, int, _Group[Any]]]


class _Stay(NamedTuple):
    since: float
    number: int  # Rises with each parking.
    groups: list[_Group[Any]]


class ParkedEntries(Generic[T]):
    def __init__(
        self,
        likeness: Callable[[Hashable, T], Hashable],
        awaits: Callable[[Hashable, T], Topics | None],
        meter: Meter,
    ) -> None:
        self.parkings = 0
        self._likeness, self._awaits, self._meter = likeness, awaits, meter
        self._stays: OrderedDict[Entry[T], _Stay] = OrderedDict()
        self._groups: dict[Hashable, _Group[T]] = {}  # By identity.
        self._shelves: dict[Hashable, dict[Hashable, _Shelf]] = {}  # By refuser, then topic.
        self._group_numbers = count()

    def add(self, entry: Entry[T], now: float) -> None:
        self.parkings += 1
        self._stays[entry] = _Stay(now, self.parkings, self._file(entry))

    def remove(self, entry: Entry[T]) -> None:
        self._unfile(entry, self._stays.pop(entry).groups)

    def refile(self, entry: Entry[T]) -> None:
        stay = self._stays[entry]
        self._unfile(entry, stay.groups)
        self._stays[entry] = stay._replace(groups=self._file(entry))

    def oldest(self) -> tuple[Entry[T], float] | None:
        """The entry that has been parked longest, and since when."""
        return next(((entry, stay.since) for entry, stay in self._stays.items()), None)

    def has_stayed(self, entry: Entry[T], parkings: int) -> bool:
        """Whether it has been parked ever since `self.parkings` had that value."""
        return (stay := self._stays.get(entry)) is not None and stay.number <= parkings

    def shelves_for(self, signal: Signal[T]) -> list[tuple[_Shelf, float]]:
        """Where the groups are that the signal may wake, each with the amount that the signal offers."""
        found: list[tuple[_Shelf, float]] = []
        for refuser in signal.hints if self._stays else ():
            if shelves := self._shelves.get(refuser):
                topics = signal.topics(refuser)
                offers = {_EVERY_GROUP: 0.0} if topics is None else {_ANY_SIGNAL: 0, **topics}
                found += [(shelves[topic], amount) for topic, amount in offers.items() if topic in shelves]
        return found

    def ask(
        self, signal: Signal[T], shelves: list[tuple[_Shelf, float]], parkings: int
    ) -> Iterator[tuple[Entry[T], Place] | None]:
        """Yields each entry to wake, and None after any other piece of work. Entries may move in between."""
        asked: set[_Group[T]] = set()
        for shelf, amount in shelves:
            for _, _, group in shelf[: bisect_left(shelf, (amount, math.inf))]:
                if not shelf:
                    break  # Other events have woken them all.
                self._meter.add(1)
                if group not in asked:
                    asked.add(group)
                    yield from self._ask_group(signal, group, parkings)
                yield None

    def _ask_group(
        self, signal: Signal[T], group: _Group[T], parkings: int
    ) -> Iterator[tuple[Entry[T], Place] | None]:
        """One entry's "no" stands for all, but each says "yes" for itself."""
        if len(group.entries) > 1 and not signal.may_help(group.refuser, next(iter(group.entries)).item):
            return
        for entry in list(group.entries):
            self._meter.add(1)
            if self.has_stayed(entry, parkings) and (place := signal.verdict(group.refuser, entry)):
                yield entry, place
            else:
                yield None

    def _file(self, entry: Entry[T]) -> list[_Group[T]]:
        groups = [self._group_for(refuser, entry) for refuser in entry.refusers]
        for group in groups:
            group.entries[entry] = None
        return groups

    def _group_for(self, refuser: Hashable, entry: Entry[T]) -> _Group[T]:
        likeness, awaited = self._likeness(refuser, entry.item), self._awaits(refuser, entry.item)
        topics = {_EVERY_GROUP: 0.0, **({_ANY_SIGNAL: 0} if awaited is None else awaited)}
        # As a frozen set, whose hash is kept: a likeness may be as large as the item.
        identity = frozenset([(refuser, entry if likeness is None else likeness, frozenset(topics.items()))])
        self._meter.add(2 * len(topics))
        if (group := self._groups.get(identity)) is None:
            group = self._groups[identity] = _Group(refuser, identity, topics, next(self._group_numbers))
            shelves = self._shelves.setdefault(refuser, {})
            for topic, amount in topics.items():
                insort(shelves.setdefault(topic, []), (amount, group.number, group))
        return group

    def _unfile(self, entry: Entry[T], groups: list[_Group[T]]) -> None:
        for group in groups:
            del group.entries[entry]
            if not group.entries:
                self._drop(group)

    def _drop(self, group: _Group[T]) -> None:
        del self._groups[group.identity]
        self._meter.add(2 * len(group.topics))
        shelves = self._shelves[group.refuser]
        for topic, amount in group.topics.items():
            shelf = shelves[topic]
            del shelf[bisect_left(shelf, (amount, group.number))]
            if not shelf:
                del shelves[topic]
