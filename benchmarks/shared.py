"""`python -m benchmarks.shared`: Moorage and kube-scheduler fill the same nodes, with the webhook and without."""

import argparse
import os
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import RunError, prepared
from benchmarks.report import markdown
from benchmarks.timeline import wait_until_idle
from benchmarks.workloads import Options, Workload, uniform_nodes
from moorage import Pod
from moorage.testing.client import Client
from moorage.testing.control_plane import ControlPlane, wait_for
from moorage.testing.manifests import Manifest, pod

KUBE, MOORAGE = "default-scheduler", "moorage"
CASES = {"roomy": 64, "tight": 2}  # How many of the pods fit on a node.
ANSWER_SECONDS = 0.3
LEAST_SHARE_OF_RATE = 0.9
DURATIONS = "apiserver_admission_webhook_admission_duration_seconds"


class Result(NamedTuple):
    kube_rate: float
    kube_rate_that_fit: float  # Leaving out the pods that were bound to a full node.
    moorage_rate: float
    overfilled: int
    reviews: int
    refused: int
    answered_within: dict[float, float]  # By the bounds of the API server's histogram, the share of reviews.


class Event(msgspec.Struct):
    object: Pod


def pods_for(scheduler: str, count: int, places: int) -> list[Manifest]:
    return [pod(f"{scheduler}-{i:05}", cpu=32 / places, schedulerName=scheduler) for i in range(count)]


def bindings(client: Client, count: int) -> list[tuple[float, Pod]]:
    """The first so many, each with when a watch showed it."""
    seen: dict[str, tuple[float, Pod]] = {}
    for line in client.stream("/api/v1/pods?watch=true&fieldSelector=spec.nodeName!%3D"):
        bound = msgspec.json.decode(line, type=Event).object
        seen.setdefault(bound.name, (time.monotonic(), bound))
        if len(seen) == count:
            return list(seen.values())
    raise RunError(f"the server ended the watch after {len(seen)} of {count} bindings")


def run(saved: Path, pods: list[Manifest], nodes: int, places: int, webhook: bool) -> Result:
    with ThreadPoolExecutor(1) as thread, ControlPlane(saved=saved) as plane:
        kube = plane.start_kube_scheduler().wait_ready()
        moorage = plane.start_moorage(*(plane.register_webhook() if webhook else ())).wait_ready()
        wait_until_idle(plane)
        # Both have loaded the nodes, and are held until all pods are there, so that they begin together.
        for each in (kube, moorage):
            os.kill(each.pid, signal.SIGSTOP)
        plane.client.create_all(pods)
        watching = thread.submit(bindings, plane.client, min(len(pods), places * nodes))
        for each in (kube, moorage):
            os.kill(each.pid, signal.SIGCONT)
        bound = watching.result(timeout=900)
        wait_for(
            lambda: not _value(moorage.get("/metrics"), "scheduler_cache_size", type="assumed_pods"),
            "Moorage",
        )
        time.sleep(3)  # For bindings under way, which may overfill a node.
        loads = Counter(
            each["spec"]["nodeName"] for each in plane.client.list("Pod", fieldSelector="spec.nodeName!=")
        )
        server, ours = plane.client.request("GET", "/metrics", accept="text/plain"), moorage.get("/metrics")
    reviews = _value(server, f"{DURATIONS}_count")
    shares = {
        bound: _value(server, f"{DURATIONS}_bucket", le=str(bound)) / (reviews or 1) for bound in (0.1, 0.5)
    }
    return Result(
        _rate(bound, KUBE),
        _rate(_that_fit(bound, places), KUBE),
        _rate(bound, MOORAGE),
        sum(load > places for load in loads.values()),
        int(reviews),
        int(_value(ours, "moorage_binding_reviews_total", result="refused")),
        shares | {ANSWER_SECONDS: _share_in_time(ours)},
    )


def _rate(bound: list[tuple[float, Pod]], scheduler: str) -> float:
    """From the first binding of either scheduler to the last of this one."""
    times = [at for at, each in bound if each.spec.scheduler_name == scheduler]
    return len(times) / (times[-1] - bound[0][0] or 1) if times else 0


def _that_fit(bound: list[tuple[float, Pod]], places: int) -> list[tuple[float, Pod]]:
    loads, fit = Counter[str](), []
    for at, each in bound:
        loads[each.node_name] += 1
        if loads[each.node_name] <= places:
            fit.append((at, each))
    return fit


def _share_in_time(metrics: str) -> float:
    name = "moorage_binding_review_duration_seconds"
    if not (count := _value(metrics, f"{name}_count")):
        return 0
    return _value(metrics, f"{name}_bucket", le=str(ANSWER_SECONDS)) / count


def _value(metrics: str, name: str, **labels: str) -> float:
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(name))
    samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def misses(vetted: Result, unvetted: Result) -> list[str]:
    limits = {
        "a node was overfilled": vetted.overfilled > 0,
        "kube-scheduler lost over a tenth of its rate": vetted.kube_rate_that_fit
        < LEAST_SHARE_OF_RATE * unvetted.kube_rate_that_fit,
        f"over 1% of answers took {ANSWER_SECONDS} s": vetted.answered_within[ANSWER_SECONDS] < 0.99,
    }
    return [what for what, missed in limits.items() if missed]


def table(title: str, vetted: Result, unvetted: Result) -> str:
    results = vetted, unvetted
    rows = [
        [title, "with the webhook", "without"],
        ["nodes overfilled", *(str(each.overfilled) for each in results)],
        ["kube-scheduler's pods bound a second", *(f"{each.kube_rate:.1f}" for each in results)],
        ["the same, of those that fit", *(f"{each.kube_rate_that_fit:.1f}" for each in results)],
        ["Moorage's pods bound a second", *(f"{each.moorage_rate:.0f}" for each in results)],
        ["reviews", str(vetted.reviews), ""],
        ["refusals", str(vetted.refused), ""],
    ]
    for seconds, share in sorted(vetted.answered_within.items()):
        by = "Moorage" if seconds == ANSWER_SECONDS else "the API server"
        rows.append([f"answers within {seconds} s, as {by} times them", f"{share:.1%}", ""])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shared", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    count, missed = Options(parser.parse_args().scale).scaled(5_000), []
    with prepared(Workload(uniform_nodes(count), pods=())) as saved:
        for name, places in CASES.items():
            # In this proportion, both are busy for about as long.
            pods = [*pods_for(KUBE, count // 5, places), *pods_for(MOORAGE, 2 * count, places)]
            pods.sort(key=lambda each: each["metadata"]["name"][-5:])
            results = [run(saved, pods, count, places, webhook) for webhook in (True, False)]
            print(table(f"{name}: {count:,} nodes of {places} places", *results), end="\n\n", flush=True)
            missed += [f"MISSED {name}: {each}" for each in misses(*results)]
    print("\n".join(missed) or "Every limit was kept.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
