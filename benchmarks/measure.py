"""One run: one scheduler and one workload on a fresh control plane."""

import os
import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.schedulers import Start
from benchmarks.timeline import INTERVAL, Sample, Timeline, first_write, moment_of, wait_until_idle
from benchmarks.usage import peak_memory_mib
from benchmarks.workloads import Workload
from moorage.testing.control_plane import ControlPlane, Process
from moorage.testing.manifests import Manifest

_PATIENCE = 60  # Seconds of silence after which pods that have no answer fail the run.
_LONGEST_RUN = 1800


class RunError(Exception):
    """The run gave nothing that could be measured."""


class Result(NamedTuple):
    pods_per_second: float
    cpu_ms_per_pod: float
    cpu_ms_per_pod_with_start: float
    server_cpu_ms_per_pod: float
    peak_memory_mib: float
    placed: float
    events_written: float
    events_dropped: float
    first_binding_seconds: float
    last_write_seconds: float


@contextmanager
def prepared(workload: Workload) -> Iterator[Path]:
    """The workload's objects, created once and saved, so that every run starts from the very same ones."""
    with tempfile.TemporaryDirectory() as folder:
        with ControlPlane() as plane:
            for manifests in (
                workload.nodes,
                workload.existing,
                () if workload.late else workload.pods,
            ):
                plane.client.create_all(manifests)
            wait_until_idle(plane)
            plane.save(Path(folder, "saved"))
        yield Path(folder, "saved")


def measure(workload: Workload, saved: Path, start: Start) -> Result:
    with ThreadPoolExecutor(1) as thread, ControlPlane(saved=saved) as plane:
        uids = _uids(plane.client.list("Pod", fieldSelector="spec.nodeName="))
        wait_until_idle(plane)
        timeline = Timeline(plane)
        scheduler = start(plane, workload)
        if workload.late:
            _follow(plane, scheduler, timeline, uids)
            # Creating a pod takes as long as binding it, so the scheduler is held until all are there.
            os.kill(scheduler.pid, signal.SIGSTOP)
            uids = _uids(plane.client.create_all(workload.pods))
            timeline = Timeline(plane, scheduler.pid)
            os.kill(scheduler.pid, signal.SIGCONT)
        beside = thread.submit(workload.beside, plane.client)
        _follow(plane, scheduler, timeline, uids)
        beside.result()
        memory = peak_memory_mib(scheduler.pid)
        scheduler.kill()
        pods = [pod for pod in plane.client.list("Pod") if pod["metadata"]["uid"] in uids]
        events = [event for event in plane.client.list("Event") if event["involvedObject"].get("uid") in uids]
    return summarize(pods, events, timeline.samples, memory, workload.prepares)


def _follow(plane: ControlPlane, scheduler: Process, timeline: Timeline, uids: set[str]) -> None:
    """Samples until every pod has its answer and the deferred writes have ended."""
    checked_at = progress_at = 0.0
    while timeline.samples[-1].seconds < _LONGEST_RUN:
        time.sleep(INTERVAL)
        if not scheduler.running:
            raise _failure("the scheduler exited", scheduler)
        timeline.sample(scheduler.pid)
        now = timeline.samples[-1].seconds
        if not timeline.quiet:
            progress_at = now
        elif now - checked_at > 2:  # Listing is costly, so it is rare and only done while nothing else is.
            unbound = plane.client.list("Pod", fieldSelector="spec.nodeName=")
            waiting = sum(pod["metadata"]["uid"] in uids and not _is_refused(pod) for pod in unbound)
            checked_at = now
            if not waiting:
                return
            if now - progress_at > _PATIENCE:
                raise _failure(f"{waiting} pods were neither bound nor refused", scheduler)
    raise _failure(f"the scheduler was still busy after {_LONGEST_RUN} s", scheduler)


def _uids(pods: list[Manifest]) -> set[str]:
    return {pod["metadata"]["uid"] for pod in pods}


def _is_refused(pod: Manifest) -> bool:
    reasons = [condition.get("reason") for condition in pod["status"].get("conditions", ())]
    return "Unschedulable" in reasons and not pod["status"].get("nominatedNodeName")


def _failure(what: str, scheduler: Process) -> RunError:
    return RunError("\n".join([f"{what}. The scheduler's log ends:", *scheduler.log().splitlines()[-20:]]))


def summarize(
    pods: list[Manifest], events: list[Manifest], samples: list[Sample], memory: float, prepares: bool = False
) -> Result:
    # With no kubelet, a bound pod's last write is its binding.
    bindings = sorted(_revision(pod) for pod in pods if _is_bound(pod))
    if len(bindings) < 2:
        raise RunError(f"{len(bindings)} of {len(pods)} pods were placed, too few to give a rate")
    first, last, end = moment_of(bindings[0], samples), moment_of(bindings[-1], samples), samples[-1]
    began = first_write(samples) if prepares else first
    last_write = min(max(map(_revision, [*pods, *events])), end.revision)
    told = {(event["involvedObject"]["uid"], event["reason"]) for event in events}
    due = {(pod["metadata"]["uid"], "Scheduled" if _is_bound(pod) else "FailedScheduling") for pod in pods}
    return Result(
        pods_per_second=(len(bindings) - 1) / (last.seconds - began.seconds),
        cpu_ms_per_pod=1000 * (end.scheduler_cpu - began.scheduler_cpu) / len(pods),
        cpu_ms_per_pod_with_start=1000 * (end.scheduler_cpu - samples[0].scheduler_cpu) / len(pods),
        server_cpu_ms_per_pod=1000 * (end.server_cpu - began.server_cpu) / len(pods),
        peak_memory_mib=memory,
        placed=len(bindings),
        events_written=len(events),
        events_dropped=len(due - told),
        first_binding_seconds=first.seconds,
        last_write_seconds=moment_of(last_write, samples).seconds,
    )


def _is_bound(pod: Manifest) -> bool:
    return bool(pod["spec"].get("nodeName"))


def _revision(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])
