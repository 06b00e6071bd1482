"""`python -m benchmarks`: tables go to standard output, and progress to standard error."""

import argparse
import math
import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from benchmarks.alibaba import TraceError
from benchmarks.measure import RunError, measure, prepared
from benchmarks.report import Results, section
from benchmarks.schedulers import SCHEDULERS, can_run
from benchmarks.workloads import WORKLOADS, Options, Unavailable, Workload
from moorage.testing.control_plane import ApiError, ControlPlaneError


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Moorage beside kube-scheduler.")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--schedulers", nargs="+", choices=SCHEDULERS, default=list(SCHEDULERS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each, of which the median is shown")
    parser.add_argument("--trace", type=Path, metavar="DIR", help="the folder of Alibaba's GPU trace")
    flags = parser.parse_args()
    if not 0 < flags.scale < math.inf or flags.repeat < 1:
        parser.error("--scale and --repeat must be positive")
    if sys.platform != "linux":
        parser.error("CPU and memory are read from /proc, so this needs Linux")
    return flags


def build_workloads(names: list[str], options: Options) -> dict[str, Workload]:
    """All at once, so that a wrong folder is found before the first long run."""
    workloads = {}
    for name in names:
        try:
            workloads[name] = WORKLOADS[name](options)
        except Unavailable as reason:
            print(f"{name} was not run: {reason}", end="\n\n")
    return workloads


def run_all(workloads: dict[str, Workload], schedulers: list[str], repeat: int, results: Results) -> None:
    """In rounds, so that a slow spell of the machine hits every scheduler and workload alike."""
    with ExitStack() as cleanup:
        saved: dict[str, Path] = {}
        for number, (name, workload), scheduler in product(range(repeat), workloads.items(), schedulers):
            runs = results.setdefault(name, {})
            if not can_run(scheduler, workload):
                continue
            print(f"Running {name} with {scheduler}, {number + 1} of {repeat}", file=sys.stderr)
            if name not in saved:
                saved[name] = cleanup.enter_context(prepared(workload))
            result = measure(workload, saved[name], SCHEDULERS[scheduler])
            runs.setdefault(scheduler, []).append(result)


def main() -> None:
    flags = parse_flags()
    try:
        workloads = build_workloads(flags.workloads, Options(flags.scale, flags.trace))
        results: Results = {}
        try:
            run_all(workloads, flags.schedulers, flags.repeat, results)
        finally:  # One failed run must not cost an hour's figures.
            print("\n\n".join(section(name, workloads[name], results) for name in results))
    except (ApiError, ControlPlaneError, RunError, TraceError) as error:
        sys.exit(f"The benchmark failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
