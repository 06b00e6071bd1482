"""However many volumes and however large a selector a tenant writes, the work is bounded and no rule is waived."""

import pytest

from moorage.testing import node, pod
from tests.plugins.support import STEP, work_of
from tests.plugins.volumes.support import (
    DRIVER,
    bound,
    claim,
    csi_node,
    storage_class,
    two_nodes,
    user,
    volume,
)


def test_a_pod_with_thousands_of_claims_waits_and_says_why():
    names = [f"c{i}" for i in range(2000)]
    h = two_nodes(storage_class("fast", DRIVER), *(claim(name, of="fast") for name in names), validate=False)
    h.add(user("p", *names))
    assert work_of(h, h.run) < 1.2 * STEP
    assert "too costly to schedule" in h.message("p")
    assert "matching its persistentvolumeclaims" in h.message("p")


def test_a_storage_server_with_48_local_disks_is_well_within_the_limit():
    names = [f"c{i}" for i in range(48)]
    h = two_nodes(*(volume(f"{on}-{name}", on) for on in "ab" for name in names), *map(claim, names))
    h.add(user("p", *names))
    assert work_of(h, h.run) < STEP / 4
    assert h.node_of("p") == "a"


def test_a_change_of_one_claim_does_not_recount_the_others_of_its_pod():
    names = [f"c{i}" for i in range(3000)]
    h = two_nodes(csi_node("a", 1), user("p", *names, nodeName="a"), *bound("y"), validate=False)
    assert work_of(h, lambda: h.add(*bound("c7"))) < 100
    h.add(user("q", "y", on="a"))
    h.run()
    assert "exceed max volume count" in h.message("q")


def test_a_huge_selector_is_tried_on_many_distinct_volumes_over_several_steps():
    absent = [{"key": f"k{i}", "operator": "DoesNotExist"} for i in range(2000)]
    selector = {"matchExpressions": [*absent, {"key": "serial", "operator": "In", "values": ["99"]}]}
    h = two_nodes(*(volume(f"v{i}", "b", labels={"serial": str(i)}) for i in range(100)))
    h.add(claim("c", selector=selector), user("p", "c"), pod("plain", namespace="other"))
    assert h.run() == ["plain", "p"]
    assert h.node_of("p") == "b"


@pytest.mark.parametrize("first", ["few", "many"])
def test_a_ceph_image_with_countless_monitors_conflicts_with_any_of_its_name(first):
    monitors = {"few": ["m7"], "many": [f"m{i}" for i in range(20_000)]}
    h = two_nodes()
    for name in sorted(monitors, key=lambda each: each != first):
        h.add(pod(name, volumes=[{"rbd": {"monitors": monitors[name], "image": "data"}}]))
        assert work_of(h, h.run) < 2000
    assert {h.node_of("few"), h.node_of("many")} == {"a", "b"}


@pytest.mark.parametrize(
    "event",
    [
        pytest.param([claim("unrelated")], id="a claim"),
        pytest.param([volume("too-small", "a", size="1Gi")], id="a volume that is too small"),
        pytest.param([volume("other-class", "a", of="slow")], id="a volume of another class"),
        pytest.param([*bound("theirs"), user("other", "theirs", nodeName="b")], id="a pod with its volume"),
    ],
)
def test_an_event_that_concerns_no_parked_pod_costs_the_same_for_ten_times_as_many(event):
    def cost(parked):
        h = two_nodes(csi_node("a", 0), node("c"), validate=False)
        h.add(
            *(
                each
                for i in range(parked)
                for each in (claim(f"c{i}", size=f"{5 + i}Gi"), user(f"p{i}", f"c{i}"))
            )
        )
        h.run()
        return work_of(h, lambda: (h.add(*event), h.run()))

    assert cost(100) <= 2 * cost(10)


def test_a_pod_with_too_many_volumes_to_index_still_keeps_its_claims_and_its_nodes_slots():
    huge = user("huge", "only", *(f"c{i}" for i in range(5000)), nodeName="a")
    h = two_nodes(csi_node("a", 64), *bound("only", ["ReadWriteOncePod"]), *bound("y"))
    assert work_of(h, lambda: h.add(huge)) < 1000
    h.add(user("p", "only"), user("q", "y", on="a"))
    h.run()
    assert "ReadWriteOncePod" in h.message("p")
    assert "exceed max volume count" in h.message("q")
    h.delete(huge)
    h.advance(11)
    h.run()
    assert (bool(h.node_of("p")), h.node_of("q")) == (True, "a")
