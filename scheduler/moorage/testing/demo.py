"""A short story on a real, local control plane: `python -m moorage.testing.demo`."""

import time

from moorage.testing.client import Client
from moorage.testing.control_plane import ControlPlane, wait_for
from moorage.testing.manifests import Manifest, node, pod
from moorage.testing.showroom import cluster_tree, console, ending_tidily, six_nodes

REPLICAS = 9


def main() -> None:
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and Moorage...", style="dim")
    with (
        ending_tidily(interrupted_code=130),
        ControlPlane(controllers=["deployment", "replicaset"], kubelet=True) as plane,
        plane.start_moorage() as moorage,
    ):
        moorage.wait_ready()
        _place_a_deployment(plane.client)
        _refuse_a_pod(plane.client)
        _add_a_node(plane.client)
    console.print("\nAll stopped. To try it yourself with kubectl: make sandbox", style="dim")


def _place_a_deployment(client: Client) -> None:
    _heading(f"1. Six nodes in three zones, and a Deployment of {REPLICAS} pods that ask for 1 CPU each")
    client.create_all(six_nodes())
    client.create(_deployment("web", pod("web", cpu=1, memory="1Gi")["spec"]))
    wait_for(
        lambda: client.get("Deployment", "web")["status"].get("readyReplicas") == REPLICAS,
        "the Deployment to be ready",
    )
    console.print(cluster_tree(client))


def _refuse_a_pod(client: Client) -> None:
    _heading("2. The pod 'trainer' asks for 12 CPUs. It waits, and says why")
    client.create(pod("trainer", cpu=12))
    conditions = wait_for(lambda: client.get("Pod", "trainer")["status"].get("conditions"), "a refusal")
    console.print(conditions[0]["message"], style="yellow")


def _add_a_node(client: Client) -> None:
    _heading("3. A node with 16 CPUs joins, which wakes the pod")
    started = time.monotonic()
    client.create(node("c3", cpu=16, memory="64Gi", zone="zone-c"))
    chosen = wait_for(lambda: client.get("Pod", "trainer")["spec"].get("nodeName"), "the pod to be bound")
    console.print(
        f"trainer was on {chosen} within {(time.monotonic() - started) * 1000:.0f} ms", style="green"
    )
    annotations = client.get("Pod", "trainer")["metadata"]["annotations"]
    console.print(f"moorage.dev/decision: {annotations['moorage.dev/decision']}", style="dim")
    console.print(cluster_tree(client))


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _deployment(name: str, pod_spec: Manifest) -> Manifest:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template},
    }


if __name__ == "__main__":
    main()
