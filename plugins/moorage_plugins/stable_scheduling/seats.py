"""Keeping a StatefulSet member's room on its node between one pod of that name and the next."""

from collections import OrderedDict
from typing import ClassVar

import msgspec

from moorage import Cluster, Kind, Object, Pod, Scheduler, StatefulSet, split_ordinal

MAX_TEMPLATE_BYTES = 16_384  # Of the fields that bear on placement, as JSON.


class PriorityClass(Object):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: int = 0
    global_default: bool = False


class Seats:
    def __init__(self, cluster: Cluster, scheduler: Scheduler, seconds: float) -> None:
        self._cluster, self._scheduler, self._seconds = cluster, scheduler, seconds
        self._held: OrderedDict[str, float] = OrderedDict()  # Until when, by pod. The oldest come first.
        self._by_set: dict[str, set[str]] = {}  # The same keys.
        self._measured: tuple[StatefulSet | None, int] = None, 0  # The last template to be measured.

    def keep(self, key: str, node_name: str, workload: StatefulSet, like: Pod | None) -> None:
        """Hold room for the template's pod. The former pod, `like`, stands in for it if it is at least as large,
        since admission may have added containers to it.
        """
        now = self._scheduler.now
        while self._held and self._held[oldest := next(iter(self._held))] <= now:
            self._forget(oldest)
        if not self._seconds or key in self._cluster.pods or not will_return(workload, key):
            return
        pod = (
            None
            if self._is_huge(workload)
            else workload.member(key.partition("/")[2], self._priority(workload))
        )
        if like and (pod is None or all(like.requests.get(name, 0) >= n for name, n in pod.requests.items())):
            pod = like
        if pod is None:
            return
        self._scheduler.hold(pod, node_name, self._seconds)
        self._held.pop(key, None)
        self._held[key] = now + self._seconds
        self._by_set.setdefault(workload.key, set()).add(key)

    def workload_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        """A scale-down or a deletion frees the seats at once."""
        if old is None or (new and new.ordinals == old.ordinals and not new.terminating):
            return
        for key in [key for key in self._by_set.get(old.key, ()) if not will_return(new, key)]:
            self._scheduler.release(key)
            self._forget(key)

    def _forget(self, key: str) -> None:
        set_key = split_ordinal(key)[0]
        del self._held[key]
        self._by_set[set_key].remove(key)
        if not self._by_set[set_key]:
            del self._by_set[set_key]

    def _is_huge(self, workload: StatefulSet) -> bool:
        """At start-up a seat is made for every absent member at once, so the cost of each must be small."""
        if self._measured[0] is not workload:
            template = workload.spec.template
            self._measured = workload, len(msgspec.json.encode((template.metadata.labels, template.spec)))
        return self._measured[1] > MAX_TEMPLATE_BYTES

    def _priority(self, workload: StatefulSet) -> int:
        name = workload.spec.template.spec.priority_class_name
        classes = self._cluster.all(PriorityClass).values()
        return min(
            (each.value for each in classes if (each.name == name if name else each.global_default)),
            default=0,
        )


def will_return(workload: StatefulSet | None, key: str) -> bool:
    ordinal = split_ordinal(key)[1]
    return (
        workload is not None
        and not workload.terminating
        and ordinal is not None
        and ordinal in workload.ordinals
    )
