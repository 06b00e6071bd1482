"""Samples of the daemon's metrics, and whether they show it growing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from prometheus_client.parser import text_string_to_metric_families

WARM_UP = 0.4  # Of the run. In 20 minutes it outlasts the 5 for which events are remembered.
NOISE_MIB = 2
# A rare value of these, of which there are only so many, may first be seen at any time.
_CLOSED_LABELS = ("attempts", "code", "status", "plugin", "extension_point")
MAX_TEAMS = 20  # Teams come and go, and the series of one that has gone must go too.


@dataclass(frozen=True)
class Sample:
    memory_mib: float
    series: frozenset[str]
    bound: int
    refused: int
    evicted: int
    gangs: int
    moves: int
    reviews: int
    overfills: int
    teams: int


def _is_closed(label: str, value: str) -> bool:
    """An `event` is a kind and a verb. Every name that the soak makes up has a number in it."""
    return label in _CLOSED_LABELS or (label == "event" and value.isalpha())


def read_sample(page: str) -> Sample:
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def total(name: str, **labels: str) -> int:
        return int(sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items()))

    return Sample(
        memory_mib=total("process_resident_memory_bytes") / 2**20,
        series=frozenset(
            f"{s.name}{ {key: value for key, value in s.labels.items() if not _is_closed(key, value)} }"
            for s in samples
            if "team" not in s.labels
        ),
        bound=total("scheduler_schedule_attempts_total", result="scheduled"),
        refused=total("scheduler_schedule_attempts_total", result="unschedulable"),
        evicted=total("moorage_evictions_total"),
        gangs=total("moorage_gang_wait_seconds_count"),
        moves=total("moorage_rebalance_moves_total", result="evicted"),
        reviews=total("moorage_binding_reviews_total"),
        overfills=total("moorage_node_overfills_total"),
        teams=len({s.labels["team"] for s in samples if "team" in s.labels}),
    )


def faults(samples: Sequence[Sample]) -> Iterator[str]:
    """Compares the first and last quarters of what follows the warm-up."""
    warm = samples[int(len(samples) * WARM_UP) :]
    quarter = max(1, len(warm) // 4)
    early, late = (median(each.memory_mib for each in part) for part in (warm[:quarter], warm[-quarter:]))
    if not early:
        yield "the daemon reports its memory only on Linux"
    if late - early > NOISE_MIB:
        yield f"memory grew from {early:.1f} to {late:.1f} MiB"
    if new := warm[-1].series - warm[0].series:
        yield f"{len(new)} new metric series, such as {min(new)}"
    if warm[-1].bound == warm[-quarter - 1].bound:
        yield "no pod was bound towards the end"
    if (teams := max(each.teams for each in samples)) > MAX_TEAMS:
        yield f"{teams} teams had metric series at once"
    if samples[-1].overfills:
        yield f"room was booked twice for {samples[-1].overfills} pods"


def unexercised(last: Sample) -> Iterator[str]:
    """A soak in which a feature never ran says nothing about it."""
    counts = {"gang": last.gangs, "move": last.moves, "binding review": last.reviews, "team": last.teams}
    return (f"the run had no {name}" for name, count in counts.items() if not count)
