"""What the queue holds, and what it is told."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar

T = TypeVar("T")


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
    order: Any = None
    place: Place = Place.IN_FLIGHT
    attempts: int = 0
    refusals: int = 0  # Wasted attempts in all, which set the backoff after a refusal.
    errors: int = 0  # Errors in a row, which set the backoff after an error.
    may_go_early: bool = True  # Out of backoff, when nothing is active.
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

    def verdict(self, entry: Entry[T]) -> Place | None:
        """Where the entry should go. The answer of a Pending refuser wins."""
        verdict = None
        if entry.key != self.cause:
            for refuser, pending in entry.refusers.items():
                hint = self.hints.get(refuser)
                if hint is not None and (pending or verdict is None) and hint(entry.item, *self.details):
                    if pending:
                        return Place.ACTIVE
                    verdict = Place.BACKOFF
        return verdict
