"""Keeps a local control plane and Moorage running: `python -m moorage.testing.sandbox [ARGUMENTS]`.

The arguments go to `moorage run`.
"""

import shlex
import sys
import time

from moorage.testing.control_plane import ControlPlane, Process
from moorage.testing.showroom import cluster_tree, console, ending_tidily, six_nodes

# The node lifecycle controller is left out: with no kubelets it would declare every node lost.
CONTROLLERS = [
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "podgc",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "statefulset",
]


def main() -> None:
    console.print(
        "Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and Moorage...", style="dim"
    )
    with ending_tidily(interrupted_code=0), ControlPlane(CONTROLLERS, kubelet=True) as plane:
        plane.client.create_all(six_nodes())
        with plane.start_moorage(*plane.register_webhook(), *sys.argv[1:]) as moorage:
            plane.start_kube_scheduler().wait_ready()
            moorage.wait_ready()
            console.print(cluster_tree(plane.client))
            _print_instructions(plane, moorage)
            while all(process.running for process in plane.processes):
                time.sleep(0.2)
            raise next(process for process in plane.processes if not process.running).failure()


def _print_instructions(plane: ControlPlane, moorage: Process) -> None:
    commands = [
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
        f"alias kubectl={shlex.quote(shlex.quote(str(plane.program('kubectl'))))}",
        """kubectl run hello --image=nginx --overrides='{"spec": {"schedulerName": "moorage"}}'""",
        "kubectl get pods -o wide",
    ]
    console.print("\nIn another terminal:\n", style="bold")
    for command in commands:
        console.print(f"  {command}", style="cyan")
    console.print(f"\nLog:     {moorage.log_file}\nMetrics: {moorage.url}/metrics")
    console.print("Pods are reported Running, but no container starts. Ctrl-C stops and deletes everything.")


if __name__ == "__main__":
    main()
