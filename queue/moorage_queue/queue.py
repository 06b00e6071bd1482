"""The queue's state machine. Every entry is in exactly one place, and only `_move` changes which.

add ─► gated ─► active ─► in flight ─► (removed)
                ▲   ▲       │     │
                │  backoff ◄┘     ▼
                │   ▲    error   unschedulable
                └───┴─────────────┘ an event that a refuser's hint accepts
"""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from itertools import count
from operator import attrgetter
from typing import Any, Generic

from moorage_queue.backlog import MOVE_WORK, PER_JOB, PER_TURN, Backlog, Meter, PlainMeter
from moorage_queue.buckets import Buckets
from moorage_queue.calls import Calls
from moorage_queue.entry import Entry, Place, Signal, T, Topics
from moorage_queue.flight import FlightLog
from moorage_queue.heap import Heap
from moorage_queue.parked import ParkedEntries
from moorage_queue.shares import ORDINARY_COST, Shares

# A failed attempt's backoff is at least this many times what the attempt cost, up to the limit in seconds.
BACKOFF_PER_COST, MAX_COST_BACKOFF = 20, 300
MAX_DEFERRALS = 100
_PARKED = (Place.UNSCHEDULABLE, Place.GATED)


class SchedulingQueue(Generic[T]):
    """`order` gives an item's sort key. `gate` names who holds an item out, if anyone does.
    `likeness` gives all that a refuser's hints read of an item, or None if that is not known.
    `awaits` gives the topics of the signals that may lift that refusal, or None if any signal may.
    `lane_of` may put an item in a lane. Lanes go in the order of `lane_rank`, whatever their items' sort keys.

    The queue has no clock: `tick` tells it the time. `sweep_after` is a safety net against a wrong hint.
    """

    def __init__(
        self,
        order: Callable[[T], Any],
        gate: Callable[[T], Hashable | None],
        initial_backoff: float = 1,
        max_backoff: float = 10,
        sweep_after: float | None = 300,
        likeness: Callable[[Hashable, T], Hashable] = lambda refuser, item: None,
        awaits: Callable[[Hashable, T], Topics | None] = lambda refuser, item: None,
        meter: Meter | None = None,
        lane_of: Callable[[T], Hashable] = lambda item: None,
        lane_rank: Callable[[Hashable], Any] = lambda lane: 0,
    ) -> None:
        self.incoming: Counter[tuple[str, str]] = Counter()  # Moves so far, by place and cause.
        self._order, self._gate = order, gate
        self._initial_backoff, self._max_backoff = initial_backoff, max_backoff
        self._sweep_after = sweep_after
        self._now = 0.0
        self._arrivals = count()
        self._entries: dict[str, Entry[T]] = {}
        self._sizes: Counter[Place] = Counter()
        self._shares = Shares()
        self._awaited: deque[Entry[T]] = deque()
        self._active: Buckets[T] = Buckets(self._shares.rank, lane_rank)
        self._lane_of, self._lane_rank = lane_of, lane_rank
        self._deferrals = 0  # In a row.
        self._backoff: Heap[Entry[T]] = Heap()
        self._early: Heap[Entry[T]] = Heap()  # Those in backoff that may go when nothing is active.
        self._meter = meter or PlainMeter()
        self._caught_up_at = 0  # On the meter.
        self._backlog = Backlog(self._meter)
        self._overdue = False  # The last `tick` had more to do than it could.
        self._parked: ParkedEntries[T] = ParkedEntries(likeness, awaits, self._meter)
        self._flights: FlightLog[T] = FlightLog()
        self._calls: Calls[T] = Calls(self._meter, self._backlog, self._wake, self._line_up, self._step_out)

    # Looking.

    def get(self, key: str) -> Entry[T] | None:
        return self._entries.get(key)

    def __iter__(self) -> Iterator[Entry[T]]:
        return iter(self._entries.values())

    def counts(self) -> dict[str, int]:
        return {place.value: self._sizes[place] for place in Place if place is not Place.IN_FLIGHT}

    @property
    def is_listening(self) -> bool:
        """Whether an event could wake anything, now or when it comes back from a flight."""
        return len(self._entries) > self._sizes[Place.ACTIVE] + self._sizes[Place.BACKOFF]

    @property
    def is_behind(self) -> bool:
        """Whether some entries may still be due to be woken. Each `pop` and `tick` wakes more of them."""
        return self._overdue or bool(self._backlog.jobs or self._calls.passing)

    def is_in_line(self, entry: Entry[T]) -> bool:
        """Whether it is parked, but an event that may help it is on its way through the entries before it."""
        return self._calls.will_reach(entry)

    @property
    def only_debtors_are_ready(self) -> bool:
        """Whether there are active entries, and all are in buckets that have had more than their share."""
        entry = self._active.first()
        return entry is not None and not self._awaited and bool(self._shares.rank(entry.bucket))

    @property
    def events_kept(self) -> int:
        return len(self._flights)

    @property
    def deadline(self) -> float | None:
        """When `tick` next has something to do."""
        times = [self._now] if self.is_behind else []
        if first := self._backoff.first():
            times.append(first[1])
        if self._sweep_after is not None and (oldest := self._parked.oldest()):
            times.append(oldest[1] + self._sweep_after)
        return min(times, default=None)

    # Items come, change and go.

    def add(self, key: str, item: T, bucket: Hashable = "") -> None:
        entry = self._entries[key] = Entry(key, item, self._now, next(self._arrivals), bucket)
        entry.order, entry.lane = (self._order(item), entry.arrival), self._lane_of(item)
        self._enter(entry, *self._admit(entry, Place.ACTIVE), "PodAdd")

    def update(self, key: str, item: T, *, wake: bool) -> None:
        """With `wake`, the item changed in a way that may lift any refusal."""
        entry = self._entries[key]
        entry.item = item
        if not wake:
            return
        entry.order = (self._order(item), entry.arrival)
        self._change_lane(entry)
        if entry.place is Place.IN_FLIGHT:
            entry.recalled_to = entry.recalled_to or Place.BACKOFF
        else:
            self._wake(entry, Place.ACTIVE if entry.place is Place.ACTIVE else Place.BACKOFF, "PodUpdate")

    def rank_again(self, lanes: Iterable[Hashable] | None) -> None:
        """These lanes' ranks have changed. With None, any item may also belong in another lane."""
        if lanes is None:
            for entry in self._entries.values():
                self._change_lane(entry)
            lanes = {entry.lane for entry in self._entries.values()}
        for lane in lanes:
            self._active.rank_lane_again(lane)

    def _change_lane(self, entry: Entry[T]) -> None:
        """One that is in flight may be waiting in its lane for a further step, so it stays there."""
        if entry.place is not Place.IN_FLIGHT and (lane := self._lane_of(entry.item)) != entry.lane:
            if entry.place is Place.ACTIVE:
                self._active.discard(entry)
            was_on_call = self._calls.end(entry)
            entry.lane = lane
            if entry.place is Place.ACTIVE:
                self._active.push(entry)
            elif was_on_call:
                self._wake(entry, Place.BACKOFF, "PodUpdate")
            else:
                self.refile(entry.key)

    def in_order(self, keys: Iterable[str]) -> Iterator[Entry[T]]:
        """As they would go if all were ready, and no bucket were in debt. Gated entries are left out."""
        entries = [each for key in keys if (each := self._entries.get(key)) and each.place is not Place.GATED]
        ranks = {lane: self._lane_rank(lane) for lane in {each.lane for each in entries} - {None}}
        entries.sort(key=attrgetter("order"))
        laned = sorted((each for each in entries if each.lane is not None), key=lambda each: ranks[each.lane])
        return heapq.merge((each for each in entries if each.lane is None), laned, key=attrgetter("order"))

    def refile(self, key: str) -> None:
        """Its likeness may have changed."""
        if (entry := self._entries.get(key)) and entry.place in _PARKED:
            self._parked.refile(entry)
            # An event that is not worked off would look for it in its former place.
            if self._backlog.jobs or self._calls.on_call or self._calls.passing:
                self._wake(entry, Place.BACKOFF, "PodUpdate")

    def remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._leave(entry)

    # Attempts.

    def pop(self) -> Entry[T] | None:
        """The entry whose attempt begins now or, after `resume`, goes on."""
        self._backlog.spare = PER_TURN
        if self._overdue or self._backlog.jobs:
            self._catch_up()
        if self._awaited:
            return self._awaited.popleft()
        entry = self._next_awake()
        # Entries are woken in sort order, so those of the lane whose turn it is may be still to come.
        if entry and entry.lane is not None and self._backlog.jobs and self._deferrals < MAX_DEFERRALS:
            self._deferrals += 1
            return None
        self._deferrals = 0
        if entry is not None and entry.place is Place.IN_FLIGHT:
            self._active.discard(entry)
            return entry
        return entry and self._take_off(entry)

    def _next_awake(self) -> Entry[T] | None:
        end = self._meter.total + PER_TURN
        while self._meter.total < end:
            if self._calls.passing:
                self._calls.pass_on()
            elif (entry := self._next_in_turn()) in self._calls.on_call and entry:
                self._calls.ask_again(entry)
            else:
                return entry
        self._overdue = True
        return None

    def _next_in_turn(self) -> Entry[T] | None:
        entry = self._active.first()
        if (
            (entry is None or self._shares.rank(entry.bucket))
            and (early := self._early.first())
            and early[0].bucket not in self._active.paused
        ):
            entry = entry if entry and self._shares.rank(early[0].bucket) else early[0]
        return entry

    def pause(self, buckets: Set[Hashable]) -> None:
        """`pop` passes over these buckets, until a later call leaves them out."""
        self._active.pause(buckets)

    def resume(self, entry: Entry[T], *, at_once: bool = False) -> None:
        """Its attempt needs another step. It stays in flight, and `pop` gives it again even if it is removed.

        With `at_once` it does not wait for its bucket's turn, since entries of other buckets may wait for it.
        """
        if at_once:
            self._awaited.append(entry)
        else:
            self._active.push(entry)

    def charge(self, entry: Entry[T], cost: float) -> None:
        """A step of its attempt took this many seconds' work."""
        if cost > ORDINARY_COST:
            self._shares.charge(entry.bucket, cost)
            self._active.rank_again(entry.bucket)
        self._pay_off(cost)

    def _pay_off(self, seconds: float) -> None:
        for bucket in self._shares.advance(seconds):
            self._active.rank_again(bucket)

    def take(self, key: str) -> Entry[T] | None:
        """Pop this entry out of turn, unless it is gated or in flight already."""
        entry = self._entries.get(key)
        return (
            None if entry is None or entry.place in (Place.GATED, Place.IN_FLIGHT) else self._take_off(entry)
        )

    def put_back(self, key: str) -> None:
        """It was popped, but its attempt is yet to be made."""
        entry = self._entries[key]
        entry.attempts -= 1
        self._move(entry, Place.ACTIVE, {}, "PutBack")

    def _take_off(self, entry: Entry[T]) -> Entry[T]:
        entry.attempts += 1
        entry.recalled_to = None
        self._move(entry, Place.IN_FLIGHT, {}, "")
        return entry

    def refuse(
        self, key: str, refusers: Mapping[Hashable, bool], *, may_go_early: bool = True, cost: float = 0
    ) -> None:
        """The attempt was refused. Each refuser is given with whether its refusal was Pending."""
        entry = self._entries[key]
        entry.errors, entry.refusers, entry.may_go_early = 0, refusers, may_go_early
        if not all(refusers.values()):
            entry.refusals += 1
            entry.ready_at = self._now + self._backoff_after(entry.refusals)
            self._pay_for_failure(entry, cost)
        verdicts = {entry.recalled_to}
        if not self._backlog.finish_now(self._replay(entry, verdicts)):
            verdicts.add(Place.BACKOFF)  # To try it again is cheaper than to ask about all that it missed.
        if any(verdicts):
            self._wake(
                entry, Place.ACTIVE if Place.ACTIVE in verdicts else Place.BACKOFF, "ScheduleAttemptFailure"
            )
        else:
            self._move(entry, Place.UNSCHEDULABLE, refusers, "ScheduleAttemptFailure")

    def _replay(self, entry: Entry[T], verdicts: set[Place | None]) -> Iterator[None]:
        best = Place.ACTIVE if any(entry.refusers.values()) else Place.BACKOFF
        for verdict in self._flights.replay(entry):
            self._meter.add(1 + len(entry.refusers))
            verdicts.add(verdict)
            if verdict is best:
                return
            yield

    def fail(self, key: str, cost: float = 0, stretch: float = 1) -> None:
        """The attempt ended in an error, so no event is needed for the next. `stretch` multiplies the backoff."""
        entry = self._entries[key]
        entry.errors += 1
        entry.may_go_early = False
        entry.ready_at = self._now + stretch * self._backoff_after(entry.errors)
        self._pay_for_failure(entry, cost)
        self._move(entry, Place.BACKOFF, {}, "ScheduleAttemptFailure")

    # Waking.

    def notify(self, signal: Signal[T]) -> None:
        self._flights.record(signal)
        if shelves := self._parked.shelves_for(signal):
            answers = self._parked.ask(signal, shelves, self._parked.parkings)
            self._backlog.begin(self._calls.deliver(signal, answers))

    def activate(self, key: str) -> None:
        entry = self._entries.get(key)
        if entry is None or entry.place is Place.ACTIVE:
            return
        if entry.place is Place.IN_FLIGHT:
            entry.recalled_to = Place.ACTIVE
        else:
            self._wake(entry, Place.ACTIVE, "ForceActivate")

    def tick(self, now: float) -> None:
        self._pay_off(max(now - self._now, 0))
        self._now = now
        self._backlog.spare, self._overdue = PER_TURN, True
        self._expire(PER_TURN)
        self._backlog.work_off(PER_JOB)

    def _catch_up(self) -> None:
        """While entries are ready, the backlog gets as much work as all else has had since its last slice."""
        units = PER_TURN
        if self._active.first() or self._early.first():
            units = min(max(self._meter.total - self._caught_up_at, PER_JOB), PER_TURN)
        if self._overdue:
            self._expire(PER_TURN)
        self._backlog.work_off(units)
        self._caught_up_at = self._meter.total

    def _expire(self, units: int) -> None:
        """End the backoffs that are served, and sweep."""
        end, now, sweep_after = self._meter.total + units, self._now, self._sweep_after
        while self._meter.total < end:
            if entry := self._backoff.pop_up_to(now):
                self._meter.add(MOVE_WORK)
                if entry in self._calls.on_call:
                    self._early.discard(entry)
                    self._active.push(entry)
                else:
                    self._move(entry, Place.ACTIVE, {}, "BackoffComplete")
            elif sweep_after and (oldest := self._parked.oldest()) and oldest[1] + sweep_after <= now:
                self._wake(oldest[0], Place.BACKOFF, "UnschedulableTimeout")
            else:
                self._overdue = False
                return

    def _line_up(self, entry: Entry[T], not_before: float) -> None:
        """Give a parked entry a turn, as if it were woken."""
        if not_before <= self._now or entry.lane is not None:
            self._active.push(entry)
        else:
            self._backoff.push(entry, not_before)
            self._early.push(entry, entry.order)

    def _step_out(self, entry: Entry[T]) -> None:
        if entry in self._backoff:
            self._backoff.discard(entry)
            self._early.discard(entry)
        else:
            self._active.discard(entry)

    def _wake(self, entry: Entry[T], place: Place, cause: str) -> None:
        self._meter.add(MOVE_WORK)
        if entry.ready_at <= self._now or (entry.lane is not None and entry.may_go_early):
            place = Place.ACTIVE  # Out of backoff it would go in sort order, and not in its lane's turn.
        self._move(entry, *self._admit(entry, place), cause)

    def _admit(self, entry: Entry[T], place: Place) -> tuple[Place, Mapping[Hashable, bool]]:
        holder = self._gate(entry.item)
        return (place, {}) if holder is None else (Place.GATED, {holder: False})

    def _backoff_after(self, failures: int) -> float:
        return min(self._initial_backoff * 2.0 ** min(failures - 1, 62), self._max_backoff)

    def _pay_for_failure(self, entry: Entry[T], cost: float) -> None:
        self._shares.failed(entry.bucket, cost)
        self._active.rank_again(entry.bucket)
        seconds = min(cost * BACKOFF_PER_COST, MAX_COST_BACKOFF)
        entry.was_costly = seconds > self._initial_backoff
        if entry.was_costly:
            entry.ready_at, entry.may_go_early = max(entry.ready_at, self._now + seconds), False

    # Places.

    def _move(self, entry: Entry[T], place: Place, refusers: Mapping[Hashable, bool], cause: str) -> None:
        self._leave(entry)
        if entry.place is Place.IN_FLIGHT:
            entry.lane = self._lane_of(entry.item)
        self._enter(entry, place, refusers, cause)

    def _leave(self, entry: Entry[T]) -> None:
        self._sizes[entry.place] -= 1
        if entry.place is Place.ACTIVE:
            self._active.discard(entry)
        elif entry.place is Place.BACKOFF:
            self._backoff.discard(entry)
            self._early.discard(entry)
        elif entry.place in _PARKED:
            self._calls.end(entry)
            self._parked.remove(entry)
        else:
            self._flights.land(entry)

    def _enter(self, entry: Entry[T], place: Place, refusers: Mapping[Hashable, bool], cause: str) -> None:
        entry.place, entry.refusers = place, refusers
        self._sizes[place] += 1
        if place is Place.IN_FLIGHT:
            self._flights.take_off(entry)
            return
        self.incoming[place.value, cause] += 1
        if place is Place.ACTIVE:
            self._active.push(entry)
        elif place is Place.BACKOFF:
            self._backoff.push(entry, entry.ready_at)
            if entry.may_go_early:
                self._early.push(entry, entry.order)
        else:
            self._parked.add(entry, self._now)
