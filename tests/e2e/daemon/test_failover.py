"""Two real daemons and one Lease."""

import os
import signal
import sys
import threading

import pytest

from moorage.testing.control_plane import ApiError, wait_for
from moorage.testing.manifests import member, node, pod
from tests.e2e.daemon.crowd import add_nodes, add_pods, wait_packed
from tests.e2e.daemon.pace import COMMAND, LEASE, PATIENCE
from tests.e2e.daemon.proxy import (
    BINDING,
    POD_WATCH,
    Proxy,
    Withheld,
    go_silent,
    hang,
    hold_until,
    lose_the_reply,
)
from tests.e2e.daemon.support import (
    bound_count,
    logged,
    metric,
    node_of,
    wait_bound,
    wait_logged,
    wait_refused,
    write_config,
    write_kubeconfig,
)
from tests.plugins.support import HOST, stateful_set

NAMESPACE = "kube-system"
ENDLESS = {"leaseDuration": "1h", "renewDeadline": "50m"}  # No test can wait this one out.
WRITE = "POST|PUT|PATCH|DELETE"
AS_IF_MANY_PODS = (
    sys.executable,
    "-c",
    "from moorage.kube import mirror; mirror.FEW_PAGES, mirror.CATCH_UP_SECONDS = 0, 60; import moorage.__main__",
)


@pytest.fixture
def replica(plane, tmp_path):
    """Starts one, and waits until it leads or has seen who does."""

    def replica(lease, through=None, *, leads, command=()):
        folder = tmp_path / str(len(plane.processes))
        folder.mkdir()
        config = write_config(folder / "config", leaderElection=lease)
        kubeconfig = write_kubeconfig(
            folder / "kubeconfig", plane, through and through.url, token=plane.moorage_token
        )
        flags = ("--leader-elect", "--config", config, "--kubeconfig", kubeconfig)
        process = plane.start_moorage(*flags, command=command)
        event = "scheduling" if leads else "another replica leads"
        wait_for(lambda: logged(process, event), f"{event!r} in the log", PATIENCE)
        return process

    return replica


def lease(plane):
    return plane.client.get("Lease", "moorage", NAMESPACE)["spec"]


def wait_leading(process):
    wait_for(lambda: logged(process, "scheduling"), "the take-over", PATIENCE)


def test_a_standby_is_ready_and_warm_writes_nothing_and_takes_over_from_a_terminated_leader(
    plane, proxy, replica
):
    add_nodes(plane)
    leader, standby = replica(ENDLESS, leads=True), replica(ENDLESS, proxy, leads=False)
    add_pods(plane, 10)
    wait_for(lambda: metric(standby, "scheduler_cache_size", type="pods") == 10, "the standby to follow")
    assert standby.get("/readyz") == "ok"
    assert [metric(each, "leader_election_master_status", name="moorage") for each in (leader, standby)] == [
        1,
        0,
    ]
    assert proxy.count(WRITE) == 0

    assert leader.stop() == 0
    add_pods(plane, 20, "late")
    wait_packed(plane)
    assert wait_logged(standby, "won the Lease")["handed_over"]
    assert lease(plane)["holderIdentity"] == wait_logged(standby, "standing by")["identity"]
    assert (lease(plane)["leaseTransitions"], metric(standby, "leader_election_master_status")) == (1, 1)


def test_a_standby_whose_view_lags_catches_up_before_its_first_binding(plane, proxy, replica):
    add_nodes(plane)
    lagging = proxy.on(r"GET /api/v1/.*watch=true", go_silent)
    add_pods(plane, 20)
    plane.client.create(node("gone", cpu=0))
    released = threading.Event()
    with Proxy(plane) as slow:
        slow.on(BINDING, hold_until(released))
        leader = replica(ENDLESS, slow, leads=True)
        standby = replica(ENDLESS, proxy, leads=False)
        # From here on the standby learns nothing, until it has the Lease.
        caught_up = threading.Event()
        lists = proxy.on(r"GET /api/v1/pods\?limit", hold_until(caught_up))
        released.set()
        wait_for(lambda: bound_count(plane) == 20, "the leader's bindings")
        plane.client.delete("Node", "gone")
        assert leader.stop() == 0
    add_pods(plane, 10, "late")
    wait_logged(standby, "won the Lease")
    wait_for(lambda: lists.fired, "a fresh list")
    assert metric(standby, "scheduler_pending_pods", queue="active") == 20
    caught_up.set()
    wait_packed(plane)
    assert lagging.fired
    assert (proxy.count(BINDING), metric(standby, "scheduler_cache_size", type="nodes")) == (0, 4)


def test_among_many_pods_a_lagging_standby_catches_up_by_its_watch_before_its_first_binding(
    plane, proxy, replica
):
    add_nodes(plane)
    add_pods(plane, 20)
    plane.client.create(pod("too-large", cpu=1000))
    released, caught_up = threading.Event(), threading.Event()
    proxy.on(POD_WATCH, hold_until(caught_up))
    with Proxy(plane) as slow:
        slow.on(BINDING, hold_until(released))
        leader = replica(ENDLESS, slow, leads=True)
        wait_refused(plane, "too-large")
        standby = replica(ENDLESS, proxy, leads=False, command=AS_IF_MANY_PODS)
        released.set()
        wait_for(lambda: bound_count(plane) == 20, "the leader's bindings")
        assert leader.stop() == 0
    wait_for(lambda: proxy.count("PATCH"), "a try at changing a pod")
    assert not logged(standby, "scheduling")
    caught_up.set()
    wait_leading(standby)
    assert (
        "is taking over"
        in plane.client.get("Pod", "too-large")["metadata"]["annotations"]["moorage.dev/decision"]
    )
    assert (proxy.count(BINDING), metric(standby, "moorage_lists_total", kind="Pod")) == (0, 1)
    assert metric(standby, "scheduler_cache_size", type="pods") == 20


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_binding_that_outlives_its_leader_cannot_land_in_room_that_was_given_away(
    plane, proxy, replica, end
):
    async def hold_conditions(request, proxy):
        return await (hang(request, proxy) if "strategic" in request.content_type else proxy.forward(request))

    withheld = Withheld()
    proxy.on("POST .*/first/binding", withheld)
    held = proxy.on("PATCH", hold_conditions)
    plane.client.create(node("n0", cpu=1))
    leader = replica(LEASE, proxy, leads=True, command=COMMAND)
    standby = replica(ENDLESS, proxy, leads=False)
    plane.client.create(pod("first", cpu=1))
    wait_for(lambda: withheld.requests, "the binding")
    # The next leader gives the room to this one. With its conditions held, only the fence changes `first`.
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    plane.client.create({**urgent, "value": 1000, "preemptionPolicy": "Never"})
    plane.client.create(pod("urgent", cpu=1, priorityClassName="urgent"))
    getattr(leader, end)()
    assert not logged(leader, "gave the Lease back")
    wait_leading(standby)
    assert wait_bound(plane, "urgent") == "n0"
    assert "took over" in plane.client.get("Pod", "first")["metadata"]["annotations"]["moorage.dev/decision"]
    with pytest.raises(ApiError, match="ResourceVersion"):
        withheld.deliver(plane)
    held.end()
    wait_packed(plane)


def test_a_leader_that_is_cut_off_from_the_lease_stops_writing_before_the_take_over(plane, proxy, replica):
    add_nodes(plane)
    leader, standby = replica(LEASE, proxy, leads=True), replica(ENDLESS, leads=False)
    faults = [proxy.on(".*/leases", hang), proxy.on(BINDING, hang)]
    add_pods(plane)
    assert leader.wait(PATIENCE) == 1
    wait_packed(plane)
    assert all(fault.fired for fault in faults)
    lost, won = wait_logged(leader, "lost the Lease"), wait_logged(standby, "won the Lease")
    assert lost["timestamp"] < won["timestamp"]
    assert "not renewed" in lost["reason"]


def test_a_leader_that_was_frozen_writes_nothing_when_it_thaws(plane, proxy, replica):
    add_nodes(plane)
    leader, standby = replica(LEASE, proxy, leads=True), replica(ENDLESS, leads=False)
    os.kill(leader.pid, signal.SIGSTOP)
    add_pods(plane)
    wait_packed(plane)
    writes = proxy.count(WRITE)
    os.kill(leader.pid, signal.SIGCONT)
    assert leader.wait() == 1
    assert proxy.count(WRITE) == writes
    assert standby.running
    wait_packed(plane)


def test_a_leader_outlasts_lost_replies_and_a_deleted_lease_but_not_another_holder(plane, proxy, replica):
    faults = [proxy.on(f"{method} .*/leases", lose_the_reply, times=1) for method in ("POST", "PUT")]
    leader = replica({**ENDLESS, "retryPeriod": "200ms"}, proxy, leads=True)
    identity = lease(plane)["holderIdentity"]
    faults.append(proxy.on("PUT .*/leases", lose_the_reply, times=1))
    wait_for(lambda: all(fault.fired for fault in faults), "the lost replies")
    plane.client.delete("Lease", "moorage", NAMESPACE)
    wait_for(
        lambda: plane.client.list("Lease", NAMESPACE, fieldSelector="metadata.name=moorage"), "a new Lease"
    )
    assert lease(plane)["holderIdentity"] == identity
    plane.client.patch("Lease", "moorage", {"spec": {"holderIdentity": "another"}}, NAMESPACE)
    assert leader.wait() == 1
    assert wait_logged(leader, "lost the Lease")["reason"] == "it is now held by another"


@pytest.mark.parametrize(
    ("end", "timing"), [("stop", ENDLESS), ("kill", LEASE)], ids=["terminated", "killed"]
)
def test_stable_members_return_across_a_change_of_leader(plane, replica, end, timing):
    db = plane.client.create(stateful_set(4, cpu=3, stable="preferred"))
    members = [member(db, n) for n in range(4)]
    add_nodes(plane, 12)
    leader = replica(timing, leads=True)
    names = [f"db-{n}" for n in range(4)]
    # Left to itself, a scheduler would choose the larger nodes that come later.
    plane.client.create_all(members)
    homes = {name: wait_bound(plane, name) for name in names}
    plane.client.create_all(node(f"large{n}", cpu=64) for n in range(4))
    standby = replica(ENDLESS, leads=False)
    plane.client.create(pod("rival", cpu=3, nodeSelector={HOST: homes["db-0"]}))
    wait_refused(plane, "rival")

    getattr(leader, end)()
    for name in names:
        plane.client.delete("Pod", name)
    plane.client.create_all(members)
    wait_leading(standby)
    assert {name: wait_bound(plane, name) for name in names} == homes
    assert node_of(plane, "rival") is None
