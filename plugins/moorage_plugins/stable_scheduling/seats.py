"""Keeping a StatefulSet member's room on its node between one pod of that name and the next."""

from typing import ClassVar

from moorage import Cluster, Kind, Object, Pod, Scheduler, StatefulSet, split_ordinal


class PriorityClass(Object):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: int = 0
    global_default: bool = False


class Seats:
    def __init__(self, cluster: Cluster, scheduler: Scheduler, seconds: float) -> None:
        self._cluster, self._scheduler, self._seconds = cluster, scheduler, seconds
        self._held: dict[str, float] = {}  # Until when, by pod. The oldest come first.

    def keep(self, key: str, node_name: str, workload: StatefulSet, like: Pod | None) -> None:
        """For the template's pod, or for one `like` this if that is as large: admission may have added to it."""
        now = self._scheduler.now
        while self._held and self._held[oldest := next(iter(self._held))] <= now:
            del self._held[oldest]
        if not self._seconds or not will_return(workload, key):
            return
        pod = workload.member(key.partition("/")[2], self._priority(workload))
        if like and all(like.requests.get(name, 0) >= amount for name, amount in pod.requests.items()):
            pod = like
        self._scheduler.hold(pod, node_name, self._seconds)
        self._held.pop(key, None)
        self._held[key] = now + self._seconds

    def workload_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        """A scale-down or a deletion frees the seats at once."""
        if old is None or (new and new.ordinals == old.ordinals and not new.terminating):
            return
        for key in [
            key for key in self._held if split_ordinal(key)[0] == old.key and not will_return(new, key)
        ]:
            self._scheduler.release(key)
            del self._held[key]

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
