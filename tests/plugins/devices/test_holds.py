"""A hold keeps the devices that its pod will need."""

from moorage.testing import pod
from tests.plugins.devices.support import CAPACITY, ask, claim, cluster, device, gpus, promised, settle, user

LARGE = f"{CAPACITY}.memory.isGreaterThan(quantity('40Gi'))"


def waiting_for_its_victim(*slices, nodes="a"):
    victim = pod("victim", cpu=3, nodeName="a")
    urgent = user("urgent", cpu=3, priority=10, nodeSelector={"kubernetes.io/hostname": "a"})
    h = cluster(*slices, victim, claim("urgent", ask(1, LARGE)), urgent, nodes=nodes)
    assert h.evicted == ["victim"]
    h.add(claim("lower"), user("lower"))
    h.run()
    return h


def test_a_lower_pod_does_not_take_the_device_of_a_preemptor_that_waits_for_cpu():
    h = waiting_for_its_victim(gpus("a", device()))
    assert promised(h) == {}
    h.delete(pod("victim"))
    settle(h)
    assert (promised(h), h.problems) == ({"urgent": ["a/d0"]}, [])


def test_nor_does_it_take_one_on_the_network_from_another_node():
    h = waiting_for_its_victim(gpus("net", device(), allNodes=True), nodes="ab")
    h.delete(pod("victim"))
    settle(h)
    assert promised(h) == {"urgent": ["net/d0"]}


def test_a_lower_pod_that_any_device_suits_gets_the_one_that_the_preemptor_does_not_need():
    h = waiting_for_its_victim(gpus("a", device(), device(memory="16Gi")))
    h.delete(pod("victim"))
    settle(h)
    assert promised(h) == {"lower": ["a/d1"], "urgent": ["a/d0"]}


def test_the_device_is_free_for_others_once_the_preemptor_is_gone():
    h = waiting_for_its_victim(gpus("a", device()))
    h.delete(pod("urgent"))
    settle(h)
    assert promised(h) == {"lower": ["a/d0"]}
