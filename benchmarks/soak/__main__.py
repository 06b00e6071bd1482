"""`make soak`."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.soak.churn import PODS_A_STEP, Churn
from benchmarks.soak.growth import Sample, faults, read_sample, unexercised
from moorage.testing.control_plane import ControlPlane, Process, wait_for

SAMPLES = 40
QUOTA_DEFINITION = Path(__file__).parents[2] / "manifests/chart/batch/crd.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="make soak", description="Churn a cluster, and watch Moorage's size."
    )
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=15, help="new pods a second")
    options = parser.parse_args()
    if min(options.minutes, options.rate) <= 0:
        parser.error("--minutes and --rate must be above 0")
    with ControlPlane(kubelet=True) as plane:
        plane.client.create(yaml.safe_load(QUOTA_DEFINITION.read_text()))
        plane.client.resource("TeamQuota")
        moorage = start(plane)
        plane.start_kube_scheduler().wait_ready()
        samples = list(soak(Churn(plane.client), moorage, options.minutes * 60, options.rate))
        found = [
            *faults(samples),
            *unexercised(samples[-1]),
            *validate(plane.folder),
            *logged_errors(moorage),
        ]
    if found:
        sys.exit("\n".join(f"FAILED: {fault}" for fault in found))
    print("validate() passed, and neither memory nor the metric series grew after the warm-up.")


def start(plane: ControlPlane) -> Process:
    arguments = {
        "Validator": {"request": str(plane.folder / "request"), "reply": str(plane.folder / "reply")},
        "StableScheduling": {"holdSeconds": 5, "forgetAfterSeconds": 5},  # By default, only after an hour.
        "Rebalance": {"rebalanceAfterSeconds": 0},
        "Reservations": {"reserveAfterSeconds": 5},
    }
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "TeamQuotas"}, {"name": "Reservations"}]}},
        "pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()],
    }
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config = plane.folder / "soak.json"
    config.write_text(json.dumps({**head, "profiles": [profile]}))
    validator = Path(__file__).with_name("validator.py")
    flags = ["--leader-elect", f"--config={config}", f"--plugin={validator}", *plane.register_webhook()]
    return plane.start_moorage(*flags).wait_ready()


def soak(churn: Churn, moorage: Process, seconds: float, rate: float) -> Iterator[Sample]:
    print("seconds     MiB  series   bound  refused  evicted   gangs   moves  reviews")
    began = time.monotonic()
    for number in range(1, SAMPLES + 1):
        while (now := time.monotonic()) < began + seconds * number / SAMPLES:
            churn.step()
            time.sleep(max(0, now + PODS_A_STEP / rate - time.monotonic()))
        if not moorage.running:
            raise moorage.failure()
        sample = read_sample(moorage.get("/metrics"))
        size = f"{now - began:7.0f} {sample.memory_mib:7.1f} {len(sample.series):7}"
        pods = f"{sample.bound:7} {sample.refused:8} {sample.evicted:8}"
        print(f"{size} {pods} {sample.gangs:7} {sample.moves:7} {sample.reviews:8}", flush=True)
        yield sample


def validate(folder: Path) -> Iterator[str]:
    (folder / "request").touch()
    reply = folder / "reply"
    verdict = wait_for(lambda: reply.read_text() if reply.exists() else None, "validate() in the daemon")
    if verdict != "valid":
        yield verdict


def logged_errors(moorage: Process) -> Iterator[str]:
    if errors := [line for line in moorage.log().splitlines() if "Traceback" in line]:
        yield f"{len(errors)} exceptions were logged. The first: {errors[0]}"


if __name__ == "__main__":
    main()
