import pytest

from moorage.testing import node, pod
from tests.plugins.volumes.support import HOST, ZONE, bound, two_nodes, user

ONE_POD = bound("data", modes=["ReadWriteOncePod"])
CEPH = {"monitors": ["m1", "m2"], "image": "i"}


def test_the_second_user_of_a_claim_for_one_pod_waits_everywhere_until_the_first_goes():
    h = two_nodes(*ONE_POD, pod("plain"), user("first", "data"), user("second", "data"))
    h.run()
    assert "2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod" in h.message("second")
    h.delete(pod("plain"))
    assert h.run() == []
    h.delete(pod("first"))
    h.run()
    assert h.node_of("second")


def test_a_higher_pod_takes_such_a_claim_on_the_node_of_its_user():
    h = two_nodes(*ONE_POD, pod("bystander", nodeName="a"), user("low", "data", nodeName="b"))
    h.add(user("high", "data", priority=10))
    h.step()
    assert (h.pod("high").status.nominated_node_name or h.node_of("high")) == "b"


@pytest.mark.parametrize(
    ("kind", "first", "second", "shared"),
    [
        ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {"pdName": "d", "readOnly": True}, True),
        ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {"pdName": "d"}, False),
        ("gcePersistentDisk", {"pdName": "d"}, {"pdName": "e"}, True),
        (
            "awsElasticBlockStore",
            {"volumeID": "d", "readOnly": True},
            {"volumeID": "d", "readOnly": True},
            False,
        ),
        ("iscsi", {"iqn": "d"}, {"iqn": "d", "readOnly": True}, False),
        ("rbd", CEPH, {**CEPH, "monitors": ["m2", "m3"]}, False),
        ("rbd", CEPH, {**CEPH, "monitors": ["m3"]}, True),
    ],
)
def test_an_inline_disk_is_shared_on_a_node_only_by_readers(kind, first, second, shared):
    h = two_nodes(pod("first", nodeName="a", volumes=[{kind: first}]))
    h.add(pod("second", nodeSelector={HOST: "a"}, volumes=[{kind: second}]))
    h.run()
    assert ("had no available disk" not in h.message("second")) == shared
    h.delete(pod("first"))
    h.run()
    assert h.node_of("second") == "a"


@pytest.mark.parametrize(
    "labels", [{ZONE: "b"}, {ZONE: "c__b"}, {"failure-domain.beta.kubernetes.io/zone": "b"}]
)
def test_a_pod_goes_to_the_zone_in_its_volumes_labels(labels):
    h = two_nodes(*bound("data", labels=labels), user("p", "data", cpu=0.5))
    h.run()
    assert h.node_of("p") == "b"


@pytest.mark.parametrize("zone", ["c", None])
def test_a_node_in_the_zone_or_in_none_wakes_the_pod(zone):
    h = two_nodes(*bound("data", labels={ZONE: "c"}), user("p", "data"))
    h.run()
    assert "2 node(s) had no available volume zone" in h.message("p")
    h.add(node("d", zone="d"))
    assert h.run() == []
    h.add(node("c", zone=zone))
    h.run()
    assert h.node_of("p") == "c"
