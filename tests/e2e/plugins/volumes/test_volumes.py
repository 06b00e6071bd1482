"""Volumes with the real PersistentVolume controller. The tests play the provisioner."""

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import events, node_of, wait_bound, wait_refused
from tests.plugins.volumes.support import (
    DRIVER,
    HOST,
    SELECTED,
    attachment,
    claim,
    csi_node,
    database,
    manifest,
    reference,
    storage_class,
    user,
    volume,
)


def get_claim(cluster, name):
    return cluster.client.get("PersistentVolumeClaim", name)


def selected(cluster, name):
    return get_claim(cluster, name)["metadata"].get("annotations", {}).get(SELECTED)


def wait_selected(cluster, name):
    return wait_for(lambda: selected(cluster, name), f"a node to be selected for {name}")


def provision(cluster, name):
    owner = {**reference(name), "uid": get_claim(cluster, name)["metadata"]["uid"]}
    cluster.client.create(volume(name, wait_selected(cluster, name), of=name, claimRef=owner))


def dynamic(name):
    """A claim, and a class of its own."""
    return storage_class(name, DRIVER), claim(name, of=name)


def create_bound(cluster, name, **spec):
    """A volume, and a claim that the controller binds to it at once."""
    cluster.client.create(volume(name, of="", claimRef=reference(name), **spec))
    cluster.client.create(claim(name, of="", **spec))


def create_disks(cluster, of, **hosts):
    """Waits until they are Available, so that the test does not depend on which is so first."""
    cluster.client.create_all([storage_class(of), *(volume(name, on, of=of) for name, on in hosts.items())])
    wait_for(
        lambda: all(
            cluster.client.get("PersistentVolume", name)["status"]["phase"] == "Available" for name in hosts
        ),
        "the disks to be available",
    )


def test_the_pod_is_bound_after_its_claim_and_holds_up_no_other(cluster, nodes):
    nodes("n")
    cluster.client.create_all([*dynamic("slow"), user("p", "slow")])
    assert wait_selected(cluster, "slow") == "n"
    cluster.client.create(pod("other"))
    wait_bound(cluster, "other")
    assert node_of(cluster, "p") is None
    provision(cluster, "slow")
    assert wait_bound(cluster, "p") == "n"
    assert get_claim(cluster, "slow")["spec"]["volumeName"] == "slow"


def test_when_the_provisioner_gives_up_the_room_is_freed_and_a_node_is_chosen_anew(cluster, nodes):
    nodes("first", cpu=1)
    cluster.client.create_all([*dynamic("retry"), user("p", "retry", cpu=1)])
    assert wait_selected(cluster, "retry") == "first"
    nodes("second", cpu=1)
    cluster.client.create(pod("rival", cpu=1, nodeSelector={HOST: "first"}))
    wait_refused(cluster, "rival", "Insufficient cpu")
    cluster.client.patch("PersistentVolumeClaim", "retry", {"metadata": {"annotations": {SELECTED: None}}})
    wait_refused(cluster, "p", 'provisioning failed for PVC "retry"')
    assert wait_bound(cluster, "rival") == "first"
    provision(cluster, "retry")
    assert wait_bound(cluster, "p") == "second"


def test_a_provisioner_that_never_answers_is_named_and_the_room_is_freed(cluster, nodes):
    nodes("n", cpu=1)
    cluster.client.create_all([*dynamic("mute"), user("p", "mute", cpu=1, schedulerName="impatient")])
    wait_selected(cluster, "mute")
    cluster.client.create(pod("rival", cpu=1))
    note = 'timed out after 1 s waiting for the provisioner of storage class "mute"'
    wait_for(lambda: any(note in each["message"] for each in events(cluster, "FailedScheduling")), note)
    assert wait_bound(cluster, "rival") == "n"


def test_a_claim_deleted_in_mid_binding_is_named_and_the_room_is_freed(cluster, nodes):
    nodes("n", cpu=1)
    cluster.client.create_all([*dynamic("doomed"), user("p", "doomed", cpu=1)])
    wait_selected(cluster, "doomed")
    cluster.client.create(pod("rival", cpu=1))
    wait_refused(cluster, "rival", "Insufficient cpu")
    cluster.client.delete("PersistentVolumeClaim", "doomed")
    assert wait_bound(cluster, "rival") == "n"
    assert wait_refused(cluster, "p", 'persistentvolumeclaim "doomed"')["reason"] == "Unschedulable"


def test_pods_that_repel_by_rack_take_a_disk_in_a_rack_each(cluster, nodes):
    for rack in "abc":
        nodes(rack, labels={"rack": rack})
    create_disks(cluster, "racks", a1="a", a2="a", a3="a", b1="b", c1="c")
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "kv"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    names = ["kv0", "kv1", "kv2"]
    cluster.client.create_all(claim(name, of="racks") for name in names)
    cluster.client.create_all(user(name, name, labels={"app": "kv"}, affinity=apart) for name in names)
    racks = [wait_bound(cluster, name) for name in names]
    assert sorted(racks) == ["a", "b", "c"]
    assert [get_claim(cluster, name)["spec"]["volumeName"][0] for name in names] == racks


def test_neither_of_two_claims_is_bound_until_one_node_has_a_disk_for_each(cluster, nodes):
    nodes("x", "y")
    create_disks(cluster, "pair", x1="x", y1="y")
    cluster.client.create_all(
        [claim("left", of="pair"), claim("right", of="pair"), user("p", "left", "right")]
    )
    wait_refused(cluster, "p", "2 node(s) didn't find available persistent volumes to bind")
    assert not any(
        "claimRef" in cluster.client.get("PersistentVolume", name)["spec"] for name in ("x1", "y1")
    )
    cluster.client.create(volume("y2", "y", of="pair"))
    assert wait_bound(cluster, "p") == "y"
    assert {get_claim(cluster, name)["spec"]["volumeName"] for name in ("left", "right")} == {"y1", "y2"}


def test_a_deleted_pods_volume_fills_its_slot_until_the_attachment_goes(cluster, nodes):
    nodes("small")
    no_drivers = manifest("CSINode", "bare", spec={"drivers": None})
    cluster.client.create_all([csi_node("small", 1), no_drivers])
    create_bound(cluster, "was")
    create_bound(cluster, "next")
    cluster.client.create_all([attachment("was", "small"), user("old", "was")])
    wait_bound(cluster, "old")
    cluster.client.delete("Pod", "old")
    cluster.client.create(user("new", "next"))
    wait_refused(cluster, "new", "exceed max volume count")
    cluster.client.delete("VolumeAttachment", "was-small")
    assert wait_bound(cluster, "new") == "small"


def test_an_urgent_pod_evicts_for_a_slot_and_is_bound_once_the_victims_volume_is_detached(cluster, nodes):
    nodes("tight")
    urgent = manifest("PriorityClass", "urgent", api="scheduling.k8s.io/v1", value=10)
    cluster.client.create_all([csi_node("tight", 1), urgent])
    create_bound(cluster, "theirs")
    create_bound(cluster, "ours")
    victim = user("victim", "theirs", terminationGracePeriodSeconds=0)
    cluster.client.create_all([attachment("theirs", "tight"), victim])
    wait_bound(cluster, "victim")
    cluster.client.create(user("urgent", "ours", priorityClassName="urgent"))
    wait_for(lambda: len(cluster.client.list("Pod")) == 1, "the victim to go")
    wait_for(lambda: cluster.client.get("Pod", "urgent")["status"].get("nominatedNodeName"), "a nomination")
    assert node_of(cluster, "urgent") is None
    cluster.client.delete("VolumeAttachment", "theirs-tight")
    assert wait_bound(cluster, "urgent") == "tight"


def test_the_second_user_of_a_claim_for_one_pod_waits_until_the_first_goes(cluster, nodes):
    nodes("m", "n")
    create_bound(cluster, "solo", accessModes=["ReadWriteOncePod"])
    cluster.client.create(user("first", "solo"))
    wait_bound(cluster, "first")
    cluster.client.create(user("second", "solo"))
    wait_refused(
        cluster, "second", "2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod"
    )
    cluster.client.delete("Pod", "first")
    assert wait_bound(cluster, "second") in ("m", "n")


def test_a_generic_ephemeral_volume_gets_a_local_disk(cluster, nodes):
    nodes("m", "n")
    create_disks(cluster, "scratch", scratch="n")
    template = {"spec": claim("tmp", of="scratch")["spec"]}
    cluster.client.create(pod("p", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}]))
    assert wait_bound(cluster, "p") == "n"


def test_a_quorum_on_local_disks_is_rolled_loses_a_zone_and_gets_it_back(cluster, nodes):
    client, hosts = cluster.client, [f"{zone}{i}" for zone in "abc" for i in (1, 2)]
    for zone in "abc":
        nodes(f"{zone}1", f"{zone}2", zone=zone, cpu=400 if zone == "a" else 2)
    create_disks(cluster, "local", **{f"disk-{host}": host for host in hosts})

    def running(version):
        pods = client.list("Pod", labelSelector=f"version={version}")
        ready = [each for each in pods if each["status"]["phase"] == "Running"]
        return len(ready) == 3 and {each["metadata"]["name"]: each["spec"]["nodeName"] for each in ready}

    db = database(3, stable="preferred")
    db["spec"]["template"]["metadata"]["labels"]["version"] = "1"
    with cluster.start_kubelet():
        client.create(db)
        homes = wait_for(lambda: running("1"), "three members")
        assert sorted(host[0] for host in homes.values()) == ["a", "b", "c"]

        client.patch("StatefulSet", "db", {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
        assert wait_for(lambda: running("2"), "the rolling update") == homes

        zone = homes["db-2"][0]
        for host in (f"{zone}1", f"{zone}2"):
            client.delete("Node", host)
        for name in ("db-2", "db-0"):  # The second restarts during the outage.
            client.delete("Pod", name)
        wait_for(lambda: len(client.list("Pod")) == 3, "the members to be made again")
        assert wait_bound(cluster, "db-0") == homes["db-0"]
        wait_refused(cluster, "db-2", "4 node(s) didn't match PersistentVolume's node affinity")

        client.create_all(node(f"{zone}{i}", zone=zone) for i in (1, 2))
        assert wait_for(lambda: running("2"), "the zone's member to return") == homes
    assert events(cluster, "HighAvailabilityCapExceeded") == []
