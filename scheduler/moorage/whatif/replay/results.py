"""What a replay found, in the shape of `-o json`. Times are in seconds, and from the first submission."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean

from moorage.whatif.replay.player import History
from moorage.whatif.replay.trace import GPU, TracedJob

UNITS = {GPU: 1, "cpu": 1000, "memory": 2**30}  # Lost work is in GPUs, CPUs and Gi, times seconds.
_SIZES = {"0": 0, "1 to 4": 4, "5 to 8": 8, "over 8": float("inf")}


@dataclass(frozen=True, slots=True)
class JobResult:
    row: int
    team: str
    submit: float
    wait: float | None
    end: float | None
    evictions: int
    message: str | None


@dataclass(frozen=True)
class Waits:
    """The figures are of the jobs that started."""

    jobs: int
    never_started: int
    mean: float | None
    median: float | None
    p95: float | None
    longest: float | None


@dataclass(frozen=True)
class Summary:
    waits: Waits
    by_size: dict[str, Waits]
    by_team: dict[str, Waits]
    allocation: dict[str, float]
    evictions: int
    lost_work: dict[str, float]
    stopped_at_limit: int
    last_end: float | None


@dataclass(frozen=True)
class Run:
    config: str
    summary: Summary
    jobs: list[JobResult]
    notes: list[str]


@dataclass(frozen=True)
class Played:
    """A run, and what the plot needs besides."""

    run: Run
    histories: Sequence[History]
    capacity: Mapping[str, float]


def run_of(config: str, histories: Sequence[History], capacity: Mapping[str, float], notes: list[str]) -> Run:
    first = min(each.job.submit for each in histories)
    jobs = [_result(each, first) for each in histories]
    asked = [name for name in UNITS if any(name in each.job.requests for each in histories)]
    by_size = _waits_by(_size_in("GPUs" if GPU in asked else "pods"), histories)
    summary = Summary(
        waits=_waits(histories),
        by_size=dict(sorted(by_size.items())),
        by_team=dict(sorted(_waits_by(lambda job: job.team, histories).items())),
        allocation={name: _allocation(histories, name, capacity[name]) for name in asked},
        evictions=sum(each.evictions for each in jobs),
        lost_work={name: _lost(histories, name) for name in asked},
        stopped_at_limit=sum(
            job.end is not None and each.job.run_time < each.job.duration
            for job, each in zip(jobs, histories, strict=True)
        ),
        last_end=max((each.end for each in jobs if each.end is not None), default=None),
    )
    return Run(config, summary, jobs, notes)


def wait_of(history: History) -> float | None:
    return round(history.spells[0].start - history.job.submit, 3) if history.spells else None


def asked_by(job: TracedJob, resource: str) -> int:
    return job.pods * job.requests.get(resource, 0)


def _result(history: History, first: float) -> JobResult:
    job, spells = history.job, history.spells
    end = round(spells[-1].end - first, 3) if spells and not spells[-1].evicted else None
    evictions = sum(each.evicted for each in spells)
    submit = round(job.submit - first, 3)
    return JobResult(job.row, job.team, submit, wait_of(history), end, evictions, history.message)


def _size_in(unit: str) -> Callable[[TracedJob], str]:
    def size_of(job: TracedJob) -> str:
        size = job.pods * (job.gpu if unit == "GPUs" else 1)
        return next(f"{name} {unit}" for name, most in _SIZES.items() if size <= most)

    return size_of


def _waits_by(key: Callable[[TracedJob], str], histories: Iterable[History]) -> dict[str, Waits]:
    groups: dict[str, list[History]] = {}
    for each in histories:
        groups.setdefault(key(each.job), []).append(each)
    return {name: _waits(group) for name, group in groups.items()}


def _waits(histories: Sequence[History]) -> Waits:
    waits = sorted(wait for each in histories if (wait := wait_of(each)) is not None)
    if not waits:
        return Waits(len(histories), len(histories), None, None, None, None)
    median, p95 = (waits[ceil(share * len(waits)) - 1] for share in (0.5, 0.95))
    return Waits(len(histories), len(histories) - len(waits), round(fmean(waits), 3), median, p95, waits[-1])


def _allocation(histories: Sequence[History], resource: str, capacity: float) -> float:
    """Up to the last submission, after which the cluster only drains. If all came at once, up to the last end."""
    first, last = min(each.job.submit for each in histories), max(each.job.submit for each in histories)
    if last == first:
        last = max((spell.end for each in histories for spell in each.spells), default=first)
    used = sum(
        asked_by(each.job, resource) * max(min(spell.end, last) - spell.start, 0)
        for each in histories
        for spell in each.spells
    )
    return round(used / (capacity * (last - first)), 6) if capacity and last > first else 0.0


def _lost(histories: Iterable[History], resource: str) -> float:
    lost = sum(
        asked_by(each.job, resource) * (spell.end - spell.start)
        for each in histories
        for spell in each.spells
        if spell.evicted
    )
    return round(lost / UNITS[resource], 3)
