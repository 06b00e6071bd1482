"""Who wakes a waiting pod, and which pod is which. The sweep is off throughout."""

import pytest

from moorage import Node, Pod, Status
from moorage.testing import Harness, container, node, pod

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


@pytest.fixture
def h():
    return Harness()


def test_a_matching_node_joins_not_ready_and_the_pod_lands_when_the_taint_goes(h):
    h.add(node("plain"), pod("p", nodeSelector={"disk": "ssd"}))
    h.run()
    fast = node("fast", labels={"disk": "ssd"}, taints=[NOT_READY])
    h.add(fast)
    h.run()
    assert h.node_of("p") is None
    h.patch(fast, spec={"taints": []})
    h.run()
    assert h.node_of("p") == "fast"


def test_a_gated_pod_is_untouched_until_the_last_gate_goes(h):
    gated = pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}])
    h.add(node("n"), gated)
    h.patch(gated, spec={"schedulingGates": [{"name": "b"}]})
    assert (h.run(), h.message("p"), h.events("p"), h.place_in_queue("p")) == ([], "", [], "gated")
    h.patch(gated, spec={"schedulingGates": None})
    h.run()
    assert h.node_of("p") == "n"


def test_a_pod_recreated_larger_is_a_new_pod_and_the_old_ones_room_is_free(h):
    h.add(node("n", cpu=4), pod("p", cpu=3))
    h.run()
    h.add(pod("p", cpu=4))  # A new UID under the old name, with no deletion seen.
    assert h.node_of("p") is None
    h.run()
    assert h.node_of("p") == "n"


def test_the_failure_of_a_replaced_pods_binding_does_not_touch_its_successor(h):
    h.auto_bind = False
    h.add(node("n", cpu=4), pod("p", cpu=3))
    h.engine.start()
    h.engine.step()
    stale = h.engine.commands()[0]
    h.add(pod("p", cpu=4))
    h.run()
    h.engine.bind_failed(stale, "DefaultBinder", Status.error("no such pod"))
    assert h.engine.cluster.requested_on("n", "cpu") == 4000
    assert h.place_in_queue("p") == "in flight"


def test_a_deleted_node_is_not_offered_and_its_pods_still_count_when_it_returns(h):
    flaky = node("flaky", cpu=4)
    h.add(flaky, pod("old", cpu=3, nodeName="flaky"))
    h.delete(flaky)
    h.add(pod("small", cpu=1), pod("large", cpu=2))
    h.run()
    assert h.node_of("small") is None
    h.add(flaky)
    h.run()
    assert (h.node_of("small"), h.node_of("large")) == ("flaky", None)


def test_with_no_nodes_the_pod_is_unschedulable_and_takes_the_first_to_join(h):
    h.add(pod("p"))
    h.run()
    assert h.pod("p").status.condition("PodScheduled").reason == "Unschedulable"
    assert h.message("p") == "0/0 nodes are available: no nodes available to schedule pods."
    h.add(node("first"))
    h.run()
    assert h.node_of("p") == "first"


def test_another_schedulers_pod_is_left_alone_and_takes_room_once_bound(h):
    theirs = pod("theirs", cpu=3, schedulerName="default-scheduler")
    h.add(node("n", cpu=4), theirs)
    assert h.run() == []
    h.patch(theirs, spec={"nodeName": "n"})
    h.add(pod("ours", cpu=2))
    h.run()
    assert h.node_of("ours") is None


def test_whatever_a_fresh_list_lacks_is_deleted(h):
    h.add(node("kept", cpu=4), node("gone", cpu=1), pod("old", cpu=4, nodeName="kept"), pod("p", cpu=4))
    h.run()
    h.engine.retain(Node, {"kept"})
    h.engine.retain(Pod, {"default/p"})
    h.run()
    assert h.node_of("p") == "kept"
    assert [each.name for each in h.engine.cluster.nodes] == ["kept"]


def test_a_terminating_pod_is_not_scheduled_and_a_bound_one_keeps_its_room(h):
    waiting, leaving = pod("waiting"), pod("leaving", cpu=4, nodeName="n")
    h.add(node("n", cpu=4), waiting, leaving, pod("p", cpu=1))
    for each in (waiting, leaving):
        h.patch(each, metadata={"deletionTimestamp": "2025-01-01T00:00:30Z"})
    assert h.run() == ["p"]
    assert h.node_of("p") is None


PORT_80 = [container(ports=[{"containerPort": 80, "hostPort": 80}])]
CURES = {
    "an uncordon": ({"unschedulable": True}, {}, lambda h: h.patch(node("n"), spec={"unschedulable": False})),
    "a label": (
        {},
        {"nodeSelector": {"a": "b"}},
        lambda h: h.patch(node("n"), metadata={"labels": {"a": "b"}}),
    ),
    "more allocatable": ({}, {"cpu": 8}, lambda h: h.patch(node("n"), status={"allocatable": {"cpu": "9"}})),
    "a freed port": ({}, {"containers": PORT_80}, lambda h: h.delete(pod("web"))),
    "a freed slot": ({"pods": 1}, {}, lambda h: h.delete(pod("web"))),
    "a toleration": (
        {"taints": [NOT_READY]},
        {},
        lambda h: h.patch(pod("p"), spec={"tolerations": [{"operator": "Exists"}]}),
    ),
}


@pytest.mark.parametrize(("node_fields", "pod_fields", "cure"), CURES.values(), ids=CURES)
def test_a_pod_wakes_for_its_cure_and_for_nothing_unrelated(h, node_fields, pod_fields, cure):
    h.add(node("n", **node_fields), pod("web", nodeName="n", containers=PORT_80), pod("p", **pod_fields))
    h.run()
    assert h.node_of("p") is None
    h.patch(node("n"), metadata={"labels": {"other": "label"}, "annotations": {"other": "note"}})
    h.patch(pod("web"), status={"phase": "Running"}, metadata={"labels": {"other": "label"}})
    h.add(pod("passer-by", nodeName="elsewhere", cpu=1))
    h.delete(pod("passer-by"))
    h.advance(3600)
    assert h.run() == []
    cure(h)
    assert h.run() == ["p"]
    assert h.node_of("p") == "n"


def test_a_failed_binding_frees_the_room_and_wakes_who_waits_for_it(h):
    h.auto_bind = False
    h.add(node("n", cpu=4), pod("first", cpu=4), pod("second", cpu=4))
    assert h.run() == ["first", "second"]
    h.finish_binding("first", Status.error("denied by a webhook"))
    assert h.run() == ["second"]
    assert h.binding == ["default/second"]
    assert h.pod("first").status.condition("PodScheduled").reason == "SchedulerError"


def test_an_assumption_never_expires(h):
    h.auto_bind = False
    h.add(node("n", cpu=4), pod("first", cpu=4), pod("second", cpu=4))
    h.run()
    h.advance(86_400)
    assert (h.run(), h.binding) == ([], ["default/first"])


def test_a_pod_that_turns_up_on_another_node_frees_the_assumed_one(h):
    h.auto_bind = False
    h.add(node("n", cpu=4), pod("first", cpu=4), pod("second", cpu=4))
    h.run()
    h.patch(pod("first"), spec={"nodeName": "elsewhere"})
    h.run()
    assert h.binding == ["default/second"]
