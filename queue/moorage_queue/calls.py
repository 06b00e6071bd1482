"""Waking parked entries one after another.

Of entries that are alike, an event wakes only the first. The next is on call: it stays parked, but has a turn as
if it were woken. When that comes the hint is asked again, and on a yes it is woken and the one after is on call.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic

from moorage_queue.backlog import MOVE_WORK, Backlog, Meter
from moorage_queue.entry import Entry, Place, Signal, T
from moorage_queue.parked import Answer
from moorage_queue.relay import Relay

# With this many events not yet worked off, hints are no longer asked: an event wakes all that it may concern.
MAX_BACKLOG = 200
MAX_CALLS = 64  # An entry that is on call for this many events is woken, which ends their pile-up.


class Calls(Generic[T]):
    """`line_up` gives a parked entry a turn from the given time on, and `step_out` takes that away."""

    def __init__(
        self,
        meter: Meter,
        backlog: Backlog,
        wake: Callable[[Entry[T], Place, str], None],
        line_up: Callable[[Entry[T], float], None],
        step_out: Callable[[Entry[T]], None],
    ) -> None:
        self.on_call: dict[Entry[T], list[Relay[T]]] = {}
        self.passing: deque[Relay[T]] = deque()  # Their entries have had their turn, or have left.
        self._meter, self._backlog = meter, backlog
        self._wake, self._line_up, self._step_out = wake, line_up, step_out

    def will_reach(self, entry: Entry[T]) -> bool:
        return any(each.will_reach(entry) for each in chain(self.passing, *self.on_call.values()))

    def deliver(self, signal: Signal[T], answers: Iterable[Answer | None]) -> Iterator[None]:
        """Ask about all groups first, and then wake the first of each in their order.

        They want the same thing, so none may pass one before it merely by having served its backoff.
        """
        places: dict[Entry[T], Place] = {}
        in_order: list[tuple[Any, int, Relay[T]]] = []
        for answer in answers:
            for relay in answer.relays if answer else ():
                self._meter.add(2)
                heapq.heappush(in_order, (relay.order, len(in_order), relay))
            if answer and places.get(answer.first) is not Place.ACTIVE:  # That of a Pending refuser wins.
                places[answer.first] = answer.place
            yield
            signal.unasked |= len(self._backlog.jobs) > MAX_BACKLOG
        not_before = 0.0
        while in_order:
            self._meter.add(5)
            relay = heapq.heappop(in_order)[2]
            entry = relay.entry
            assert entry is not None
            if entry in places and relay.has_stayed(entry):
                if places[entry] is Place.BACKOFF and entry.place is Place.UNSCHEDULABLE:
                    entry.ready_at = max(entry.ready_at, not_before)
                    # A backoff that was lengthened by a costly attempt holds up nobody else.
                    if not entry.was_costly:
                        not_before = entry.ready_at
                self._wake(entry, places[entry], signal.name)
            self._call(relay, not_before)
            yield

    def _call(self, relay: Relay[T], not_before: float) -> None:
        """Put its entry on call, unless that has left."""
        entry = relay.entry
        assert entry is not None
        self._meter.add(5)
        if not relay.has_stayed(entry):
            if not relay.is_at_the_end:
                self.passing.append(relay)
        elif calls := self.on_call.get(entry):
            calls.append(relay)
            if len(calls) >= MAX_CALLS:
                self._wake(entry, Place.BACKOFF, relay.signal.name)
        else:
            self.on_call[entry] = [relay]
            self._line_up(entry, not_before)

    def pass_on(self) -> None:
        self._backlog.begin(self._call_next(self.passing.popleft()))

    def _call_next(self, relay: Relay[T]) -> Iterator[None]:
        self._meter.add(1)
        yield from relay.advance(self._meter)
        if relay.entry and (previous := relay.previous):
            holds_up = previous.place is Place.BACKOFF and not previous.was_costly
            self._call(relay, previous.ready_at if holds_up else 0)

    def ask_again(self, entry: Entry[T]) -> None:
        """A hint's "no" stands for the rest of the line, so it ends that relay."""
        calls = self.on_call[entry]
        self._meter.add(MOVE_WORK)
        while calls and not calls[-1].signal.may_help(calls[-1].refuser, entry.item):
            calls.pop()
        self.end(entry)
        for relay in reversed(calls):
            if place := relay.signal.verdict(relay.refuser, entry):
                # The one before it was placed, so to back off would only let later entries have the room.
                if entry.may_go_early and relay.previous and relay.previous.place is Place.IN_FLIGHT:
                    place = Place.ACTIVE
                self._wake(entry, place, relay.signal.name)
                return

    def end(self, entry: Entry[T]) -> bool:
        """Returns whether it was on call."""
        if (calls := self.on_call.pop(entry, None)) is None:
            return False
        self.passing.extend(calls)
        self._step_out(entry)
        return True
