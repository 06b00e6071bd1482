"""A short story on a real, local control plane: `python -m moorage.testing.demo`."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from moorage.testing.client import Client
from moorage.testing.control_plane import ControlPlane, wait_for
from moorage.testing.manifests import node, pod, workload
from moorage.testing.showroom import cluster_tree, console, ending_tidily, six_nodes

REPLICAS = 9
ZONE = "topology.kubernetes.io/zone"


def main() -> None:
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and Moorage...", style="dim")
    with (
        ending_tidily(interrupted_code=130),
        ControlPlane(controllers=["deployment", "replicaset", "statefulset"], kubelet=True) as plane,
        plane.start_moorage(*plane.register_webhook(), "--config", _impatient(plane)) as moorage,
    ):
        moorage.wait_ready()
        _place_a_deployment(plane.client)
        _refuse_a_pod(plane.client)
        _add_a_node(plane.client)
        _keep_a_quorum(plane.client)
        _return_members(plane.client)
        _nest_levels(plane.client)
        _share_a_node(plane)
        _mend_an_imbalance(plane)
    console.print("\nAll stopped. To try it yourself with kubectl: make sandbox", style="dim")


def _place_a_deployment(client: Client) -> None:
    _heading(f"1. Six nodes in three zones, and a Deployment of {REPLICAS} pods that ask for 1 CPU each")
    client.create_all(six_nodes())
    client.create(workload("Deployment", pod("web", cpu=1, memory="1Gi"), REPLICAS))
    _wait_rolled_out(client, "Deployment", "web")
    console.print(cluster_tree(client))


def _refuse_a_pod(client: Client) -> None:
    _heading("2. The pod 'trainer' asks for 12 CPUs. It waits, and says why")
    client.create(pod("trainer", cpu=12))
    console.print(_refusal(client, "trainer"), style="yellow")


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


def _keep_a_quorum(client: Client) -> None:
    _heading("4. moorage.dev/ha: quorum. Four etcd members in three zones could lose their majority")
    rules = {
        "moorage.dev/ha": "quorum",
        "moorage.dev/ha-topology-key": ZONE,
        "moorage.dev/stable": "preferred",
    }
    client.create(workload("StatefulSet", pod("etcd", cpu="500m", annotations=rules), 4))
    wait_for(lambda: "etcd-3" in _nodes_of(client, "etcd"), "the fourth member")
    console.print(f"etcd-3 waits: {_refusal(client, 'etcd-3')}", style="yellow")
    console.print("Scaled to five, any zone can be lost:")
    client.patch("StatefulSet", "etcd", {"spec": {"replicas": 5}})
    _wait_rolled_out(client, "StatefulSet", "etcd")
    console.print(cluster_tree(client, "app=etcd"))


def _return_members(client: Client) -> None:
    _heading("5. moorage.dev/stable: preferred. A rolling update recreates each member, on its own node")
    before = _nodes_of(client, "etcd")
    client.patch("StatefulSet", "etcd", {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    _wait_rolled_out(client, "StatefulSet", "etcd")
    moves = (f"{name} {before[name]} -> {after}" for name, after in _nodes_of(client, "etcd").items())
    console.print(", ".join(moves), style="green")


def _nest_levels(client: Client) -> None:
    _heading("6. moorage.dev/placement. Spread over zones, with a double share for zone-a, then pack nodes")
    rules = {
        "moorage.dev/placement": f"spread={ZONE}, pack=kubernetes.io/hostname",
        "moorage.dev/spread-weights": f"{ZONE}=zone-a:2",
    }
    client.create(workload("StatefulSet", pod("api", cpu="100m", annotations=rules), 8))
    _wait_rolled_out(client, "StatefulSet", "api")
    console.print(cluster_tree(client, "app=api"))


def _share_a_node(plane: ControlPlane) -> None:
    _heading("7. kube-scheduler shares these nodes. Its pod wants the room that is kept for a stable member")
    client = plane.client
    plane.start_kube_scheduler().wait_ready()
    client.create(node("d1", cpu=2, zone="zone-d"))
    there: dict[str, Any] = {"cpu": 2, "nodeSelector": {ZONE: "zone-d"}}
    rules = {"moorage.dev/stable": "required"}
    client.create(workload("StatefulSet", pod("cache", annotations=rules, **there), 1))
    _wait_rolled_out(client, "StatefulSet", "cache")
    client.create(pod("batch", schedulerName="default-scheduler", **there))
    _refusal(client, "batch")
    # The member stays away for as long as its template has a scheduling gate.
    gates = [{"name": "example.com/restarting"}]
    client.patch("StatefulSet", "cache", {"spec": {"template": {"spec": {"schedulingGates": gates}}}})
    refusal = wait_for(lambda: _refusal(client, "batch").partition("denied the request: ")[2], "the webhook")
    console.print(f"batch waits: {refusal}", style="yellow")
    wait_for(lambda: "cache-0" in _nodes_of(client, "cache"), "the member's successor")
    client.patch("Pod", "cache-0", {"spec": {"schedulingGates": None}})
    home = wait_for(lambda: _nodes_of(client, "cache").get("cache-0"), "the member to return")
    console.print(f"cache-0 is back on {home}", style="green")


def _mend_an_imbalance(plane: ControlPlane) -> None:
    _heading(
        "8. zone-c is away while 'shop' is deployed. When it returns, `moorage audit` says what is wrong"
    )
    client, away = plane.client, ("c1", "c2", "c3")
    plane.kubectl("cordon", *away)
    rules = {"moorage.dev/placement": f"spread={ZONE}", "moorage.dev/rebalance": "auto"}
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    client.create(workload("Deployment", pod("shop", namespace="shop", cpu="10m", annotations=rules), 6))
    wait_for(lambda: client.get("Deployment", "shop", "shop")["status"].get("readyReplicas") == 6, "the shop")
    plane.kubectl("uncordon", *away)
    _audit(plane)
    console.print("Its pods have moorage.dev/rebalance: auto, so Moorage makes those moves itself:")
    wait_for(lambda: sum(each in away for each in _nodes_of(client, "shop").values()) == 2, "the moves")
    console.print(cluster_tree(client, "app=shop"))
    _audit(plane)


def _audit(plane: ControlPlane) -> None:
    command = [sys.executable, "-m", "moorage", "audit", "-n", "shop", "--kubeconfig", str(plane.kubeconfig)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    console.print(report.partition("\nNote:")[0].strip(), style="yellow" if "WARNING" in report else "green")


def _impatient(plane: ControlPlane) -> Path:
    """A configuration with which an imbalance need not last five minutes."""
    arguments = {"name": "Rebalance", "args": {"rebalanceAfterSeconds": 8}}
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (file := plane.folder / "demo.json").write_text(
        json.dumps({**head, "profiles": [{"pluginConfig": [arguments]}]})
    )
    return file


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _refusal(client: Client, name: str) -> str:
    conditions = wait_for(lambda: client.get("Pod", name)["status"].get("conditions"), "a refusal")
    return str(conditions[0]["message"])


def _nodes_of(client: Client, app: str) -> dict[str, str | None]:
    pods = client.list("Pod", labelSelector=f"app={app}")
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}


def _wait_rolled_out(client: Client, kind: str, name: str) -> None:
    def done() -> bool:
        found = client.get(kind, name)
        status, replicas = found["status"], found["spec"]["replicas"]
        seen = status.get("observedGeneration") == found["metadata"]["generation"]
        return bool(seen and status.get("updatedReplicas") == status.get("readyReplicas") == replicas)

    wait_for(done, f"the {kind} to be ready")


if __name__ == "__main__":
    main()
