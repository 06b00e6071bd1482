"""The real daemon, with its requests disturbed on their way to the real server."""

import os
import signal
import threading

import pytest
from aiohttp import web

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.proxy import BINDING, answer, hang, hold_until, lose_the_reply
from tests.e2e.daemon.support import (
    bound_count,
    events,
    metric,
    node_of,
    wait_bound,
    wait_logged,
    wait_refused,
)


def test_no_attempt_is_made_before_every_first_list_is_in(plane, proxy, proxied):
    released = threading.Event()
    proxy.on(r"GET /api/v1/nodes\?limit", hold_until(released))
    plane.client.create_all([node("n1"), pod("web")])
    moorage = plane.start_moorage("--kubeconfig", proxied)
    wait_for(lambda: proxy.count("GET /api/v1/pods.*watch"), "the pods to be listed")
    assert "nodes" in moorage.get("/readyz")
    released.set()
    assert wait_bound(plane, "web") == "n1"
    assert metric(moorage, "scheduler_schedule_attempts_total", result="unschedulable") == 0


def test_failing_writes_and_cut_watches_overfill_no_node_and_lose_no_event(plane, proxy, proxied):
    faults = [
        proxy.on(BINDING, lose_the_reply, times=10),
        proxy.on(BINDING, answer(500), times=10),
        proxy.on(BINDING, answer(429), times=10),
        proxy.on("PATCH", answer(503), times=5),
        proxy.on("POST .*/events", lose_the_reply, times=5),
    ]
    plane.client.create_all([node(f"n{n}", cpu=25) for n in range(4)])
    moorage = plane.start_moorage("--kubeconfig", proxied).wait_ready()
    for batch in range(3):
        plane.client.create_all(pod(f"p{batch}-{n}", cpu=1) for n in range(40))
        proxy.cut_watches()

    wait_for(lambda: all(p["status"].get("conditions") for p in plane.client.list("Pod")), "every outcome")
    wait_for(lambda: len(events(plane, "Scheduled")) == 100, "an event for each binding")
    placed = [p["spec"].get("nodeName") for p in plane.client.list("Pod")]
    assert [placed.count(f"n{n}") for n in range(4)] == [25] * 4
    assert metric(moorage, "moorage_events_total", outcome="dropped") == 0
    assert all(fault.fired == fault.times for fault in faults)


def test_hung_bindings_keep_their_room_and_hold_up_nothing_else(plane, proxy, proxied):
    hung = proxy.on(r"POST .*/hung-\d/binding", hang)
    plane.client.create_all([node("n1", cpu=4), *(pod(f"hung-{n}", cpu=1) for n in range(3))])
    plane.start_moorage("--kubeconfig", proxied)
    wait_for(lambda: hung.fired == 3, "the bindings to hang")
    plane.client.create_all([pod("fits", cpu=1), pod("waits", cpu=2)])
    wait_bound(plane, "fits")
    wait_refused(plane, "waits", "Insufficient cpu")
    wait_for(lambda: events(plane, "Scheduled"), "the event")

    plane.client.delete("Pod", "hung-0")
    plane.client.delete("Pod", "hung-1")
    wait_bound(plane, "waits")


def test_a_refused_binding_frees_its_room_and_the_pod_is_tried_again(plane, proxy, proxied):
    refusals = proxy.on(BINDING, answer(403))
    plane.client.create_all([node("n1", cpu=1), pod("web", cpu=1)])
    plane.start_moorage("--kubeconfig", proxied)
    assert wait_refused(plane, "web", "injected")["reason"] == "SchedulerError"
    refusals.end()
    assert wait_bound(plane, "web") == "n1"


def test_a_condition_that_arrives_after_the_binding_does_not_land(plane, proxy, proxied):
    released = threading.Event()
    late = proxy.on("PATCH", hold_until(released))
    plane.client.create(pod("web"))
    moorage = plane.start_moorage("--kubeconfig", proxied)
    wait_for(lambda: late.fired, "the patch")
    plane.client.create(node("n1"))
    wait_bound(plane, "web")
    released.set()
    wait_for(lambda: metric(moorage, "rest_client_requests_total", method="PATCH"), "the patch's reply")
    [condition] = plane.client.get("Pod", "web")["status"]["conditions"]
    assert condition["status"] == "True"


def test_a_full_lane_stops_the_popping_and_sigterm_settles_what_is_in_it(plane, proxy, proxied):
    released = threading.Event()
    held = proxy.on(BINDING, hold_until(released))
    plane.client.create_all([node("n1"), *(pod(f"p{n}") for n in range(100))])
    moorage = plane.start_moorage("--kubeconfig", proxied).wait_ready()
    wait_for(
        lambda: metric(moorage, "moorage_pending_writes", lane="binding") > held.fired == 32, "a full lane"
    )

    os.kill(moorage.pid, signal.SIGTERM)
    wait_logged(moorage, "stopping")
    assert moorage.get("/readyz") == "stopping"
    begun = metric(moorage, "moorage_pending_writes", lane="binding")
    assert 32 < begun <= 64
    released.set()
    assert moorage.wait() == 0
    assert bound_count(plane) == len(events(plane, "Scheduled")) == begun


def test_a_pod_that_cannot_be_decoded_stops_no_other(plane, proxy, proxied):
    async def garble(request, proxy):
        reply = await proxy.forward(request)
        return web.Response(body=reply.body.replace(b'"cpu":"777m"', b'"cpu":"lots"'))

    proxy.on(r"GET /api/v1/pods\?limit", garble)
    plane.client.create_all([node("n1"), pod("bad", cpu="777m"), pod("web")])
    moorage = plane.start_moorage("--kubeconfig", proxied)
    assert wait_bound(plane, "web") == "n1"
    assert wait_logged(moorage, "cannot decode an object")["object"] == "default/bad"
    assert node_of(plane, "bad") is None


PREPARES = """
from moorage import Plugin, Pod

class Prepares(Plugin):
    async def pre_bind(self, pod, node, api):
        while not (await api.get(Pod, pod.key)).status.nominated_node_name:
            pass
"""


@pytest.mark.rights({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]})
def test_from_1_35_a_pod_that_we_nominated_is_bound_at_the_first_try(plane, proxy, proxied, tmp_path):
    async def as_1_35(request, proxy):
        return web.json_response({"major": "1", "minor": "35"})

    proxy.on("GET /version", as_1_35)
    (tmp_path / "prepares.py").write_text(PREPARES)
    plane.client.create_all([node("n1"), pod("web")])
    plane.start_moorage("--kubeconfig", proxied, "--plugin", tmp_path / "prepares.py")
    assert (wait_bound(plane, "web"), proxy.count(BINDING)) == ("n1", 1)
