"""Keeps a stream of small jobs from starving a large one, and lets past those that will be done in time."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from moorage import Job, Node, Nodes, Plugin, Pod, Refusal, Scores, Status, Watch
from moorage_plugins.reservations.limits import end_of
from moorage_plugins.reservations.soonest import Soonest, Spot

MAX_CANDIDATES = 10  # Jobs for which room is sought in one go.
RETRY_SECONDS = 60  # For a job that could get no reservation.
MAX_NAMED = 8
RESERVED_ON = "Room is reserved for it on"
DEVICES_RESERVED = Status.unresolvable("node(s) have their devices reserved for another job")


@dataclass(frozen=True, slots=True)
class _Reservation:
    job: str  # As messages name it.
    spots: list[Spot]
    start: float  # Infinite if no limits tell.
    applies_to: Callable[[Pod], bool]

    @property
    def pod(self) -> Pod:
        return self.spots[0].pod

    @property
    def nodes(self) -> dict[str, str]:
        """By the key of the pod."""
        return {each.pod.key: each.wait.node_name for each in self.spots}


class Reservations(Plugin):
    """Holds the room that will be free soonest for the first job in the queue that has waited long enough."""

    reserve_after_seconds: Annotated[float, Meta(ge=0)] = 600

    def __init__(self) -> None:
        self._soonest = Soonest(self.cluster, self.scheduler)
        self._waiting: dict[str, float] = {}  # By key, when each becomes overdue.
        self._due: list[tuple[float, str]] = []  # A heap of the same.
        self._overdue: dict[str, int] = {}  # Their priorities, by age, which is nearly the queue's order.
        self._hopeless: set[Hashable] = set()  # Jobs, or for lone pods their specs, until the next retry.
        self._retry_at: float | None = None  # Its earliest time, until a pod's change sets the timer.
        self._current: _Reservation | None = None
        self._nodes: dict[str, str] = {}  # Its `nodes`.
        self._told: list[
            str
        ] = []  # Until the first review, the pods that had a reservation before a restart.
        self._started = self._is_reviewing = False

    def start(self) -> None:
        pods = self.cluster.all(Pod)
        self._told = [key for key in self._waiting if _was_told_of_room(pods[key])]
        self._started = True
        self._note_overdue()

    def watches(self) -> Iterable[Watch[Any]]:
        return [Watch(Pod, self._pod_changed), Watch(Node, self._node_changed), Watch(Job)]

    def pre_filter(self, pod: Pod) -> Status | None:
        return None if self._wants_reserved_devices(pod) or self._may_delay(pod) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if self._wants_reserved_devices(pod):
            yield nodes.named(self._nodes.values()), DEVICES_RESERVED

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        if self._may_delay(pod):
            yield nodes.named(self._nodes.values()).astype(int)

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        yield "reserved for another job" if ranks[0] else "not reserved"

    def _wants_reserved_devices(self, pod: Pod) -> bool:
        """A hold keeps devices only once all of them are free, so until then other claims stay off its node."""
        current = self._current
        if not (current and pod.spec.resource_claims and current.pod.spec.resource_claims):
            return False
        return pod.key not in self._nodes and current.applies_to(pod)

    def _may_delay(self, pod: Pod) -> bool:
        """It may take the reserved room though it would not end in time, so that is its last choice."""
        if (current := self._current) is None:
            return False
        outranks = self.scheduler.outranks(pod, [each.pod for each in current.spots])
        return outranks and self._ends_after(pod, current.start)

    def _ends_after(self, pod: Pod, start: float) -> bool:
        return start == math.inf or end_of(self.cluster, pod, self.scheduler.now) > start

    def describe_pending(self, pod: Pod) -> str | None:
        if (current := self._current) is None:
            return None
        if pod.key in self._nodes:
            names = sorted(set(self._nodes.values()))
            where = ", ".join(names[:MAX_NAMED]) + f" and {len(names) - MAX_NAMED} more" * (
                len(names) > MAX_NAMED
            )
            when = (
                f", and it is expected to start by {_time_text(current.start)}"
                if 0 < current.start < math.inf
                else ""
            )
            return f"{RESERVED_ON} {where}{when}."
        if not current.applies_to(pod):
            return None
        nodes = (self.cluster.get(Node, name) for name in list(self._nodes.values())[: 8 * MAX_NAMED])
        name = next((node.name for node in nodes if node and self._has_room(pod, node)), None)
        return name and f"The room on {name} is reserved for {current.job}."

    def _has_room(self, pod: Pod, node: Node) -> bool:
        requested = partial(self.cluster.requested_on, node.name)
        return all(
            requested(name) + amount <= node.allocatable.get(name, 0) for name, amount in pod.requests.items()
        )

    # When to look again.

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        self._set_retry()
        waits = new is not None and not (new.node_name or new.finished or new.terminating)
        if waits and pod.spec.scheduler_name == self.scheduler.profile and pod.key not in self._waiting:
            self._begin_wait(pod)
        elif not waits and self._waiting.pop(pod.key, None) is not None:
            self._overdue.pop(pod.key, None)
        if self._current is None:
            if self._overdue and not waits:
                self._review_soon()
        elif pod.key in self._nodes:
            is_same = waits and old and old.spec == pod.spec and self.scheduler.held_node(pod.key)
            if not is_same or self.scheduler.verdict(self._current.pod):
                self._review_soon()
        elif pod.node_name and self._bears_on(self._current, old, new):
            self._review_soon()

    def _bears_on(self, current: _Reservation, old: Pod | None, new: Pod | None) -> bool:
        pod = new or old
        assert pod is not None
        has_left, has_come = new is None or new.finished, not (old and old.node_name)
        if not (has_left or has_come or (old and old.status.start_time != pod.status.start_time)):
            return False
        if pod.node_name in self._nodes.values():
            return not (has_left and self._only_gains(current))
        if not has_left:
            return has_come and self.scheduler.verdict(current.pod) is not None
        if (
            current.pod.spec.resource_claims
        ):  # To compare a node takes trials, which are too dear for each event.
            return False
        last, node = max(current.spots, key=lambda each: each.wait), self.cluster.get(Node, pod.node_name)
        wait = self._soonest.wait_on(last.pod, node) if node else None
        return wait is not None and wait < last.wait

    def _only_gains(self, current: _Reservation) -> bool:
        """Whether a pod's leaving has made the best node for a lone pod better, with still no start to tell."""
        [spot, *others] = current.spots
        node = self.cluster.get(Node, spot.wait.node_name)
        if others or spot.wait.until < math.inf or node is None:
            return False
        wait = self._soonest.wait_on(spot.pod, node)
        if wait is None or 0 < wait.until < math.inf:
            return False
        current.spots[0] = Spot(spot.pod, wait)
        return True

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._overdue and not (
            old and new and (old.spec, old.labels, old.allocatable) == (new.spec, new.labels, new.allocatable)
        ):
            self._hopeless.clear()
            self._review_soon()

    def _begin_wait(self, pod: Pod) -> None:
        made = pod.metadata.creation_timestamp
        due = self._waiting[pod.key] = (
            made.timestamp() if made else self.scheduler.now
        ) + self.reserve_after_seconds
        heapq.heappush(self._due, (due, pod.key))
        if self._started and self._due[0][1] == pod.key:
            self._note_overdue()

    def _note_overdue(self) -> None:
        """Only a more urgent job takes a reservation over. Teams' turns change all the time, and would starve it."""
        now, current = self.scheduler.now, self._current
        while self._due and self._due[0][0] <= now:
            due, key = heapq.heappop(self._due)
            if self._waiting.get(key) == due:
                self._overdue[key] = self.cluster.all(Pod)[key].priority
                if current is None or self._overdue[key] > current.pod.priority:
                    self._review_soon()
        if self._due:
            self.scheduler.after(self._due[0][0] - now, "overdue", self._note_overdue)

    def _review_soon(self) -> None:
        if self._started and not self._is_reviewing:
            self._is_reviewing = True
            self.scheduler.when_applied(self._review)

    def _set_retry(self) -> None:
        """While no pod changes nobody takes any room, so a quiet cluster costs nothing."""
        if self._retry_at is not None:
            self.scheduler.after(self._retry_at - self.scheduler.now, "retry", self._retry)
            self._retry_at = None

    def _retry(self) -> None:
        self._hopeless.clear()
        self._review_soon()

    # Choosing the job and its room.

    def _awaits_bindings(self) -> bool:
        """No trial frees the devices of a pod that is still being bound, so its node would look useless."""
        current, stored = self._current, self.cluster.all(Pod)
        if not (current and current.pod.spec.resource_claims):
            return False
        own = filter(None, map(self.cluster.pods.get, self._nodes))
        there = (each for name in set(self._nodes.values()) for each in self.cluster.pods_on(name))
        return any(
            each.spec.resource_claims and not stored.get(each.key, each).node_name for each in (*own, *there)
        )

    def _review(self) -> None:
        if self._awaits_bindings():
            self._is_reviewing = False
            self.scheduler.after(1, "more", self._review_soon)
            return
        self._is_reviewing, former, found, tried = False, self._current, None, 0
        self._current = None  # So that its own holds are in nobody's way meanwhile.
        for pod in self._candidates(former):
            together = self.scheduler.together(pod)
            job = (pod.namespace, together.name) if together else repr((pod.namespace, pod.spec, pod.labels))
            if job in self._hopeless or (together and together.refusal) or self.scheduler.nominated_node(pod):
                continue
            pods = together.pods[-together.needed :] if together else [pod]
            if spots := not self.scheduler.verdict(pod) and self._soonest.find(
                pods, together.within if together else None
            ):
                found = self._reservation(together.name if together else f"pod {pod.name}", spots)
                break
            if not self._hopeless:
                self._retry_at = self.scheduler.now + RETRY_SECONDS
            self._hopeless.add(job)
            if (tried := tried + 1) == MAX_CANDIDATES:
                self.scheduler.after(1, "more", self._review_soon)
                break
        self._replace(former, found)

    def _holder(self, former: _Reservation | None) -> Pod | None:
        """The queue's order has changed since it was chosen, so after a restart only its message tells."""
        told, self._told = self._told, []
        if former is None:
            return next(self.scheduler.in_queue_order(key for key in told if key in self._overdue), None)
        return self.cluster.get(Pod, former.pod.key) if former.pod.key in self._waiting else None

    def _candidates(self, former: _Reservation | None) -> Iterator[Pod]:
        holder = self._holder(former)
        if holder and holder.key not in self.cluster.pods:
            priority = holder.priority
            if max(self._overdue.values(), default=priority) > priority:
                yield from self.scheduler.in_queue_order(
                    key for key, each in self._overdue.items() if each > priority
                )
            yield holder
        yield from self.scheduler.in_queue_order(self._overdue)

    def _reservation(self, name: str, spots: list[Spot]) -> _Reservation:
        start, priority = max(each.wait.until for each in spots), max(each.pod.priority for each in spots)
        pods = [each.pod for each in spots]

        def applies_to(pod: Pod) -> bool:
            if self._current is None or pod.priority > priority or self.scheduler.outranks(pod, pods):
                return False
            return self._ends_after(pod, start)

        return _Reservation(f"{name} of the namespace {spots[0].pod.namespace}", spots, start, applies_to)

    def _replace(self, former: _Reservation | None, found: _Reservation | None) -> None:
        scheduler, nodes = self.scheduler, found.nodes if found else {}
        is_held = all(scheduler.held_node(key) == name for key, name in nodes.items())
        if former and found and is_held and (nodes, found.start) == (self._nodes, former.start):
            self._current = _Reservation(found.job, found.spots, found.start, former.applies_to)
            return
        before, self._current, self._nodes = self._nodes, found, nodes
        for key in before.keys() - nodes.keys():
            if (pod := self.cluster.get(Pod, key)) is None or not scheduler.nominated_node(pod):
                scheduler.release(key)
        for spot in found.spots if found else ():
            scheduler.hold(
                spot.pod, spot.wait.node_name, None, applies_to=found.applies_to if found else None
            )
        for each in filter(None, (former, found)):  # So that its message is brought up to date.
            if each.pod.key in self._waiting:
                scheduler.activate(each.pod)


def _was_told_of_room(pod: Pod) -> bool:
    condition = pod.status.condition("PodScheduled")
    return condition is not None and RESERVED_ON in condition.message


def _time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(seconds, 2**37), UTC):%Y-%m-%d %H:%M:%S} UTC"
