"""Members of a gang that claim devices."""

from moorage.testing import node
from moorage_plugins.dynamic_resources.ledger import Ledger
from tests.plugins.devices.support import allocation, claim, cluster, device, gpus, promised, settle, user

PAIR = {"moorage.dev/gang": "g", "moorage.dev/gang-size": "2"}


def members(**spec):
    return [user(name, annotations=PAIR, **spec) for name in "pq"]


def test_a_gang_that_lacks_one_device_takes_none_until_that_one_comes():
    h = cluster(gpus("a", device()), claim("p"), claim("q"), *members())
    assert "1 of 2 fit, and q found no node: 2 cannot allocate all claims" in h.message("p")
    assert promised(h) == {}
    h.add(gpus("b", device()))
    settle(h)
    assert promised(h) == {name: [f"{h.node_of(name)}/d0"] for name in "pq"}
    assert {h.node_of("p"), h.node_of("q")} == {"a", "b"}


def test_an_unused_allocation_that_blocks_a_member_is_given_back():
    stale = {**claim("q"), "status": {"allocation": allocation("a", "d0")}}
    cordoned = node("a", unschedulable=True)
    h = cluster(gpus("b", device(), device()), cordoned, claim("p"), stale, *members(), nodes="b")
    assert list(h.engine.cluster.index(Ledger).chores) == ["default/q"]
    h.patch(stale, status={"allocation": None})
    settle(h)
    assert (h.node_of("p"), h.node_of("q")) == ("b", "b")
