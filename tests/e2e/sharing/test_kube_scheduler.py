"""Moorage as the manifests deploy it, on the same nodes as the real kube-scheduler."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import container, member, node, pod, workload
from tests.e2e import account
from tests.e2e.daemon.support import (
    bound_count,
    logged,
    metric,
    node_of,
    wait_bound,
    wait_logged,
    wait_refused,
)
from tests.e2e.install.support import (
    apply,
    bind,
    deploy,
    route_service,
    start_as_deployed,
    wait_reviewing,
    write_examples,
)
from tests.e2e.sharing.support import (
    RATE,
    of_both,
    pods_by_node,
    priority_class,
    schedulers_frozen,
    theirs,
    wait_all_answered,
    wait_taken,
)
from tests.engine.support import HOST, affinity

REVIEWS = "moorage_binding_reviews_total"


def start_both(plane, tmp_path, webhook=True):
    if webhook:
        moorage = deploy(plane, tmp_path)
    else:
        apply(plane, account.MANIFESTS)
        plane.client.delete("ValidatingWebhookConfiguration", "moorage-webhook")
        moorage = start_as_deployed(plane, tmp_path, webhook=False)
        wait_logged(moorage, "scheduling")
    plane.start_kube_scheduler(RATE).wait_ready()
    return moorage


def a_burst_fills_each_place_once(plane, moorage):
    plane.client.create_all(node(f"n{i}", cpu=8) for i in range(30))
    with schedulers_frozen(plane):
        plane.client.create_all(of_both(200, cpu=1))

    assert set(wait_taken(plane, 240).values()) == {8}, "booked twice"


def each_freed_node_goes_to_one_pod(plane, moorage):
    plane.client.create_all(node(f"n{i}", cpu=4) for i in range(10))
    plane.client.create_all(theirs(f"old-{i}", cpu=4, nodeName=f"n{i}") for i in range(10))
    plane.client.create_all(of_both(12, cpu=4))
    wait_all_answered(plane)

    for i in range(10):
        with schedulers_frozen(plane):
            plane.client.delete("Pod", f"old-{i}")
        wait_for(lambda: bound_count(plane) >= 10, "the node to be taken")

    assert set(wait_taken(plane, 10).values()) == {1}, "booked twice"


def a_preemptor_keeps_its_first_victims_room(plane, moorage):
    plane.client.create_all([node("n", cpu=4), priority_class("urgent", 10)])
    plane.client.create_all(theirs(f"victim-{i}", cpu=2, nodeName="n") for i in range(2))
    plane.client.create_all([pod("urgent", cpu=4, priorityClassName="urgent"), theirs("lower", cpu=2)])
    wait_for(lambda: metric(moorage, "moorage_evictions_total") == 2, "the evictions")

    plane.client.delete("Pod", "victim-0")
    wait_for(lambda: node_of(plane, "lower") or is_refused_by_webhook(plane, "lower"), "kube-scheduler's try")
    assert node_of(plane, "lower") is None, "booked twice"
    plane.client.delete("Pod", "victim-1")

    assert wait_bound(plane, "urgent") == "n"
    assert metric(moorage, "moorage_evictions_total") == 2


def a_stable_member_keeps_its_seat(plane, moorage):
    template = pod("db", cpu=4, annotations={"moorage.dev/stable": "preferred"})
    owner = plane.client.create(workload("StatefulSet", template, 1))
    plane.client.create_all([node("n", cpu=4), member(owner, 0)])
    wait_bound(plane, "db-0")
    plane.client.create(theirs("waiting", cpu=4))
    wait_refused(plane, "waiting", "Insufficient cpu")

    plane.client.delete("Pod", "db-0")
    wait_for(
        lambda: node_of(plane, "waiting") or is_refused_by_webhook(plane, "waiting"), "kube-scheduler's try"
    )
    assert node_of(plane, "waiting") is None, "booked twice"
    plane.client.create(member(owner, 0))

    assert wait_bound(plane, "db-0") == "n"


def is_refused_by_webhook(plane, name):
    conditions = plane.client.get("Pod", name)["status"].get("conditions", ())
    return any("will try again" in each.get("message", "") for each in conditions)


CASES = [
    a_burst_fills_each_place_once,
    each_freed_node_goes_to_one_pod,
    a_preemptor_keeps_its_first_victims_room,
    a_stable_member_keeps_its_seat,
]


@pytest.mark.parametrize("case", CASES)
def test_no_room_is_booked_twice(plane, tmp_path, case):
    moorage = start_both(plane, tmp_path)

    case(plane, moorage)

    assert metric(moorage, "moorage_node_overfills_total") == 0
    assert metric(moorage, "moorage_unreviewed_bindings_total") == 0
    assert not logged(moorage, "missing permission")


@pytest.mark.parametrize("case", CASES)
def test_without_the_webhook_it_is(plane, tmp_path, case):
    moorage = start_both(plane, tmp_path, webhook=False)

    with pytest.raises(AssertionError, match="booked twice"):
        case(plane, moorage)

    assert len(logged(moorage, "other schedulers' bindings are not vetted")) == 1


@pytest.mark.parametrize(
    "one_a_node",
    [
        {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]},
        {"labels": {"app": "a"}, "affinity": affinity("podAntiAffinity", HOST, app="a")},
    ],
    ids=["host port", "anti-affinity"],
)
def test_pods_that_exclude_each_other_stay_apart_in_a_burst(plane, tmp_path, one_a_node):
    start_both(plane, tmp_path)
    plane.client.create_all(of_both(40, **one_a_node))
    wait_all_answered(plane)

    with schedulers_frozen(plane):
        plane.client.create_all(node(f"n{i}") for i in range(40))

    assert set(wait_taken(plane, 40).values()) == {1}


def test_our_lower_pod_stays_off_the_room_that_their_preemptor_has_cleared(plane, tmp_path):
    start_both(plane, tmp_path, webhook=False)
    plane.client.create_all([node("n", cpu=4), priority_class("urgent", 10)])
    plane.client.create_all(theirs(f"victim-{i}", cpu=2, nodeName="n") for i in range(2))
    plane.client.create(theirs("urgent", cpu=4, priorityClassName="urgent"))
    wait_for(lambda: plane.client.get("Pod", "urgent")["status"].get("nominatedNodeName"), "the nomination")

    plane.client.delete("Pod", "victim-0")
    plane.client.create(pod("lower", cpu=2))
    wait_refused(plane, "lower")
    plane.client.delete("Pod", "victim-1")

    assert (wait_bound(plane, "urgent"), node_of(plane, "lower")) == ("n", None)


def test_their_pods_are_bound_while_moorage_is_frozen_and_once_it_is_dead(plane, tmp_path):
    moorage = start_both(plane, tmp_path)
    plane.client.create(node("n"))

    os.kill(moorage.pid, signal.SIGSTOP)
    plane.client.create(theirs("while-frozen"))
    assert wait_bound(plane, "while-frozen") == "n"
    moorage.kill()
    plane.client.create(theirs("once-dead"))
    assert wait_bound(plane, "once-dead") == "n"

    [configuration] = plane.client.list("ValidatingWebhookConfiguration")
    assert configuration["webhooks"][0]["timeoutSeconds"] <= 2


def test_two_moorages_on_the_same_nodes_fill_each_place_once(plane, tmp_path):
    write_examples("operating/node-pools.md", tmp_path)
    config = tmp_path / "batch" / "config.yaml"
    config.write_text(config.read_text().partition("    pluginConfig:")[0])
    both = [deploy(plane, tmp_path), deploy(plane, tmp_path, tmp_path / "batch", "moorage-batch")]
    plane.client.create_all(of_both(100, ("moorage", "moorage-batch"), cpu=1))
    wait_all_answered(plane)

    with schedulers_frozen(plane):
        plane.client.create_all(node(f"n{i}", cpu=8) for i in range(15))

    assert set(wait_taken(plane, 120).values()) == {8}
    assert [metric(each, "moorage_unreviewed_bindings_total") for each in both] == [0, 0]


def test_a_standby_passes_reviews_to_the_leader_and_takes_over_in_a_burst(plane, tmp_path):
    leader = start_both(plane, tmp_path)
    standby = start_as_deployed(plane, tmp_path)
    route_service(plane, standby)
    wait_for(
        lambda: wait_reviewing(plane, standby) or metric(standby, REVIEWS, result="forwarded"), "forwarding"
    )
    plane.client.create_all(node(f"n{i}", cpu=8) for i in range(30))

    with ThreadPoolExecutor(1) as thread:
        creating = thread.submit(plane.client.create_all, of_both(200, cpu=1))
        wait_for(lambda: metric(standby, REVIEWS, result="forwarded") > 20, "the burst")
        assert leader.stop() == 0
        creating.result()

    assert set(wait_taken(plane, 240).values()) == {8}
    assert metric(standby, REVIEWS, result="admitted") > 0
    assert pods_by_node(plane).total() == 240


def test_a_pod_is_updated_after_its_host_port_was_defended(plane, tmp_path):
    deploy(plane, tmp_path)
    port = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
    plane.client.create_all([node("n"), pod("ours", **port), theirs("theirs", **port)])
    wait_bound(plane, "ours")

    assert "is used twice" in bind(plane, "theirs", "n")

    def decision():
        return plane.client.get("Pod", "ours")["metadata"]["annotations"]["moorage.dev/decision"]

    wait_for(lambda: decision().startswith("1/1 nodes fit; host port defended at "), "the update")
