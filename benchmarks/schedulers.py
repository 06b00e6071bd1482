"""How each scheduler is started. All take the very same pods, and none elects a leader."""

import sys
from collections.abc import Callable

from benchmarks.workloads import Workload
from moorage.testing.control_plane import ControlPlane, Process

Start = Callable[[ControlPlane, Workload], Process]

BASELINE = "kube-scheduler"
MOORAGE = "moorage"
CEILING = "ceiling"


def kube_scheduler(plane: ControlPlane, workload: Workload) -> Process:
    # Its default of 50 requests a second would be all that we measured.
    unhindered = {"qps": 100_000, "burst": 100_000}
    return plane.start_kube_scheduler(
        {"clientConnection": unhindered, "profiles": [{"schedulerName": MOORAGE}]}
    )


def moorage(plane: ControlPlane, workload: Workload) -> Process:
    return plane.start_moorage(*workload.flags)


def ceiling(plane: ControlPlane, workload: Workload) -> Process:
    return plane.start_moorage(command=(sys.executable, "-m", "benchmarks.ceiling"))


SCHEDULERS: dict[str, Start] = {BASELINE: kube_scheduler, MOORAGE: moorage, CEILING: ceiling}


def can_run(scheduler: str, workload: Workload) -> bool:
    if scheduler == CEILING:
        return not (workload.moorage_only or workload.prepares or workload.late)
    return scheduler == MOORAGE or not workload.moorage_only
