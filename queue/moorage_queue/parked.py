"""Parked entries, filed by who refused them and what they await, so an event costs nothing for the others."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, Generic, NamedTuple

from moorage_queue.backlog import Meter
from moorage_queue.entry import Entry, Place, Signal, T, Topics
from moorage_queue.relay import Line, Relay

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
    lines: dict[Hashable, Line[T]] = field(default_factory=dict)  # By bucket and lane.


# The groups that await one topic, sorted by the amount that they need and then by their number.
_Shelf = list[tuple[float, int, _Group[Any]]]


class _Stay(NamedTuple):
    since: float
    number: int  # Rises with each parking.
    groups: list[_Group[Any]]
    line: Hashable  # This and `order` are as they were when it was filed.
    order: Any


class Answer(NamedTuple):
    """Of a group that a signal may help: the first entry to wake, where to, and a relay for each line."""

    first: Entry[Any]
    place: Place
    relays: list[Relay[Any]]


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
        self._stays[entry] = self._file(entry, now, self.parkings)

    def remove(self, entry: Entry[T]) -> None:
        self._unfile(self._stays.pop(entry))

    def refile(self, entry: Entry[T]) -> None:
        stay = self._stays[entry]
        self._unfile(stay)
        self._stays[entry] = self._file(entry, stay.since, stay.number)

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
    ) -> Iterator[Answer | None]:
        """Yields None after each piece of work that gives no answer. Entries may move meanwhile."""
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

    def _ask_group(self, signal: Signal[T], group: _Group[T], parkings: int) -> Iterator[Answer | None]:
        """One entry's "no" stands for all, but each says "yes" for itself when its turn comes."""
        lines, relays = list(group.lines.values()), []
        is_several = len(lines) > 1 or any(len(line) > 1 for line in lines)
        if is_several and not signal.may_help(group.refuser, lines[0][0][1].item):
            return
        for line in lines:
            relay = Relay(signal, group.refuser, line, partial(self.has_stayed, parkings=parkings))
            yield from relay.advance(self._meter)
            if relay.entry:
                relays.append(relay)
            yield None
        while relays:
            self._meter.add(len(relays))
            first = min(relays, key=attrgetter("order"))
            if (entry := first.entry) is None:
                relays.remove(first)
            elif first.has_stayed(entry) and (place := signal.verdict(group.refuser, entry)):
                yield Answer(entry, place, [each for each in relays if each.entry])
                return
            else:
                yield None
                yield from first.advance(self._meter)

    def _file(self, entry: Entry[T], since: float, number: int) -> _Stay:
        groups, line = (
            [self._group_for(refuser, entry) for refuser in entry.refusers],
            (entry.bucket, entry.lane),
        )
        for group in groups:
            insort(group.lines.setdefault(line, []), (entry.order, entry))
        return _Stay(since, number, groups, line, entry.order)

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

    def _unfile(self, stay: _Stay) -> None:
        for group in stay.groups:
            line = group.lines[stay.line]
            del line[bisect_left(line, (stay.order,))]
            if not line:
                del group.lines[stay.line]
            if not group.lines:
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
