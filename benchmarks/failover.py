"""How soon a standby binds after its leader is terminated or killed: `python -m benchmarks.failover`."""

import argparse
import json
import os
import signal
import time
from datetime import datetime

from moorage.testing.control_plane import ControlPlane, Process, wait_for
from moorage.testing.manifests import node, pod


def logged_at(process: Process, event: str) -> float:
    def find() -> float | None:
        lines = map(json.loads, process.log().split("\n")[:-1])
        times = (datetime.fromisoformat(line["timestamp"]) for line in lines if line["event"] == event)
        return next((each.timestamp() for each in times), None)

    return wait_for(find, f"{event!r} in the log", timeout=120)


def take_over(plane: ControlPlane, leader: Process, end: signal.Signals) -> tuple[Process, float]:
    """The signal follows a renewal at once, which is the worst case. A pod follows when the leader has heeded it."""
    standby = plane.start_moorage("--leader-elect")
    logged_at(standby, "another replica leads")

    def renewed() -> str:
        return str(plane.client.get("Lease", "moorage", "kube-system")["spec"]["renewTime"])

    before = renewed()
    wait_for(lambda: renewed() != before, "a renewal")
    began = time.time()
    os.kill(leader.pid, end)
    if end is signal.SIGTERM:
        logged_at(leader, "stopping")
    plane.client.create(pod(f"after-{leader.pid}"))
    return standby, logged_at(standby, "pod bound") - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1000, help="bound pods in the cluster, 20 to a node")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    nodes = options.pods // 20 + 1
    with ControlPlane() as plane:
        plane.client.create_all(node(f"n{n}") for n in range(nodes))
        plane.client.create_all(pod(f"p{n}", nodeName=f"n{n % nodes}") for n in range(options.pods))
        leader = plane.start_moorage("--leader-elect")
        logged_at(leader, "scheduling")
        for end in (signal.SIGTERM, signal.SIGKILL):
            for _ in range(options.rounds):
                leader, seconds = take_over(plane, leader, end)
                print(
                    f"{options.pods} pods, {end.name}: the standby bound a pod after {seconds:.2f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
