"""The local control plane keeps its own promises."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from moorage.testing.control_plane import ApiError, ControlPlane, ControlPlaneError, wait_for
from moorage.testing.manifests import node, pod

WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}

OWNER = """
import json, time
from moorage.testing.control_plane import ControlPlane
with ControlPlane() as plane:
    print(json.dumps([str(plane.folder), [process.url for process in plane.processes]]), flush=True)
    time.sleep(600)
"""


def names(objects):
    return [item["metadata"]["name"] for item in objects]


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urllib3.util.parse_url(url).port)) == 0


def test_objects_are_created_listed_patched_and_deleted(plane):
    created = plane.client.create_all(node(f"n{i:02}") for i in range(40))
    plane.client.patch("Node", "n07", {"metadata": {"labels": {"disk": "ssd"}}})
    plane.client.delete("Node", "n00")

    assert names(created) == [f"n{i:02}" for i in range(40)]
    assert names(plane.client.list("Node")) == names(created[1:])
    assert names(plane.client.list("Node", labelSelector="disk=ssd")) == ["n07"]
    assert plane.kubectl("get", "nodes", "-l", "disk", "-o", "name") == "node/n07\n"


def test_a_refusal_carries_the_servers_status_and_words(plane):
    with pytest.raises(ApiError, match="must be greater than or equal to 0") as refusal:
        plane.client.create_all([pod("fine"), pod("bad", cpu=-1)])
    assert refusal.value.status == 422


def test_a_request_without_the_token_is_refused(plane):
    anonymous = urllib3.PoolManager(ca_certs=str(plane.ca_file))
    assert anonymous.request("GET", f"{plane.url}/api/v1/pods").status == 403


def test_a_deployment_becomes_ready_with_controllers_scheduler_and_kubelet(plane):
    plane.start_kube_scheduler()
    plane.start_controllers("deployment", "replicaset")
    plane.start_kubelet()
    plane.client.create(node("n1"))

    plane.kubectl("create", "deployment", "web", "--image=web", "--replicas=3")

    wait_for(
        lambda: plane.client.get("Deployment", "web")["status"].get("readyReplicas") == 3, "3 ready pods"
    )
    assert {item["status"]["phase"] for item in plane.client.list("Pod")} == {"Running"}


def test_the_kubelet_finishes_deletions_and_outlasts_a_restart_of_the_server(plane):
    plane.start_kubelet()
    plane.client.create_all([pod("bound", nodeName="n1"), pod("unbound")])

    plane.restart_api_server()
    plane.client.delete("Pod", "bound", grace_seconds=None)

    wait_for(lambda: names(plane.client.list("Pod")) == ["unbound"], "the bound pod to go")
    assert plane.client.get("Pod", "unbound")["status"]["phase"] == "Pending"


def test_reset_removes_processes_and_objects_of_every_kind(plane):
    scheduler = plane.start_kube_scheduler()
    stuck = pod("stuck", namespace="team", nodeName="n1")
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    everything = [namespace, node("n1"), stuck, WIDGETS, widget]
    for manifest in everything:
        plane.client.create(manifest)

    plane.reset()

    assert not scheduler.running
    assert [plane.client.list(kind) for kind in ("Node", "Pod", "CustomResourceDefinition")] == [[], [], []]
    for manifest in everything:  # No name is still taken.
        plane.client.create(manifest)


def test_a_program_that_exits_is_reported_with_its_log(plane):
    with pytest.raises(ControlPlaneError, match=r"(?s)exited with code 1.*unknown flag: --nonsense"):
        plane.start_kube_scheduler(None, "--nonsense").wait_ready()


def test_a_program_missing_from_kubebuilder_assets_is_named(plane, tmp_path, monkeypatch):
    (tmp_path / "etcd").symlink_to(plane.program("etcd"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    broken = ControlPlane()

    with pytest.raises(ControlPlaneError, match="has no program kube-apiserver"), broken:
        pass

    assert [process.running for process in broken.processes] == [False]
    assert not broken.folder.exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_nothing_is_left_behind_however_the_owner_ends(ending):
    # A shell starts its background jobs with SIGINT ignored.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + OWNER
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, process_group=0) as owner:
        folder, urls = json.loads(owner.stdout.readline())
        were_listening = [is_listening(url) for url in urls]
        os.killpg(owner.pid, ending)

    assert were_listening == [True, True]
    wait_for(lambda: not any(map(is_listening, urls)), "etcd and the API server to end")
    wait_for(lambda: not Path(folder).exists(), "the folder to go")
