"""The real daemon evicts. With no kubelet, a victim stays terminating until the test removes it."""

import threading

import pytest

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.proxy import answer, hold_until, lose_the_reply
from tests.e2e.daemon.support import events, logged, metric, node_of, wait_bound, wait_logged, wait_refused

MARKING = r"PATCH .*/pods/victim/status"
DELETION = r"DELETE .*/pods/victim"


@pytest.fixture(autouse=True)
def full_node(plane):
    """The preemptor needs the victim's three CPUs and the spare one."""
    for name, value in (("urgent", 100), ("top", 200)):
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        plane.client.create({**head, "metadata": {"name": name}, "value": value})
    plane.client.create(node("n1", cpu=4))
    plane.client.create(pod("victim", cpu=3, nodeName="n1"))
    plane.client.create(pod("preemptor", cpu=4, priorityClassName="urgent"))


def nomination(plane):
    return plane.client.get("Pod", "preemptor")["status"].get("nominatedNodeName")


def is_terminating(plane):
    return "deletionTimestamp" in plane.client.get("Pod", "victim")["metadata"]


def disruption(plane):
    conditions = plane.client.get("Pod", "victim")["status"].get("conditions", ())
    return [(each["status"], each["reason"]) for each in conditions if each["type"] == "DisruptionTarget"]


def test_the_victim_is_told_and_the_nomination_outlasts_a_restart(plane):
    first = plane.start_moorage()
    [event] = wait_for(lambda: events(plane, "Preempted"), "the event")
    assert event["involvedObject"]["name"] == "victim"
    assert plane.client.get("Pod", "preemptor")["metadata"]["uid"] in event["message"]
    assert is_terminating(plane)
    assert disruption(plane) == [("True", "PreemptionByScheduler")]
    assert wait_for(lambda: nomination(plane), "the nomination") == "n1"
    assert node_of(plane, "preemptor") is None
    assert metric(first, "moorage_evictions_total") == 1

    first.kill()
    plane.client.create(pod("small", cpu=1, priorityClassName="urgent"))
    second = plane.start_moorage()
    wait_refused(plane, "small", "Insufficient cpu")
    plane.client.delete("Pod", "victim")
    assert wait_bound(plane, "preemptor") == "n1"
    assert node_of(plane, "small") is None
    assert logged(second, "pod evicted") == []


@pytest.mark.parametrize("write", [MARKING, DELETION], ids=["marking", "deletion"])
def test_a_pod_that_takes_the_victims_name_is_spared_and_the_spare_room_is_not_lost(
    plane, proxy, proxied, write
):
    released = threading.Event()
    held = proxy.on(write, hold_until(released))
    moorage = plane.start_moorage("--kubeconfig", proxied)
    wait_for(lambda: held.fired, "the eviction to begin")
    cordon(plane, True)  # Or the preemptor would land between the two pods.
    wait_refused(plane, "preemptor", "unschedulable")
    plane.client.delete("Pod", "victim")
    plane.client.create(pod("victim", cpu=3, nodeName="n1", priorityClassName="top"))
    released.set()
    assert wait_logged(moorage, "victim is already gone")["pod"] == "default/victim"
    assert (is_terminating(plane), disruption(plane)) == (False, [])

    cordon(plane, False)
    plane.client.create(pod("small", cpu=1))
    assert wait_bound(plane, "small") == "n1"
    assert (node_of(plane, "preemptor"), nomination(plane)) == (None, None)


def cordon(plane, closed):
    plane.client.patch("Node", "n1", {"spec": {"unschedulable": closed}})


def test_a_victim_that_is_already_gone_is_logged_and_the_preemptor_lands(plane, proxy, proxied):
    released = threading.Event()
    held = proxy.on(MARKING, hold_until(released))
    moorage = plane.start_moorage("--kubeconfig", proxied)
    wait_for(lambda: held.fired, "the eviction to begin")
    plane.client.delete("Pod", "victim")
    assert wait_bound(plane, "preemptor") == "n1"
    released.set()
    assert wait_logged(moorage, "victim is already gone")["preemptor"] == "default/preemptor"
    assert metric(moorage, "moorage_evictions_total") == 0


def test_a_refused_eviction_is_told_holds_no_room_and_is_tried_again(plane, proxy, proxied):
    refusals = proxy.on(DELETION, answer(403))
    plane.start_moorage("--kubeconfig", proxied)
    condition = wait_refused(plane, "preemptor", "preemption: cannot evict pod default/victim")
    assert "injected" in condition["message"]
    assert not is_terminating(plane)
    plane.client.create(pod("small", cpu=1, terminationGracePeriodSeconds=0))
    wait_for(lambda: events(plane, "Scheduled"), "the small pod to take the spare room")

    refusals.end()
    proxy.on(DELETION, lose_the_reply, times=1)
    wait_for(lambda: is_terminating(plane), "the eviction")
    plane.client.delete("Pod", "victim")
    assert wait_bound(plane, "preemptor") == "n1"
