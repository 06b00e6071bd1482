"""What the queue holds, and what it is told."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# What an entry awaits, or what a signal is about. They meet where they share a topic, and the signal's amount
# for it is at least the entry's.
Topics = Mapping[Hashable, float]


class Place(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in flight"


@dataclass(slots=True, eq=False)
class Entry(Generic[T]):
    key: str
    item: T
    queued_at: float
    arrival: int
    bucket: Hashable = ""
    lane: Hashable = None
    order: Any = None
    place: Place = Place.IN_FLIGHT
    attempts: int = 0
    refusals: int = 0  # Wasted attempts in all, which set the backoff after a refusal.
    errors: int = 0  # Errors in a row, which set the backoff after an error.
    may_go_early: bool = True  # Out of backoff, when nothing is active.
    was_costly: bool = False  # Its last failed attempt cost so much that its backoff was lengthened.
    ready_at: float = 0  # When its backoff is served.
    # Who keeps it parked, and for each whether the refusal was Pending.
    refusers: Mapping[Hashable, bool] = field(default_factory=dict)
    # Where to go instead of being parked, because of something that happened to it in flight.
    recalled_to: Place | None = None


@dataclass(slots=True)
class Signal(Generic[T]):
    """An event, with the hint of each refuser that registered for it. True queues an item."""

    name: str
    hints: Mapping[Hashable, Callable[..., bool]]
    cause: str = ""  # The key of the item that brought the event about, which it never wakes.
    details: tuple[Any, ...] = ()  # A hint is given these, after the item.
    unasked: bool = False  # Every hint is taken to say yes.

    def topics(self, refuser: Hashable) -> Topics | None:
        """None if it may concern any entry that this refuser parked."""
        return None

    def may_help(self, refuser: Hashable, item: T) -> bool:
        return self.unasked or self.hints[refuser](item, *self.details)

    def in_vain(self, refuser: Hashable) -> Callable[[T], bool] | None:
        """A test, cheaper than a hint, for items that would be refused again. It holds until anything changes."""
        return None

    def helps(self, refuser: Hashable, entry: Entry[T]) -> bool:
        """A subclass may overrule a hint's yes, by what else it knows of this very entry."""
        return self.may_help(refuser, entry.item)

    def verdict(self, refuser: Hashable, entry: Entry[T]) -> Place | None:
        """Where this refuser's hint sends the entry."""
        if entry.key == self.cause or refuser not in self.hints or not self.helps(refuser, entry):
            return None
        if (is_in_vain := self.in_vain(refuser)) and is_in_vain(entry.item):
            return None
        return Place.ACTIVE if entry.refusers[refuser] else Place.BACKOFF
