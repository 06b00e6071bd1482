"""Each fault meets the real daemon with more pods than fit. No node is overfilled, and no pod stranded."""

import asyncio
import json
import threading
import time

import pytest
from aiohttp import web

from moorage.testing.control_plane import ApiError, wait_for
from moorage.testing.manifests import container, node, pod
from tests.e2e.daemon.crowd import add_nodes, add_pods, wait_packed
from tests.e2e.daemon.pace import COMMAND, DELAY, PATIENCE, REAL
from tests.e2e.daemon.proxy import (
    BINDING,
    POD_WATCH,
    WATCH,
    Withheld,
    answer,
    go_silent,
    hang,
    hold_until,
    lag,
    lose_the_reply,
)
from tests.e2e.daemon.support import bound_count, metric, node_of, wait_logged, write_kubeconfig


@pytest.fixture
def start(plane, proxy, tmp_path):
    def start(**user):
        user = user or {"token": plane.moorage_token}
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", plane, proxy.url, **user)
        return plane.start_moorage("--kubeconfig", kubeconfig, command=COMMAND)

    add_nodes(plane)
    return start


def wait_watching(proxy):
    wait_for(lambda: proxy.count(POD_WATCH) and proxy.count(r"GET /api/v1/nodes\?.*watch"), "the watches")


@pytest.mark.parametrize("refusal", [answer(500), answer(429, **{"Retry-After": "1"})], ids=["500", "429"])
def test_bindings_are_refused(plane, proxy, start, refusal):
    fault = proxy.on(BINDING, refusal, times=30)
    add_pods(plane)
    start()
    wait_packed(plane)
    assert fault.fired == 30


def test_replies_are_lost_before_the_watch_shows_the_bindings(plane, proxy, start):
    released = threading.Event()
    proxy.on(POD_WATCH, hold_until(released))
    fault = proxy.on(BINDING, lose_the_reply, times=20)
    add_pods(plane)
    moorage = start()
    wait_packed(plane)
    wait_for(
        lambda: metric(moorage, "scheduler_schedule_attempts_total", result="scheduled") == 20, "retries"
    )
    released.set()
    wait_for(lambda: not metric(moorage, "scheduler_cache_size", type="assumed_pods"), "the watch")
    wait_packed(plane)
    assert fault.fired == 20


def test_replies_are_lost_after_the_watch_shows_the_bindings(plane, proxy, start):
    shown = threading.Event()

    async def store_then_lose(request, proxy):
        await proxy.forward(request)
        while not shown.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        request.transport.abort()
        return web.Response()

    fault = proxy.on(BINDING, store_then_lose)
    add_pods(plane)
    moorage = start()
    wait_packed(plane)
    wait_for(lambda: not metric(moorage, "scheduler_cache_size", type="assumed_pods"), "the watch")
    shown.set()
    wait_for(
        lambda: metric(moorage, "scheduler_schedule_attempts_total", result="scheduled") == 20, "the end"
    )
    wait_packed(plane)
    assert fault.fired >= 20


def test_a_binding_hangs_past_its_time_out_and_then_lands(plane, proxy, start):
    withheld = Withheld()
    fault = proxy.on("POST .*/slow/binding", withheld)
    plane.client.create(pod("slow", cpu=1))
    start()
    wait_for(lambda: withheld.requests, "the binding")
    due = time.monotonic() + DELAY
    add_pods(plane)
    wait_for(lambda: time.monotonic() > due and fault.fired > 1, "the binding to time out", PATIENCE)
    wait_for(lambda: bound_count(plane) >= 19, "the others")
    withheld.deliver(plane)
    wait_packed(plane)
    assert node_of(plane, "slow")


def test_a_binding_lands_after_its_pod_was_replaced(plane, proxy, start):
    withheld = Withheld()
    fault = proxy.on("POST .*/web/binding", withheld)
    plane.client.create(pod("web", cpu=1))
    start()
    wait_for(lambda: withheld.requests, "the binding")
    plane.client.delete("Pod", "web")
    fault.end()
    plane.client.create(pod("web", cpu=6))
    add_pods(plane)
    wait_packed(plane)
    with pytest.raises(ApiError, match="UID"):
        withheld.deliver(plane)
    wait_packed(plane)


def test_watches_are_cut_twice_a_second(plane, proxy, start):
    async def cut_soon(request, proxy):
        asyncio.get_running_loop().call_later(0.5, request.transport.abort)
        return await proxy.forward(request)

    proxy.on(WATCH, cut_soon)
    start().wait_ready()
    for batch in range(3):
        add_pods(plane, 10, f"batch{batch}-")
        cuts = proxy.count(POD_WATCH)
        wait_for(lambda cuts=cuts: proxy.count(POD_WATCH) > cuts, "a cut")
    wait_packed(plane)
    assert proxy.count(POD_WATCH) >= 3


@pytest.mark.parametrize("fault", [lag(DELAY), go_silent], ids=["by a while", "for ever"])
def test_watches_lag(plane, proxy, start, fault):
    lagging = proxy.on(WATCH, fault)
    add_pods(plane, 15)
    start()
    wait_for(lambda: bound_count(plane) == 15, "the first pods")
    add_pods(plane, 15, "late")
    wait_packed(plane)
    assert lagging.fired == proxy.count(WATCH) > 0


def test_watches_get_a_410_after_pods_and_nodes_went_or_moved(plane, proxy, start):
    changed = threading.Event()

    async def expire(request, proxy):
        while not changed.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return web.Response(text=json.dumps({"type": "ERROR", "object": {"code": 410}}) + "\n")

    plane.client.create_all([pod("gone", cpu=5, nodeName="n0"), pod("moved", cpu=5, nodeName="n1")])
    faults = [proxy.on(rf"GET /api/v1/{kind}\?.*watch", expire) for kind in ("nodes", "pods")]
    moorage = start().wait_ready()
    wait_watching(proxy)
    for name in ("gone", "moved"):
        plane.client.delete("Pod", name)
    plane.client.create(pod("moved", cpu=5, nodeName="n2"))
    plane.client.delete("Node", "n3")
    plane.client.create(node("n4", cpu=2))
    changed.set()
    # Of the lists that are counted from here on, the second surely began after the changes.
    for kind, fault in zip(("Node", "Pod"), faults, strict=True):
        lists = metric(moorage, "moorage_lists_total", kind=kind)
        wait_for(lambda k=kind, n=lists: metric(moorage, "moorage_lists_total", kind=k) > n + 1, "new lists")
        fault.end()
    add_pods(plane)
    wait_packed(plane)
    assert bound_count(plane) == 13
    assert metric(moorage, "moorage_node_overfills_total") == 0


@pytest.mark.parametrize("whole_link", [False, True], ids=["a watch", "the whole link"])
def test_silence_is_noticed_and_mended(plane, proxy, start, whole_link):
    if not whole_link:
        proxy.on(POD_WATCH, go_silent, times=1)
    add_pods(plane, 5)
    moorage = start()
    wait_for(lambda: bound_count(plane) == 5, "the first pods")
    wait_watching(proxy)
    if whole_link:
        proxy.silence_connections()
    began = time.monotonic()
    add_pods(plane, 25, "late")
    wait_packed(plane)
    assert metric(moorage, "rest_client_requests_total", code="<error>", method="GET")
    if REAL:  # The bound follows from the time-outs, with 15 s to spare.
        assert time.monotonic() - began < 60


def test_the_api_server_is_absent_at_start_up_and_then_restarts_in_mid_burst(plane):
    add_nodes(plane, cpu=50)
    add_pods(plane, 230)
    plane.stop_api_server()
    moorage = plane.start_moorage(command=COMMAND)
    wait_logged(moorage, "cannot reach the API server; waiting for it")
    plane.start_api_server()
    wait_logged(moorage, "pod bound")
    failures = metric(moorage, "rest_client_requests_total", code="<error>")
    plane.restart_api_server()
    plane.client.create(node("late", cpu=10))
    wait_packed(plane)
    assert metric(moorage, "rest_client_requests_total", code="<error>") > failures


@pytest.mark.parametrize("trouble", [answer(500), hang], ids=["fail", "hang"])
def test_events_cannot_be_written(plane, proxy, start, trouble):
    fault = proxy.on("POST .*/events", trouble)
    add_pods(plane, 18)
    start()
    wait_for(lambda: fault.fired >= 16, "every writer of events to be in trouble")
    add_pods(plane, 12, "late")
    wait_packed(plane)


def test_the_token_rotates(plane, proxy, start, tmp_path):
    # To the proxy the two differ, and to the server both are the same account.
    token, expired = tmp_path / "token", threading.Event()

    async def authenticate(request, proxy):
        old = request.headers["Authorization"] == "Bearer old"
        valid = plane.moorage_token if not (old and expired.is_set()) else "expired"
        return await proxy.forward(request, Authorization=f"Bearer {valid}")

    proxy.on(".", authenticate)
    token.write_text("old")
    add_pods(plane, 5)
    moorage = start(tokenFile=str(token))
    wait_for(lambda: bound_count(plane) == 5, "the first pods")
    token.write_text("new")
    expired.set()
    add_pods(plane, 25, "late")
    wait_packed(plane)
    assert metric(moorage, "rest_client_requests_total", code="401")


def test_pods_are_a_mebibyte(plane, proxy, start):
    def big(name):
        return pod(name, containers=[container(cpu=4, env=[{"name": "A", "value": "x" * 2**20}])])

    plane.client.create(big("listed"))
    start().wait_ready()
    plane.client.create(big("watched"))
    wait_for(lambda: bound_count(plane) == 2, "both large pods")
    add_pods(plane)
    wait_packed(plane)


def test_the_daemon_is_killed_in_mid_burst(plane, proxy, start):
    proxy.on(BINDING, lambda request, proxy: proxy.forward(request), times=8)
    fault = proxy.on(BINDING, hang)
    add_pods(plane)
    moorage = start()
    wait_for(lambda: fault.fired and bound_count(plane), "half a burst")
    moorage.kill()
    fault.end()
    assert bound_count(plane) < 20
    start()
    wait_packed(plane)
