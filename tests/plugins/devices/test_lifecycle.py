import random

import pytest

from moorage import Status
from moorage.testing import node, pod
from moorage_plugins.dynamic_resources.ledger import Ledger
from tests.plugins.devices.support import (
    allocation,
    ask,
    claim,
    cluster,
    device,
    gpus,
    promised,
    settle,
    user,
)


def test_a_pod_waits_for_the_claim_from_its_template():
    p = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    h = cluster(gpus("a", device()), p)
    assert 'resourceclaimtemplate "t"' in h.message("p")
    made = claim("p-x")
    made["metadata"]["ownerReferences"] = [{"uid": h.pod("p").uid, "controller": True}]
    h.add(made)
    h.patch(p, status={"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "p-x"}]})
    settle(h)
    assert h.node_of("p") == "a"


def test_pods_that_share_a_claim_share_its_node():
    h = cluster(gpus("a", device()), gpus("b", device()), claim("c"), user("p", "c"), user("q", "c"))
    assert h.node_of("p") == h.node_of("q") is not None


def test_only_a_freed_device_wakes_the_pod():
    theirs = {**claim("theirs"), "status": {"allocation": allocation("a", "d0")}}
    h = cluster(gpus("a", device()), theirs, claim("p"), user("p"), pod("plain", cpu=99))
    h.add(claim("other"), gpus("b"))
    assert settle(h) == []
    h.patch(theirs, status={"allocation": None})
    assert settle(h) == ["p"]
    assert h.node_of("p") == "a"


@pytest.mark.parametrize("sent", [False, True])
def test_a_failed_binding_frees_the_device_unless_a_write_may_land(sent):
    h = cluster(gpus("a", device()), claim("p"), claim("q"))
    h.auto_bind = False
    h.add(user("p"), user("q"))
    h.run()
    ledger = h.engine.cluster.index(Ledger)
    if sent:
        ledger.promises["default/p"].sent_for = int(h.pod("p").metadata.resource_version)
    h.finish_binding("p", Status.error("no answer"))
    h.delete(user("p"))
    settle(h)
    assert (h.binding, list(ledger.chores)) == (([], ["default/p"]) if sent else (["default/q"], []))
    h.patch(claim("p"), metadata={"annotations": {"a": "newer version"}})
    settle(h)
    assert promised(h) == {"q": ["a/d0"]}


@pytest.mark.parametrize("in_use", [False, True])
def test_an_allocation_that_blocks_its_pod_is_given_back_unless_it_is_in_use(in_use):
    status = {"allocation": allocation("a", "d0"), "reservedFor": [{"name": "x", "uid": "x"}] * in_use}
    h = cluster(
        gpus("b", device()), {**claim("p"), "status": status}, node("a", cpu=1), user("p", cpu=2), nodes="b"
    )
    assert ("being given back" in h.message("p")) is not in_use
    assert bool(h.engine.cluster.index(Ledger).chores) is not in_use


@pytest.mark.parametrize("seed", range(12))
def test_no_device_goes_to_two_claims_and_no_pod_that_could_have_devices_waits(seed):
    rng, h = random.Random(seed), cluster(nodes="abc")
    h.auto_bind = False
    numas, wants = {}, {}
    for step in range(40):
        action, on = rng.random(), rng.choice("abc")
        if action < 0.15:
            numas.setdefault(on, []).append(rng.randrange(2))
            h.add(gpus(on, *map(device, numas[on])))
        elif action < 0.55:
            count, same = wants[f"p{step}"] = rng.randint(1, 2), rng.choice([None, "numa"])
            h.add(claim(f"p{step}", ask(count), same=same), user(f"p{step}"))
        elif action < 0.85 and h.binding:
            h.finish_binding(rng.choice(h.binding), rng.choice([None, Status.error("refused")]))
        elif wants:
            name = rng.choice(list(wants))
            del wants[name]
            h.delete(user(name), *[claim(name)] * rng.randrange(2))
        settle(h)

        given = promised(h)
        taken = [each for devices in given.values() for each in devices]
        assert len(taken) == len(set(taken))
        assert given.keys() == {each.name for each in h.engine.cluster.pods.values()}
        for name in wants.keys() - given.keys():
            count, same = wants[name]
            for on, all_numas in numas.items():
                free = [numa for i, numa in enumerate(all_numas) if f"{on}/d{i}" not in taken]
                assert (max(map(free.count, (0, 1))) if same else len(free)) < count
    assert h.problems == []


def test_a_former_leaders_claim_is_fenced_even_if_the_claims_are_listed_after_the_start():
    h, begun = cluster(), claim("begun")
    begun["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
    h.add(begun, claim("untouched"))
    ledger = h.engine.cluster.index(Ledger)
    assert (list(ledger.chores), ledger.is_fenced.is_set()) == (["default/begun"], False)
    h.patch(begun, metadata={"annotations": {"a": "newer version"}})
    assert ledger.is_fenced.is_set()
