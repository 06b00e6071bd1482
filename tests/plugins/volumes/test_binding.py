import pytest

from moorage import Status
from moorage.testing import node, pod
from moorage.testing.manifests import controlled_by
from tests.plugins.volumes.support import (
    BOUND,
    DRIVER,
    HOST,
    SELECTED,
    ZONE,
    affinity,
    bound,
    capacity,
    claim,
    csi_driver,
    reference,
    storage_class,
    two_nodes,
    user,
    volume,
)

NO_VOLUME = "didn't find available persistent volumes to bind"
FAST = storage_class("fast", DRIVER)


def test_a_pod_follows_its_bound_volume_also_when_the_affinity_is_changed():
    disk, data = bound("data", on="gone")
    h = two_nodes(disk, data, user("p", "data"))
    h.run()
    assert "2 node(s) didn't match PersistentVolume's node affinity" in h.message("p")
    h.patch(disk, spec={"nodeAffinity": affinity(HOST, "b")})
    h.run()
    assert h.node_of("p") == "b"


def test_a_pod_waits_for_its_claim_then_its_binding_then_its_volume():
    h = two_nodes(user("p", "data"))
    h.run()
    assert 'persistentvolumeclaim "data" not found' in h.message("p")
    h.add(claim("data", of=""))
    h.run()
    assert "unbound immediate PersistentVolumeClaims" in h.message("p")
    h.patch(claim("data"), metadata={"annotations": BOUND}, spec={"volumeName": "disk"})
    h.run()
    assert 'persistentvolume "disk" not found' in h.message("p")
    h.add(volume("disk", on="b", claimRef=reference("data")))
    h.run()
    assert h.node_of("p") == "b"


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"size": "4Gi"},
        {"of": "other"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"volumeAttributesClassName": "gold"},
        {"labels": {"tier": "slow"}},
        {"claimRef": reference("another")},
        {"claimRef": {**reference("data"), "uid": "of-an-earlier-claim"}},
    ],
    ids=str,
)
def test_an_unsuitable_volume_is_not_taken_and_wakes_nobody(unsuitable):
    h = two_nodes(claim("data", selector={"matchLabels": {"tier": "fast"}}), user("p", "data"))
    h.run()
    h.add(volume("bad", on="a", **{"labels": {"tier": "fast"}, **unsuitable}))
    assert h.run() == []
    h.add(volume("good", on="b", labels={"tier": "fast"}))
    h.run()
    assert h.node_of("p") == "b"


def test_a_claim_takes_the_smallest_volume_that_is_enough():
    h = two_nodes(volume("large", "a", "100Gi"), volume("small", "a"), claim("little"), claim("much", "50Gi"))
    h.add(user("first", "little"), user("second", "much"))
    h.run()
    assert (h.node_of("first"), h.node_of("second")) == ("a", "a")


def test_two_claims_need_a_volume_each_on_one_node():
    h = two_nodes(volume("a1", "a"), volume("b1", "b"), claim("x"), claim("y"), user("p", "x", "y"))
    h.run()
    assert f"2 node(s) {NO_VOLUME}" in h.message("p")
    h.add(volume("b2", "b"))
    h.run()
    assert h.node_of("p") == "b"


def test_a_volume_that_names_the_claim_decides_the_node():
    h = two_nodes(volume("free", "a"), volume("mine", "b", claimRef=reference("data")), claim("data"))
    h.add(user("p", "data"))
    h.run()
    assert h.node_of("p") == "b"


def test_a_reserved_volume_stays_taken_though_nothing_is_ever_written():
    disk = volume("only", "a")
    h = two_nodes(disk, claim("x"), claim("y"), user("first", "x"), user("second", "y"))
    h.run()
    h.patch(disk, metadata={"labels": {"touched": "yes"}})
    h.advance(20)
    h.run()
    assert (h.node_of("first"), h.node_of("second")) == ("a", None)


def test_a_volume_stays_taken_when_the_watch_shows_its_claim_bound_first():
    h = two_nodes(volume("only", "a"), claim("x"), claim("y"), user("first", "x"))
    h.run()
    h.patch(claim("x"), metadata={"annotations": BOUND}, spec={"volumeName": "only"})
    h.add(user("second", "y"))
    h.run()
    assert NO_VOLUME in h.message("second")


@pytest.mark.parametrize(
    "ending",
    [
        lambda h: h.finish_binding("first", Status.error("timed out"), "VolumeBinding"),
        lambda h: h.delete(pod("first")),
        lambda h: h.delete(claim("x")),
    ],
    ids=["the binding fails", "the pod goes", "the claim goes"],
)
def test_a_reservation_that_ends_wakes_the_next_pod(ending):
    h = two_nodes(volume("only", "a"), claim("x"), claim("y"), user("first", "x"), user("second", "y"))
    h.auto_bind = False
    h.run()
    assert h.binding == ["default/first"]
    ending(h)
    h.run()
    assert "default/second" in h.binding


def test_pods_that_share_an_unbound_claim_go_together_and_the_choice_outlasts_the_first():
    h = two_nodes(FAST, claim("data", of="fast"), user("first", "data", on="b"), user("second", "data"))
    h.auto_bind = False
    h.run()
    h.delete(pod("first"))
    h.add(user("third", "data"))
    h.run()
    assert (h.decision("second").node, h.decision("third").node) == ("b", "b")


def test_a_selected_node_holds_until_the_annotation_is_removed():
    data = claim("data", of="fast", metadata={"annotations": {SELECTED: "gone"}})
    h = two_nodes(FAST, data, user("p", "data"))
    h.run()
    assert NO_VOLUME in h.message("p")
    h.patch(data, metadata={"annotations": {SELECTED: None}})
    h.run()
    assert h.node_of("p") == "a"


def test_only_a_node_in_the_allowed_topologies_wakes_the_pod():
    h = two_nodes(storage_class("fast", DRIVER, zones="c"), claim("data", of="fast"), user("p", "data"))
    h.run()
    h.add(node("d", zone="d"))
    assert h.run() == []
    h.patch(node("d"), metadata={"labels": {ZONE: "c"}})
    h.run()
    assert h.node_of("p") == "d"


@pytest.mark.parametrize(
    ("relief", "chosen"),
    [
        (lambda h: h.patch(capacity("b", "1Gi"), capacity="5Gi"), "b"),
        (lambda h: h.add(volume("static", "b", of="fast")), "b"),
        (lambda h: h.patch(csi_driver(), spec={"storageCapacity": False}), "a"),
        (lambda h: h.delete(csi_driver()), "a"),
    ],
)
def test_a_new_volume_needs_published_capacity(relief, chosen):
    h = two_nodes(
        FAST, csi_driver(storageCapacity=True), claim("data", of="fast"), user("p", "data", cpu=0.5)
    )
    h.add(capacity("a", "1Ti", maximumVolumeSize="1Gi"), capacity("b", "1Gi"))
    h.run()
    assert "2 node(s) did not have enough free storage" in h.message("p")
    h.patch(capacity("b", "1Gi"), capacity="4Gi")
    assert h.run() == []
    relief(h)
    h.run()
    assert h.node_of("p") == chosen


def test_an_ephemeral_volume_needs_a_claim_that_the_pod_owns():
    scratch = pod("p", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {}}}])
    scratch["metadata"]["uid"] = "the-pod"
    h = two_nodes(volume("disk", "b"), scratch)
    h.run()
    assert "waiting for ephemeral volume controller" in h.message("p")
    h.add(claim("p-tmp"))
    h.run()
    assert "PVC default/p-tmp was not created for pod default/p" in h.message("p")
    h.patch(claim("p-tmp"), metadata={"ownerReferences": [controlled_by(scratch)]})
    h.run()
    assert h.node_of("p") == "b"


def test_a_class_that_comes_late_wakes_the_pod():
    h = two_nodes(claim("data", of="fast"), user("p", "data"))
    h.run()
    h.add(storage_class("other"))
    assert h.run() == []
    h.add(FAST)
    assert h.run() == ["p"]
    assert h.node_of("p")
