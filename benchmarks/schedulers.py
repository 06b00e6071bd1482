"""How each scheduler is started. Both take the very same pods, and neither elects a leader."""

from collections.abc import Callable

from moorage.testing.control_plane import ControlPlane, Process

BASELINE = "kube-scheduler"
MOORAGE = "moorage"


def kube_scheduler(plane: ControlPlane) -> Process:
    # Its default of 50 requests a second would be all that we measured.
    unhindered = {"qps": 100_000, "burst": 100_000}
    return plane.start_kube_scheduler(
        {"clientConnection": unhindered, "profiles": [{"schedulerName": MOORAGE}]}
    )


def moorage(plane: ControlPlane) -> Process:
    return plane.start_moorage("--no-leader-elect")


SCHEDULERS: dict[str, Callable[[ControlPlane], Process]] = {BASELINE: kube_scheduler, MOORAGE: moorage}
