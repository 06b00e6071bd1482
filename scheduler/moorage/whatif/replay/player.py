"""The reconciler that stands in for a trace's users, their job controller and the kubelets."""

import heapq
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.model.pod import Pod
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.replay.trace import GPU, Trace, TracedJob
from moorage.whatif.world import World

PROFILE = "moorage"


class Spell(NamedTuple):
    """From a job's start to its end or its eviction."""

    start: float
    end: float
    evicted: bool


@dataclass(slots=True, eq=False)
class History:
    job: TracedJob
    spells: list[Spell] = field(default_factory=list)
    message: str | None = None  # Why it was still waiting at the end.


@dataclass(slots=True, eq=False)
class _Launch:
    """One set of a job's pods. An eviction ends it, and the job gets another."""

    history: History
    keys: list[str] = field(default_factory=list)
    bound: int = 0
    start: float | None = None
    is_over: bool = False


class Player:
    def __init__(self, world: World, trace: Trace, label: str) -> None:
        self.histories = [History(job) for job in trace.jobs]
        self._world, self._source, self._label = world, trace.source, label
        profiles = world.engine.profiles
        self._profile = PROFILE if PROFILE in profiles else next(iter(profiles))
        self._coming = deque(sorted(self.histories, key=lambda each: each.job.submit))
        self._launches: dict[str, _Launch] = {}  # By the key of each pod.
        self._started: list[_Launch] = []
        self._evicted: dict[_Launch, None] = {}
        self._ends: list[tuple[float, int, _Launch]] = []  # A heap.
        self._serial, self._finished = count(), 0

    def play(self) -> None:
        self._world.reconcilers.append(self)
        self._world.settle(self._next_due)
        scheduling = self._world.scheduling
        for key, launch in self._launches.items():
            if key in scheduling.waiting:
                launch.history.message = launch.history.message or scheduling.message(key)

    def reconcile(self) -> bool:
        """Ends come before submissions, so a job finds the room that came free in the same second."""
        now, acted = self._world.engine.now, bool(self._started or self._evicted)
        while self._started:
            self._mark_started(self._started.pop())
        for launch in list(self._evicted):
            self._end(launch, evicted=True)
            self._launch(launch.history)
        self._evicted.clear()
        while self._ends and self._ends[0][0] <= now:
            if not (launch := heapq.heappop(self._ends)[2]).is_over:
                self._end(launch, evicted=False)
                self._count_finished()
                acted = True
        while self._coming and self._coming[0].job.submit <= now:
            self._launch(self._coming.popleft())
            acted = True
        return acted

    def pod_changed(self, old: Pod, new: Pod | None) -> None:
        if (launch := self._launches.get(old.key)) is None:
            return
        if new is None:
            self._evicted[launch] = None
            return
        launch.bound += 1
        if launch.bound == (job := launch.history.job).pods:
            launch.start = self._world.engine.now
            heapq.heappush(self._ends, (launch.start + job.run_time, next(self._serial), launch))
            if job.limit:
                self._started.append(launch)

    def _next_due(self) -> float | None:
        while self._ends and self._ends[0][2].is_over:
            heapq.heappop(self._ends)
        times = [self._coming[0].job.submit] if self._coming else []
        return min([*times, self._ends[0][0]] if self._ends else times, default=None)

    def _launch(self, history: History) -> None:
        world, job, launch = self._world, history.job, _Launch(history)
        name = f"row-{job.row}" + f"-again-{len(history.spells)}" * bool(history.spells)
        body = _body_of(job, name, self._profile)
        for index in range(job.pods):
            uid = f"replayed-{next(self._serial)}"
            manifest = Manifest(self._source, body, "v1", "Pod", f"{name}-{index}", job.team, uid)
            launch.keys.append(manifest.key)
            self._launches[manifest.key] = launch
            world.create(world.server.admitted(manifest), manifest)

    def _mark_started(self, launch: _Launch) -> None:
        """A time limit counts from `status.startTime`."""
        engine = self._world.engine
        for pod in filter(None, (engine.cluster.get(Pod, key) for key in launch.keys)):
            status = replace(pod.status, start_time=datetime.fromtimestamp(engine.now, UTC))
            engine.upsert(replace(pod, status=status))

    def _end(self, launch: _Launch, *, evicted: bool) -> None:
        world, launch.is_over = self._world, True
        if launch.start is not None:
            launch.history.spells.append(Spell(launch.start, world.engine.now, evicted))
        for key in launch.keys:
            del self._launches[key]
            if pod := world.cluster.get(Pod, key):
                world.remove(pod)
            world.scheduling.forget(key)
            del world.server.manifests[key]

    def _count_finished(self) -> None:
        self._finished += 1
        if self._finished % 100 == 0:
            self._world.progress(f"{self._label}: {self._finished:,} of {len(self.histories):,} jobs done")


def _body_of(job: TracedJob, name: str, profile: str) -> dict[str, Any]:
    requests = {each: f"{amount}{'m' * (each == 'cpu')}" for each, amount in job.requests.items()}
    spec: dict[str, Any] = {
        "schedulerName": profile,
        "restartPolicy": "Never",
        "priority": job.priority,
        "containers": [{"name": "job", "resources": {"requests": requests}}],
        "tolerations": [{"key": GPU, "operator": "Exists"}] if job.gpu else [],
        "activeDeadlineSeconds": job.limit,
    }
    gang = {"moorage.dev/gang": name, "moorage.dev/gang-size": str(job.pods)}
    annotations = {**gang, "moorage.dev/gang-disruption": "all"} if job.pods > 1 else {}
    return {"metadata": {"annotations": annotations}, "spec": spec}
