"""Which members count towards a gang's size. A gang's name may be used again by a later job."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from moorage import Cluster, Groups, Job, Pod, Scheduler
from moorage_plugins.gang.formats import GangName, task_of
from moorage_plugins.gang.members import Gangs, Origin, origin_of

FORGET_SECONDS = 3600  # After the last pod of a run was seen.
MAX_REMEMBERED = 20_000  # Successes of one controller.
_PARTS = ("ReplicaSet", "ReplicationController", "StatefulSet", "Pod")  # One job may have several of these.
COUNTING = "the members of its gang"


@dataclass(slots=True)
class _Record:
    """Of one controller's members."""

    run: set[Origin]  # Those whose pods have been bound beside each other. They share this one set.
    seen: float
    succeeded: dict[str, str] = field(default_factory=dict)  # Each pod's task, by its name.


class Count(NamedTuple):
    placed: int
    unbound: int  # Assumed members are among them.
    succeeded: Counter[str]  # By task.
    counts: Callable[[Origin], bool]


class Census:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._gangs, self._groups = cluster.index(Gangs), cluster.index(Groups)
        self._records: dict[GangName, dict[Origin, _Record]] = {}
        self._latest: dict[GangName, set[Origin]] = {}

    def count(self, gang: GangName, pod: Pod, size: int) -> Count:
        """The members that belong with this one."""
        placed, unbound = self._gangs.placed_origins(gang), self._gangs.unbound_origins(gang)
        self._cluster.spend(2 * (len(placed) + len(unbound) + len(self._records.get(gang, ()))), COUNTING)
        counts = self.test_for(gang, pod, size)
        numbers = (
            sum(number for origin, number in each.items() if counts(origin)) for each in (placed, unbound)
        )
        return Count(next(numbers), next(numbers), self._succeeded(gang, pod, size, counts), counts)

    def test_for(self, gang: GangName, pod: Pod, size: int) -> Callable[[Origin], bool]:
        """Says whether the members from an origin belong with this one."""
        return cache(partial(self._goes_with, gang, origin_of(pod), size))

    def _goes_with(self, gang: GangName, own: Origin, size: int, other: Origin) -> bool:
        if own == other:
            return True
        if own[:2] == other[:2]:
            return False  # It was deleted and made again.
        job, others = self._job(gang, own), self._job(gang, other)
        if other.kind == "Job" and not others and self._cluster.get(Job, f"{gang.namespace}/{other.name}"):
            return False
        if own.kind == other.kind and own.kind not in ("Job", *_PARTS):
            return self._gangs.placed_origins(gang).get(other, 0) < size  # Otherwise that is a whole job.
        # A Job that is large enough by itself is a gang by itself, unless both are parts of one thing.
        is_whole = any(each and each.desired >= size for each in (job, others))
        return not (is_whole and own.kind == other.kind) or _are_siblings(job, others)

    def _succeeded(
        self, gang: GangName, pod: Pod, size: int, counts: Callable[[Origin], bool]
    ) -> Counter[str]:
        own, records, running = origin_of(pod), self._records.get(gang, {}), self._gangs.placed_origins(gang)
        run, job = records[own].run if own in records else {own}, self._job(gang, own)
        sure, likely = Counter[str](), Counter[str]()
        for origin, tasks in self._successes(gang, pod):
            if not counts(origin):
                continue
            others = self._job(gang, origin)
            is_later_part = job and job.desired < size and _are_siblings(job, others)
            if origin in running or (origin in run and origin != Origin()) or is_later_part:
                sure += tasks
            elif origin == own or (job and others and not _ended_before(others, job)):
                likely += tasks
        return sure + likely if likely.total() < size else sure  # That many would be a whole earlier run.

    def _successes(self, gang: GangName, pod: Pod) -> Iterator[tuple[Origin, Counter[str]]]:
        """What was seen, or what a Job says if that is more."""
        records = self._records.get(gang, {})
        self._cluster.spend(sum(len(each.succeeded) for each in records.values()) // 16, COUNTING)
        found = {
            origin: Counter(each.succeeded.values()) for origin, each in records.items() if each.succeeded
        }
        for job in self._groups.workloads(pod):
            origin = Origin("Job", job.name)  # A file may leave the UID out.
            origin = origin if origin in records or origin == origin_of(pod) else origin._replace(uid=job.uid)
            if isinstance(job, Job) and job.status.succeeded > found.get(origin, Counter()).total():
                found[origin] = Counter({task_of(job.spec.template.metadata): job.status.succeeded})
        return iter(found.items())

    def _job(self, gang: GangName, origin: Origin) -> Job | None:
        job = self._cluster.get(Job, f"{gang.namespace}/{origin.name}") if origin.kind == "Job" else None
        return job if job and origin.uid in ("", job.uid) else None

    # Remembering.

    def note(self, gang: GangName, pod: Pod) -> None:
        """A pod that exits 0 because it was deleted has not succeeded."""
        origin, placed = origin_of(pod), self._gangs.placed_origins(gang)
        if gang not in self._records:
            self._scheduler.after(FORGET_SECONDS, (Census, gang), partial(self._forget, gang))
        records = self._records.setdefault(gang, {})
        record = records.get(origin)
        if record is None:
            run = self._latest.get(gang, set())
            if pod.finished or run.isdisjoint(placed):
                run = set()
            record = records[origin] = _Record(run, 0)
            run.add(origin)
            if not pod.finished:
                self._latest[gang] = run
        record.seen = self._scheduler.now
        if pod.status.phase == "Succeeded":
            if not pod.terminating and len(record.succeeded) < MAX_REMEMBERED:
                record.succeeded[pod.name] = task_of(pod.metadata)
        else:
            record.succeeded.pop(pod.name, None)  # It has been made again.

    def note_departure(self, gang: GangName) -> None:
        """Nothing tells one run of bare pods from the next, so with none running only those that are kept count."""
        if not self._gangs.placed(gang) and (record := self._records.get(gang, {}).get(Origin())):
            pods = self._cluster.all(Pod)
            record.succeeded = {
                name: task for name, task in record.succeeded.items() if f"{gang.namespace}/{name}" in pods
            }

    def _forget(self, gang: GangName) -> None:
        records, since = self._records[gang], self._scheduler.now - FORGET_SECONDS
        alive = {*self._gangs.placed_origins(gang), *self._gangs.unbound_origins(gang)}
        alive.update(origin for origin, each in records.items() if each.seen > since)
        kept = {origin: each for origin, each in records.items() if not alive.isdisjoint(each.run)}
        if kept:
            self._records[gang] = kept
            self._scheduler.after(FORGET_SECONDS, (Census, gang), partial(self._forget, gang))
        else:
            del self._records[gang]
            self._latest.pop(gang, None)


def _are_siblings(one: Job | None, other: Job | None) -> bool:
    owner = one and one.controller
    return bool(owner and other and owner == other.controller and owner.kind != "CronJob")


def _ended_before(earlier: Job, later: Job) -> bool:
    ended, made = earlier.ended_at, later.metadata.creation_timestamp
    return bool(ended and made and ended < made)
