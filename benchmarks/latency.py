"""`python -m benchmarks.latency`: from a pod's creation to its binding, at a steady rate."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.measure import RunError, prepared
from benchmarks.report import markdown
from benchmarks.schedulers import BASELINE, MOORAGE, SCHEDULERS, Start
from benchmarks.timeline import wait_until_idle
from benchmarks.workloads import Options, Workload, plain_pods, uniform_nodes
from moorage import Pod
from moorage.testing.client import Client
from moorage.testing.control_plane import ControlPlane

PODS_A_SECOND = 50
# A label, a percentile, and the share of pods left out at the start, when every process is cold.
ROWS = [
    ("median, ms", 50, 0),
    ("99th percentile, ms", 99, 0),
    ("99th percentile without the first twentieth, ms", 99, 0.05),
]


class Event(msgspec.Struct):
    object: Pod


def binding_times(client: Client, count: int) -> dict[str, float]:
    """When a watch showed each pod bound, as its kubelet's would."""
    times: dict[str, float] = {}
    for line in client.stream("/api/v1/pods?watch=true&fieldSelector=spec.nodeName!%3D"):
        times.setdefault(msgspec.json.decode(line, type=Event).object.name, time.monotonic())
        if len(times) == count:
            return times
    raise RunError(f"the server ended the watch after {len(times)} of {count} bindings")


def latencies_ms(workload: Workload, saved: Path, start: Start, count: int) -> list[float]:
    """From just before each request to create a pod, in the order of those requests."""
    asked: dict[str, float] = {}
    with ThreadPoolExecutor(16) as threads, ControlPlane(saved=saved) as plane:
        start(plane, workload).wait_ready()
        bound = threads.submit(binding_times, plane.client, count)
        wait_until_idle(plane)
        began = time.monotonic()
        for number, pod in enumerate(plain_pods(count)):
            time.sleep(max(0, began + number / PODS_A_SECOND - time.monotonic()))
            asked[pod["metadata"]["name"]] = time.monotonic()
            threads.submit(plane.client.create, pod)
        bound_at = bound.result(timeout=60)
    return [1000 * (bound_at[name] - at) for name, at in asked.items()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each, of which the median is shown")
    flags = parser.parse_args()
    options = Options(flags.scale)
    workload, count = Workload(uniform_nodes(options.scaled(5_000)), pods=()), options.scaled(1_000)
    runs: dict[str, list[list[float]]] = {BASELINE: [], MOORAGE: []}
    with prepared(workload) as saved:
        for name in [*runs] * flags.repeat:
            runs[name].append(latencies_ms(workload, saved, SCHEDULERS[name], count))
    rows = [[f"{count:,} pods at {PODS_A_SECOND} a second, on {len(workload.nodes):,} nodes", *runs]]
    for label, share, skipped in ROWS:
        later = (np.array(each)[:, int(count * skipped) :] for each in runs.values())
        medians = (statistics.median(np.percentile(each, share, axis=1)) for each in later)
        rows.append([label, *(f"{value:.1f}" for value in medians)])
    print(markdown(rows))


if __name__ == "__main__":
    main()
