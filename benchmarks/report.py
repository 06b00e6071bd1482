"""Lays the results of one workload out as a Markdown table."""

import statistics
from collections.abc import Mapping, Sequence

from benchmarks.measure import Result
from benchmarks.schedulers import BASELINE, CEILING, MOORAGE
from benchmarks.workloads import Workload

Results = dict[str, dict[str, list[Result]]]  # By workload, then by scheduler.

# A field of Result, its label, and its decimal places.
_ROWS = [
    ("pods_per_second", "pods bound a second", 0),
    ("cpu_ms_per_pod", "CPU a pod, ms", 2),
    ("cpu_ms_per_pod_with_start", "CPU a pod with start-up, ms", 2),
    ("server_cpu_ms_per_pod", "API server's CPU a pod, ms", 2),
    ("peak_memory_mib", "peak memory, MiB", 0),
    ("placed", "pods placed", 0),
    ("events_written", "events written", 0),
    ("events_dropped", "events dropped", 0),
    ("first_binding_seconds", "start to first binding, s", 1),
    ("last_write_seconds", "start to last write, s", 1),
]


def section(name: str, workload: Workload, results: Results) -> str:
    runs = results[name]
    if not runs:
        return f"{name} was not run to its end by any of these schedulers"
    repeat = max(map(len, runs.values()))
    title = f"{name}: {len(workload.pods):,} pods on {len(workload.nodes):,} nodes"
    title += f", median of {repeat} runs" if repeat > 1 else ""
    plain = results.get("plain", {}).get(MOORAGE, [])
    cost = cost_beside_plain(runs[MOORAGE], plain) if workload.moorage_only else share_of_ceiling(runs)
    return "\n\n".join(filter(None, [title, table(runs), cost, workload.credit]))


def table(runs: Mapping[str, Sequence[Result]]) -> str:
    """The median of each figure for each scheduler, and its ratio to kube-scheduler's if that ran."""
    compared = [name for name in runs if name != BASELINE] if BASELINE in runs else []
    rows = [["", *runs, *(f"{name} / {BASELINE}" for name in compared)]]
    for field, label, places in _ROWS:
        median = {name: statistics.median(getattr(run, field) for run in runs[name]) for name in runs}
        figures = [f"{value:,.{places}f}" for value in median.values()]
        ratios = [f"{median[name] / median[BASELINE]:.2f}" if median[BASELINE] else "-" for name in compared]
        rows.append([label, *figures, *ratios])
    return markdown(rows)


def cost_beside_plain(runs: Sequence[Result], plain: Sequence[Result]) -> str:
    """What a rule costs, for a workload that kube-scheduler cannot run. Empty if `plain` did not run."""
    base = statistics.median(run.cpu_ms_per_pod for run in plain) if plain else 0
    if not base:
        return ""
    return (
        f"CPU a pod: {statistics.median(run.cpu_ms_per_pod for run in runs) / base:.2f} times that of plain"
    )


def share_of_ceiling(runs: Mapping[str, Sequence[Result]]) -> str:
    if not runs.keys() >= {MOORAGE, CEILING}:
        return ""
    ours, best = (statistics.median(run.pods_per_second for run in runs[name]) for name in (MOORAGE, CEILING))
    return f"Moorage's rate: {ours / best:.2f} of the ceiling"


def markdown(rows: list[list[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows]
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
