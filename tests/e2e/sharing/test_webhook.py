"""The webhook as a server: what reaches it, and what it does with callers that are not the API server."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import urllib3

from moorage.daemon.webhook.listener import MAX_CONNECTIONS
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import events, metric, node_of, wait_bound, wait_logged, wait_refused
from tests.e2e.install.support import bind, deploy, wait_reviewing, webhook_port
from tests.e2e.sharing.support import priority_class, theirs

REVIEWS = "moorage_binding_reviews_total"


@pytest.fixture
def moorage(plane, tmp_path):
    plane.client.create(node("n", cpu=4))
    return deploy(plane, tmp_path)


@pytest.fixture
def post(moorage, tmp_path):
    tls = ssl.create_default_context(cafile=tmp_path / "moorage-system/certificate/tls.crt")
    name = "moorage-webhook.moorage-system.svc"
    with urllib3.HTTPSConnectionPool(
        "127.0.0.1", webhook_port(moorage), ssl_context=tls, server_hostname=name, retries=False
    ) as http:
        yield lambda body, headers=None: http.request("POST", "/", body=body or None, headers=headers)


def review(name, node_name="n"):
    binding = {"metadata": {"name": name}, "target": {"name": node_name}}
    return json.dumps({"request": {"uid": "u", "namespace": "default", "object": binding}})


def test_both_kinds_of_binding_are_vetted_but_not_moorages_own_nor_its_pods(plane, moorage):
    before = metric(moorage, REVIEWS)
    own = theirs("own", namespace="moorage-system")
    own["spec"] = plane.client.list("Deployment", "moorage-system")[0]["spec"]["template"]["spec"]
    plane.client.create_all([pod("ours", cpu=3), theirs("theirs", cpu=2), own])
    wait_bound(plane, "ours")
    assert bind(plane, "own", "elsewhere", "moorage-system") is None
    assert metric(moorage, REVIEWS) == before

    for path in ("pods/{name}/binding", "bindings"):
        refusal = bind(plane, "theirs", "n", path=path)
        assert "node n is over its allocatable cpu. This is no fault" in refusal
        assert "ours" not in refusal
    assert metric(moorage, REVIEWS, result="refused") == 2
    assert metric(moorage, "moorage_unreviewed_bindings_total") == 0


def test_a_review_waits_for_its_pod_and_admits_one_that_never_comes(plane, moorage, post):
    plane.client.create(pod("ours", cpu=3))
    wait_bound(plane, "ours")

    assert post(review("absent")).json()["response"] == {"uid": "u", "allowed": True}
    with ThreadPoolExecutor(1) as thread:
        early = thread.submit(post, review("late"))
        plane.client.create(theirs("late", cpu=2))
    assert early.result().json()["response"]["allowed"] is False


def test_bad_requests_and_idle_connections_stop_neither_scheduling_nor_vetting(plane, moorage, post):
    nested = '{"request": {"uid": "u", "x": ' + "[" * 100_000 + "]" * 100_000 + "}}"
    for body in ("", "[]", '{"request": {"uid": 1}}', nested, b"\xff"):
        assert post(body).status == 400
    assert post("", {"Content-Length": "300000"}).status == 413
    assert post("", {"Transfer-Encoding": "chunked"}).status == 411
    assert post("", {"Padding": "x" * 9000}).status == 431
    assert post('{"request": {"uid": "u", "object": null}}').json()["response"]["allowed"]
    with ExitStack() as connections:
        for number in range(MAX_CONNECTIONS + 50):
            idle = connections.enter_context(socket.create_connection(("127.0.0.1", webhook_port(moorage))))
            if number % 100 == 0:
                idle.sendall(b"no TLS\r\n\r\n")

        plane.client.create_all([pod("ours", cpu=3), theirs("theirs", cpu=2)])
        assert wait_bound(plane, "ours") == "n"
        wait_for(lambda: bind(plane, "theirs", "n", dry_run=True), "a refusal")

    assert moorage.stop() == 0
    assert "Traceback" not in moorage.log()


def test_a_pod_that_is_created_with_a_node_name_is_noticed(plane, moorage):
    plane.client.create(pod("ours", cpu=3))
    wait_bound(plane, "ours")

    plane.client.create(theirs("direct", cpu=2, nodeName="n"))

    [event] = wait_for(lambda: events(plane, "NodeOverfilled"), "the warning")
    assert event["involvedObject"]["name"] == "direct"
    assert metric(moorage, "moorage_unreviewed_bindings_total") == 0


SLOW = """
import asyncio
from moorage import Plugin

class Slow(Plugin):
    async def pre_bind(self, pod, node, api):
        if node.name == "n":
            await asyncio.Event().wait()
"""


def test_a_pod_in_pre_bind_keeps_its_room_from_an_equal_and_is_placed_anew_for_a_more_urgent(plane, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    plane.client.create_all([node("n", cpu=4), priority_class("urgent", 10)])
    plane.client.create_all(
        [pod("ours", cpu=3), theirs("equal", cpu=2), theirs("urgent", cpu=2, priorityClassName="urgent")]
    )
    moorage = plane.start_moorage(*plane.register_webhook(), "--plugin", tmp_path / "slow.py")
    wait_logged(moorage, "scheduling")
    wait_reviewing(plane, moorage)
    wait_for(lambda: metric(moorage, "scheduler_cache_size", type="assumed_pods"), "the assumption")

    assert "is keeping this room" in bind(plane, "equal", "n")
    assert bind(plane, "urgent", "n") is None

    wait_refused(plane, "ours")
    assert node_of(plane, "ours") is None
    plane.client.create(node("other", cpu=4))
    assert wait_bound(plane, "ours") == "other"
