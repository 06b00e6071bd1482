"""Another scheduler allocates the same device."""

from moorage_plugins.dynamic_resources.ledger import Ledger
from tests.plugins.devices.support import allocation, claim, cluster, device, gpus, promised, settle, user


def allocate(h, name, **result):
    allocated = allocation("a", "d0")
    allocated["devices"]["results"][0] |= result
    consumer = {"resource": "pods", "name": name, "uid": h.pod(name).uid}
    h.patch(claim(name), status={"allocation": allocated, "reservedFor": [consumer]})


def with_ours_in_pre_bind():
    h = cluster(
        gpus("a", device(), device()), claim("ours"), claim("theirs"), user("theirs", schedulerName="other")
    )
    h.auto_bind = False
    h.add(user("ours"))
    h.run()
    assert promised(h) == {"ours": ["a/d0"]}
    allocate(h, "ours")
    return h


def test_we_give_ours_up_if_we_see_theirs_before_we_bind():
    h = with_ours_in_pre_bind()
    allocate(h, "theirs")
    assert h.review_binding("theirs", "a", dry_run=True) is None

    h.finish_binding("ours")
    assert h.node_of("ours") is None
    assert "device gpu.example.com/a/d0 is allocated twice" in h.message("ours")
    settle(h)
    assert h.engine.cluster.index(Ledger).returning == {"default/ours"}

    h.patch(claim("ours"), status={"allocation": None, "reservedFor": None})
    settle(h)
    assert promised(h) == {"ours": ["a/d1"]}


def test_once_ours_is_bound_theirs_is_admitted_and_warned_of():
    h = with_ours_in_pre_bind()
    h.finish_binding("ours")
    allocate(h, "theirs")

    assert h.review_binding("theirs", "a") is None
    h.patch(user("theirs"), spec={"nodeName": "a"})

    [(reason, note)] = h.events("theirs")
    assert (reason, h.engine.overfills.count) == ("NodeOverfilled", 1)
    assert "a/d0 is allocated twice" in note


def test_shares_of_one_device_are_no_clash():
    h = with_ours_in_pre_bind()
    for name in ("ours", "theirs"):
        allocate(h, name, shareID=name)
    h.finish_binding("ours")
    assert h.node_of("ours") == "a"
