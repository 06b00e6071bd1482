"""Caps under the real controllers: a stalled rollout, and a provisioner that outlasts the binding."""

import re

from moorage.testing import node
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.support import bound_count, write_config
from tests.e2e.plugins.support import begin_rollout, members, wait_rolled_out
from tests.plugins.support import HOST, deployment
from tests.plugins.volumes.support import SELECTED, claim, database, replica, storage_class


def test_a_rollout_on_too_few_nodes_ends_with_the_max_unavailable_that_its_message_gives(plane):
    plane.client.create_all(node(name) for name in "abc")
    plane.start_moorage()
    plane.start_controllers("deployment", "replicaset")
    plane.start_kubelet()
    plane.client.create(deployment(6, max_per=f"{HOST}=2"))
    wait_rolled_out(plane, "Deployment", "web")
    plane.kubectl("drain", "c")
    begin_rollout(plane, "Deployment", "web", "2")

    advice = wait_for(lambda: re.search(r"maxUnavailable to (\d)", str(members(plane, "web"))), "the advice")
    plane.client.patch(
        "Deployment", "web", {"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": int(advice[1])}}}}
    )

    wait_for(
        lambda: (
            [
                each["metadata"].get("annotations", {}).get("example.com/version")
                for each in members(plane, "web")
            ]
            == ["2"] * 6
        ),
        "the rollout to end",
    )
    wait_for(lambda: bound_count(plane) == 4, "four replicas to run")


def test_members_whose_disks_outlast_the_binding_end_in_three_zones(plane, tmp_path):
    arguments = {"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}
    moorage = plane.start_moorage(
        "--config", write_config(tmp_path / "config.yaml", profiles=[{"pluginConfig": [arguments]}])
    )
    db = plane.client.create(database(3))
    plane.client.create_all(
        node(f"{zone}{i}", zone=zone, cpu=400 if zone == "a" else 4) for zone in "abc" for i in range(3)
    )
    plane.client.create_all(
        [storage_class("slow", "csi.example.com"), *(claim(f"data-db-{i}", of="slow") for i in range(3))]
    )

    for i in range(3):
        plane.client.create(replica(db, i))
        wait_for(lambda i=i: re.search(f'"default/db-{i}".*"binding failed"', moorage.log()), "the time-out")

    told = [each["metadata"]["annotations"][SELECTED] for each in plane.client.list("PersistentVolumeClaim")]
    assert sorted(name[0] for name in told) == ["a", "b", "c"]
