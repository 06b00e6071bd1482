"""Keeping a member's room on its node, from one pod of that name until the next is placed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from moorage import Cluster, Kind, Object, Pod, Scheduler, StatefulSet, split_ordinal
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.quotas import Charge, Quotas

MAX_TEMPLATE_BYTES = 16_384  # Of the fields that bear on placement, as JSON.
MAX_SECONDS_WITHOUT_POD = 3600


class PriorityClass(Object):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: int = 0
    global_default: bool = False


@dataclass(slots=True)
class _Seat:
    """Of a member that is absent, or whose `preferred` successor waits."""

    pod: Pod
    since: float  # When the member went.
    not_before: float  # When `holdSeconds` begin at the earliest.
    charges: list[Charge]
    has_successor: bool = False


class Seats:
    def __init__(self, cluster: Cluster, scheduler: Scheduler, seconds: float) -> None:
        self.quotas = Quotas()
        self._cluster, self._scheduler, self._seconds = cluster, scheduler, seconds
        self._memory = cluster.index(NodeMemory)
        self._by_set: dict[str, dict[str, _Seat]] = {}
        self._for_pods: set[str] = set()  # The keys of the `required` pods that wait, and so have a seat.
        self._scope: Callable[[int], Callable[[Pod], bool]] = lru_cache(256)(
            partial(partial, self._must_stay_off)
        )
        # By set that has seats, when each member was last made or turned Ready.
        self._changed_at: dict[str, dict[int, float]] = {}
        self._measured: tuple[StatefulSet | None, int] = None, 0  # The last template to be measured.

    def keep(self, key: str, node_name: str, workload: StatefulSet, former: Pod | None) -> None:
        """The member has no placed pod. Hold room for the next one, as far as its namespace may have it."""
        self.drop(key)
        now, noted = self._scheduler.now, self._memory[key].absent_since
        since = now if former or noted is None else noted
        if not self._seconds or key in self._cluster.pods or not will_return(workload, key):
            return
        for pod in self._next_pods(key, workload, former) if now < since + MAX_SECONDS_WITHOUT_POD else ():
            if (charges := self.quotas.take(pod, former)) is not None:
                self._scheduler.hold(pod, node_name, None)
                seat = _Seat(pod, since, now, charges, has_successor=self._successor(key) is not None)
                self._by_set.setdefault(workload.key, {})[key] = seat
                self._review(key)
                return

    def keep_briefly(self, former: Pod, node_name: str) -> None:
        """Nothing tells whether its controller wants another, so the seat is the former pod, for `holdSeconds`."""
        key, now = former.key, self._scheduler.now
        self.drop(key)
        if self._seconds and (charges := self.quotas.take(former, former)) is not None:
            self._scheduler.hold(former, node_name, None)
            self._by_set.setdefault(key.rpartition("-")[0], {})[key] = seat = _Seat(former, now, now, charges)
            self._scheduler.after(self._seconds, (Seats, key), partial(self._end, seat))

    def _end(self, seat: _Seat) -> None:
        key = seat.pod.key
        if self._by_set.get(key.rpartition("-")[0], {}).get(key) is seat:
            self.drop(key)

    def keep_for(self, pod: Pod, node_name: str) -> None:
        """A `required` pod can go nowhere else, so it has a seat for as long as it waits."""
        self._forget(pod.key)
        if self._seconds and not self._scheduler.nominated_node(pod):
            self._for_pods.add(pod.key)
            self._scheduler.hold(pod, node_name, None, applies_to=self._scope(pod.priority))

    def _must_stay_off(self, priority: int, pod: Pod) -> bool:
        """Two waiting `required` pods that no longer fit together would otherwise keep each other out for ever."""
        return pod.priority < priority or (pod.priority == priority and pod.key not in self._for_pods)

    def drop(self, key: str) -> None:
        pod = self._successor(key)
        if self._forget(key) and not (
            pod and self._scheduler.nominated_node(pod)
        ):  # That has replaced the seat.
            self._scheduler.release(key)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not self._by_set:
            return
        set_key, ordinal = split_ordinal(new.key)
        if ordinal is None or set_key not in self._by_set:
            return
        if old is None or _readiness(old) != _readiness(new):
            self._changed_at.setdefault(set_key, {})[ordinal] = self._scheduler.now
        if old is None and (seat := self._by_set[set_key].get(new.key)):
            seat.has_successor = True

    def workload_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        """A scale-down or a deletion frees the seats at once."""
        if old is None or (new and new.ordinals == old.ordinals and not new.terminating):
            return
        for key in [key for key in self._by_set.get(old.key, ()) if not will_return(new, key)]:
            self.drop(key)

    # How long a seat lasts.

    def _review(self, key: str, again: bool = False) -> None:
        workload, now = self._cluster.get(StatefulSet, set_key := split_ordinal(key)[0]), self._scheduler.now
        if workload is None or (seat := self._by_set.get(set_key, {}).get(key)) is None:
            return
        able = self._able_since(workload, key, seat) if again else now
        end = min(
            now + max(self._seconds, 1) if able is None else able + self._seconds,
            seat.since + MAX_SECONDS_WITHOUT_POD,
        )
        if end <= now or (again and not self._still_allowed(seat)):
            self.drop(key)
            return
        self._scheduler.after(end - now, (Seats, key), partial(self._review, key, again=True))
        if again and (entry := self._memory[key]).node:  # So that a restart does not begin the hour anew.
            self._memory[key] = replace(entry, absent_since=seat.since)

    def _still_allowed(self, seat: _Seat) -> bool:
        """By now the quotas' `used` has let go of the former pod, and other pods may have taken its share."""
        self.quotas.give_back(seat.charges)
        charges = self.quotas.take(seat.pod, seat.pod if seat.has_successor else None)
        seat.charges = charges or []
        return charges is not None

    def _able_since(self, workload: StatefulSet, key: str, seat: _Seat) -> float | None:
        """Since when its controller could have made the member, or None while it waits for a lower one."""
        ordinal, since, changed_at = (
            split_ordinal(key)[1] or 0,
            seat.not_before,
            self._changed_at.get(workload.key, {}),
        )
        if workload.spec.pod_management_policy != "OrderedReady":
            return since
        for lower in reversed(range(workload.ordinals.start, ordinal)):
            pod = self._cluster.pods.get(f"{workload.key}-{lower}")
            ready = pod is not None and not pod.terminating and _readiness(pod)
            # One that no kubelet has reported on holds the controller up if it is new.
            if not (lower not in changed_at if ready is None else ready):
                return changed_at.get(ordinal, seat.not_before) if seat.has_successor else None
            if lower in changed_at:
                since = max(since, changed_at[lower] + workload.spec.min_ready_seconds)
        return since

    def _forget(self, key: str) -> bool:
        """Whether it had a seat."""
        if key in self._for_pods:
            self._for_pods.remove(key)
            return True
        set_key = key.rpartition("-")[0]
        if (seat := self._by_set.get(set_key, {}).pop(key, None)) is None:
            return False
        self.quotas.give_back(seat.charges)
        if not self._by_set[set_key]:
            del self._by_set[set_key]
            self._changed_at.pop(set_key, None)
        return True

    def _successor(self, key: str) -> Pod | None:
        pod = self._cluster.get(Pod, key)
        return pod if pod and not pod.node_name else None

    # What a seat is made of.

    def _next_pods(self, key: str, workload: StatefulSet, former: Pod | None) -> Iterator[Pod]:
        """The template's pod, unless the former one is as large: admission may have added containers to that."""
        if not self._is_huge(workload):
            pod = self._from_template(key, workload)
            if former is None or any(former.requests.get(name, 0) < n for name, n in pod.requests.items()):
                yield pod
        if former is not None:
            yield former

    def _from_template(self, key: str, workload: StatefulSet) -> Pod:
        name = workload.spec.template.spec.priority_class_name
        classes = self._cluster.all(PriorityClass).values()
        named = (each for each in classes if (each.name == name if name else each.global_default))
        found = min(named, key=lambda each: each.value, default=PriorityClass())
        pod = workload.member(key.partition("/")[2], found.value)
        return replace(pod, spec=replace(pod.spec, priority_class_name=name or found.name))

    def _is_huge(self, workload: StatefulSet) -> bool:
        """At start-up a seat is made for every absent member at once, so the cost of each must be small."""
        if self._measured[0] is not workload:
            spec = workload.spec
            parts = (spec.template.metadata.labels, spec.template.spec, spec.volume_claim_templates)
            self._measured = workload, len(msgspec.json.encode(parts))
        return self._measured[1] > MAX_TEMPLATE_BYTES


def _readiness(pod: Pod) -> bool | None:
    condition = pod.status.condition("Ready")
    return None if condition is None else condition.status == "True"


def will_return(workload: StatefulSet | None, key: str) -> bool:
    ordinal = split_ordinal(key)[1]
    return (
        workload is not None
        and not workload.terminating
        and ordinal is not None
        and ordinal in workload.ordinals
    )
