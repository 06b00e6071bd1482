"""`python -m benchmarks`: tables go to standard output, and progress to standard error."""

import argparse
import math
import sys
from pathlib import Path

from benchmarks.alibaba import TraceError
from benchmarks.measure import Result, RunError, measure, prepared
from benchmarks.report import cost_beside_plain, table
from benchmarks.schedulers import MOORAGE, SCHEDULERS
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


def build_workloads(names: list[str], options: Options) -> dict[str, Workload | Unavailable]:
    """All at once, so that a wrong folder is found before the first long run."""
    workloads: dict[str, Workload | Unavailable] = {}
    for name in sorted(names, key=lambda name: name != "plain"):  # Others are compared with it.
        try:
            workloads[name] = WORKLOADS[name](options)
        except Unavailable as reason:
            workloads[name] = reason
    return workloads


def compare(
    name: str,
    workload: Workload | Unavailable,
    schedulers: list[str],
    repeat: int,
    earlier: dict[str, list[Result]],
) -> str:
    """`earlier` holds Moorage's runs by workload, and gains these."""
    if isinstance(workload, Unavailable):
        return f"{name} was not run: {workload}"
    runs: dict[str, list[Result]] = {
        scheduler: [] for scheduler in schedulers if scheduler == MOORAGE or not workload.moorage_only
    }
    if not runs:
        return f"{name} was not run: only Moorage has its rules"
    print(f"Creating the objects of {name}", file=sys.stderr)
    with prepared(workload) as saved:
        for number in range(1, repeat + 1):
            for scheduler, results in runs.items():  # In turns, so that a slow spell of the machine hits all.
                print(f"Running {name} with {scheduler}, {number} of {repeat}", file=sys.stderr)
                results.append(measure(workload, saved, SCHEDULERS[scheduler]))
    title = f"{name}: {len(workload.pods):,} pods on {len(workload.nodes):,} nodes"
    title += f", median of {repeat} runs" if repeat > 1 else ""
    earlier[name] = runs.get(MOORAGE, [])
    cost = cost_beside_plain(runs[MOORAGE], earlier.get("plain", [])) if workload.moorage_only else ""
    return "\n\n".join(filter(None, [title, table(runs), cost, workload.credit]))


def main() -> None:
    flags = parse_flags()
    earlier: dict[str, list[Result]] = {}
    try:
        for name, workload in build_workloads(flags.workloads, Options(flags.scale, flags.trace)).items():
            print(compare(name, workload, flags.schedulers, flags.repeat, earlier), end="\n\n", flush=True)
    except (ApiError, ControlPlaneError, RunError, TraceError) as error:
        sys.exit(f"The benchmark failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
