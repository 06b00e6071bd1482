"""The second day of `required` members, on the real server: the manual's steps, and a scheduler that is killed."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import member, workload
from moorage_plugins.stable_scheduling.node_records import LABEL, Entry, manifest, record_name
from tests.e2e.daemon.support import bound_count, wait_bound, wait_logged, wait_refused
from tests.e2e.plugins.support import RECORDS_NAMESPACE, homes, recorded, records
from tests.plugins.support import ZONE, rules, stateful_set

PAGE = (Path(__file__).parents[3] / "docs/placing/stable-operations.md").read_text()


@pytest.fixture
def shell(plane, tmp_path):
    path = os.pathsep.join(
        [sysconfig.get_path("scripts"), str(plane.program("kubectl").parent), os.environ["PATH"]]
    )
    env = {"PATH": path, "KUBECONFIG": str(plane.kubeconfig), "HOME": str(tmp_path)}

    def shell(command, code=0):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stderr if code else done.stdout

    return shell


def steps(title):
    return re.findall(r"^\$ (.*)", PAGE.split(f"## {title}\n")[1].split("\n## ")[0], re.MULTILINE)


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def database(in_namespace):
    asks = rules(stable="required", ha="quorum", ha_topology_key=ZONE)
    return workload("StatefulSet", pod("db", namespace=in_namespace, cpu=1, annotations=asks), 3)


def placed(plane, in_namespace="shop"):
    pods = plane.client.list("Pod", in_namespace, fieldSelector="status.phase=Running")
    running = {
        each["metadata"]["name"]: each["spec"]["nodeName"]
        for each in pods
        if "deletionTimestamp" not in each["metadata"]
    }
    return running if len(running) == 3 else None


def test_the_manuals_steps(plane, shell, tmp_path):
    plane.client.create_all(
        [namespace("shop"), namespace("shop-restored"), *(node(f"n{i}", zone=f"z{i}") for i in (1, 2, 3))]
    )
    plane.start_moorage()
    plane.start_controllers("statefulset")
    plane.start_kubelet()
    plane.client.create(database("shop"))
    first = wait_for(lambda: placed(plane), "the members")
    on = {home: name for name, home in first.items()}
    plane.client.create_all(node(f"roomy{i}", zone=f"z{i}", cpu=64) for i in (1, 2, 3))

    listed = shell(steps("Retiring a node")[0])
    assert re.search(rf"shop +{on['n1']} +n1", listed)
    for step in steps("Retiring a node")[1:]:
        shell(step)
    second = first | {on["n1"]: "roomy1"}
    wait_for(lambda: placed(plane) == second, "the member to move")

    drain, uncordon = steps("Replacing a node's hardware")
    shell(drain)
    wait_for(
        lambda: f"moorage stable forget shop/{on['n2']}" in shell("kubectl -n shop get pods -o json"),
        "the advice",
    )
    shell(uncordon)
    wait_for(lambda: placed(plane) == second, "the member to return")

    for step in steps("Restoring"):
        shell(step)
    plane.client.create(database("shop-restored"))
    assert wait_for(lambda: placed(plane, "shop-restored"), "the restored members") == second

    (tmp_path / "back.yaml").write_text(re.search(r"# back.yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    plane.start_kube_scheduler().wait_ready()
    uids = {each["metadata"]["uid"] for each in plane.client.list("Pod", "shop")}
    shell(*steps("Going back to kube-scheduler"))
    wait_for(
        lambda: plane.client.get("StatefulSet", "db", "shop")["status"]["observedGeneration"] == 2, "the edit"
    )
    assert {each["metadata"]["uid"] for each in plane.client.list("Pod", "shop")} == uids
    plane.client.patch("Node", "roomy1", {"status": {"allocatable": {"cpu": "999"}}}, subresource="status")
    for name in first:
        plane.client.delete("Pod", name, "shop")
        last = wait_for(lambda: placed(plane), "the member to be placed by kube-scheduler")
    assert sorted(home[-1] for home in last.values()) == ["1", "2", "3"]


def test_a_waiting_member_moves_once_it_is_forgotten_and_bad_input_is_named(plane, shell, tmp_path):
    key = "default/db-0"
    record = manifest(record_name(key), RECORDS_NAMESPACE, {key: Entry(node="gone")})
    plane.client.create_all([node("n"), record, pod("db-0", annotations=rules(stable="required"))])
    plane.start_moorage()
    wait_refused(plane, "db-0", "moorage stable forget default/db-0")

    assert shell("moorage stable forget db-0") == "default/db-0 is no longer tied to gone\n"

    assert wait_bound(plane, "db-0") == "n"
    assert json.loads(shell("moorage stable list -o json")) == [
        {"namespace": "default", "pod": "db-0", "node": "n"}
    ]
    assert "no node for pod default/db-9" in shell("moorage stable forget db-9", 2)
    assert "either POD or --node" in shell("moorage stable forget", 2)
    for text, cause in (
        ("", "is empty"),
        ("{a: 1}", "is not what"),
        ('{version: 1, namespace: a, nodes: {"a/b": n1}}', "'a/b' is not"),
        ("{version: 1, namespace: a.b, nodes: {}}", "'a.b' is not"),
    ):
        (tmp_path / "bad.yaml").write_text(text)
        assert f"bad.yaml: {cause}" in shell("moorage stable import bad.yaml", 2)


def test_a_kill_during_a_burst_forgets_no_member_that_was_bound(plane):
    db = plane.client.create(stateful_set(300, stable="required"))
    plane.client.create_all(
        [*(node(f"n{i}", cpu=64) for i in range(20)), *(member(db, i) for i in range(300))]
    )
    moorage = plane.start_moorage()
    wait_logged(moorage, "pod bound")
    moorage.kill()
    before = {name: home for name, home in homes(plane, "db").items() if home}
    assert before.items() <= recorded(plane).items()

    for name in before:
        plane.client.delete("Pod", name)
    plane.client.create_all([node("roomy", cpu=9999, pods=999), *(member(db, name[3:]) for name in before)])
    plane.start_moorage()

    wait_for(lambda: bound_count(plane) == 300, "all members")
    assert before.items() <= homes(plane, "db").items()


def test_a_record_that_loses_its_label_is_mended(plane):
    plane.client.create_all([node("n"), pod("db-0", annotations=rules(stable="required"))])
    plane.start_moorage()
    wait_bound(plane, "db-0")
    plane.client.delete("Pod", "db-0")

    name = record_name("default/db-0")
    plane.client.patch("ConfigMap", name, {"metadata": {"labels": {LABEL: None}}}, RECORDS_NAMESPACE)

    wait_for(lambda: records(plane), "the label")
    assert recorded(plane) == {"db-0": "n"}


def test_what_ifs_read_only_the_schedulers_own_records_and_say_where(plane, shell):
    def record(in_namespace, home):
        return manifest(record_name("default/db-0"), in_namespace, {"default/db-0": Entry(node=home)})

    plane.client.create(namespace("moorage-system"))
    plane.client.create_all(
        [node("own"), node("forged", cpu=64), pod("db-0", cpu=1, annotations=rules(stable="required"))]
    )
    plane.client.create_all(
        [record("moorage-system", "own"), record("default", "forged"), record("kube-public", "forged")]
    )

    explained, simulated = (
        json.loads(shell(f"moorage {command} -o json")) for command in ("explain db-0", "simulate --live")
    )

    assert (explained["node"], simulated["pods"][0]["node"]) == ("own", "own")
    for answer in (explained, simulated):
        assert any("from the namespace moorage-system" in note for note in answer["notes"])
