import pytest

from moorage.testing import pod
from tests.plugins.volumes.support import (
    BOUND,
    DRIVER,
    attachment,
    bound,
    claim,
    csi_driver,
    csi_node,
    manifest,
    storage_class,
    two_nodes,
    user,
    volume,
)

TOO_MANY = "node(s) exceed max volume count"


def one_slot(*objects):
    """Node a has one slot, which the pod `old` fills."""
    return two_nodes(csi_node("a", 1), *bound("x"), *bound("y"), user("old", "x", nodeName="a"), *objects)


def test_a_slot_is_free_only_when_the_pod_and_its_attachment_are_gone():
    h = one_slot(attachment("x", "a"), user("new", "y", on="a"))
    h.delete(pod("old"))
    h.run()
    assert TOO_MANY in h.message("new")
    h.delete(attachment("x", "a"))
    h.run()
    assert h.node_of("new") == "a"


def test_a_volume_that_is_attached_already_needs_no_slot():
    h = one_slot(attachment("x", "a"))
    h.delete(pod("old"))
    h.add(user("again", "x", on="a"), user("too", "x", on="a"))
    h.run()
    assert (h.node_of("again"), h.node_of("too")) == ("a", "a")


@pytest.mark.parametrize(
    "relief",
    [
        lambda h: h.delete(pod("old")),
        lambda h: h.delete(claim("x")),
        lambda h: h.patch(csi_node("a"), spec=csi_node("a", 2)["spec"]),
        lambda h: h.patch(csi_node("a"), spec=csi_node("a")["spec"]),
    ],
)
def test_only_what_frees_a_slot_wakes_the_pod(relief):
    h = one_slot(pod("plain", nodeName="a"), user("new", "y", on="a"))
    h.run()
    h.delete(pod("plain"))
    h.add(*bound("unrelated"), csi_node("b", 5, driver="another"))
    assert h.run() == []
    relief(h)
    h.run()
    assert h.node_of("new") == "a"


def test_a_claim_fills_one_slot_before_and_after_it_gets_its_volume():
    h = two_nodes(
        csi_node("a", 2), storage_class("fast", DRIVER), *(claim(each, of="fast") for each in "xyz")
    )
    h.add(user("x", "x", on="a"))
    h.run()
    h.patch(claim("x"), metadata={"annotations": BOUND}, spec={"volumeName": "made"})
    h.add(volume("made"), attachment("made", "a"), user("y", "y", on="a"), user("z", "z", on="a"))
    h.run()
    assert h.node_of("y") == "a"
    assert TOO_MANY in h.message("z")


def test_in_tree_disks_count_for_the_driver_that_took_over():
    h = two_nodes(csi_node("a", 1, "ebs.csi.aws.com"), csi_node("b", 0, "ebs.csi.aws.com"))
    h.add(pod("old", nodeName="a", volumes=[{"awsElasticBlockStore": {"volumeID": "aws://z/vol-1"}}]))
    for name in ("vol-1", "vol-2"):
        h.add(*bound(name, source={"awsElasticBlockStore": {"volumeID": name}}), user(name, name))
    h.run()
    assert h.node_of("vol-1") == "a"
    assert f"2 {TOO_MANY}" in h.message("vol-2")


def test_an_urgent_pod_evicts_the_pod_whose_volume_is_attached_and_gets_its_slot():
    h = one_slot(attachment("x", "a"), pod("bystander", nodeName="a"), user("new", "y", on="a", priority=10))
    h.run()
    assert h.evicted == ["old"]
    h.delete(pod("old"))
    h.advance(30)
    h.run()
    assert (h.pod("new").status.nominated_node_name, h.node_of("new"), h.evicted) == ("a", None, ["old"])
    h.delete(attachment("x", "a"))
    h.run()
    assert h.node_of("new") == "a"


def two_full_nodes():
    """The urgent pod has evicted `old`, which is gone, while its volume is still attached."""
    other = (
        csi_node("b", 1),
        *bound("z"),
        user("other", "z", nodeName="b", priority=5),
        attachment("z", "b"),
    )
    h = one_slot(attachment("x", "a"), *other, user("new", "y", priority=10))
    h.run()
    h.delete(pod("old"))
    h.advance(30)
    h.run()
    return h


def test_while_the_victims_volume_is_detached_nobody_else_is_evicted_and_its_successor_stays_off():
    h = two_full_nodes()
    h.add(user("old", "x", on="a"))
    h.run()
    assert (h.evicted, h.node_of("old")) == (["old"], None)
    h.delete(attachment("x", "a"))
    h.advance(30)
    h.run()
    assert (h.node_of("new"), h.node_of("old")) == ("a", None)


def test_a_volume_that_is_never_detached_is_given_up_on():
    h = two_full_nodes()
    h.advance(600)
    h.engine.queue.activate("default/new")  # As the sweep would.
    h.run()
    assert (h.evicted, h.pod("new").status.nominated_node_name) == (["old", "other"], "b")


def test_after_a_restart_a_nominated_pod_still_waits_for_the_detach():
    urgent = {**user("new", "y", priority=10), "status": {"nominatedNodeName": "a"}}
    full = (csi_node("a", 1), attachment("x", "a"), csi_node("b", 1), user("other", "z", nodeName="b"))
    h = two_nodes(*bound("x"), *bound("y"), *bound("z"), *full, urgent)
    h.run()
    assert (h.evicted, h.pod("new").status.nominated_node_name) == ([], "a")


def test_nobody_is_evicted_from_a_node_whose_slot_is_filled_by_a_volume_that_no_pod_left():
    h = two_nodes(
        csi_node("a", 1), *bound("x"), *bound("y"), attachment("x", "a"), pod("big", cpu=400, nodeName="a")
    )
    h.add(user("new", "y", on="a", cpu=1, priority=10))
    h.run()
    assert (h.evicted, h.pod("new").status.nominated_node_name) == ([], "")


def test_a_driver_may_demand_to_be_on_the_node():
    h = two_nodes(csi_driver(preventPodSchedulingIfMissing=True), *bound("x"), user("p", "x"))
    h.add(manifest("CSINode", "a", spec={}))
    h.run()
    assert f"2 {DRIVER} CSI driver is not installed on the node" in h.message("p")
    h.add(csi_node("b"))
    h.run()
    assert h.node_of("p") == "b"
