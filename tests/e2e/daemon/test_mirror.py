"""List and watch, against the real server."""

import asyncio
import json
import threading
from contextlib import aclosing
from typing import ClassVar

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from moorage.cluster.watch import Watch
from moorage.kube import mirror as mirror_module
from moorage.kube.flow import MOST_BYTES
from moorage.kube.mirror import Mirror
from moorage.model.meta import Kind, Object, raw_json
from moorage.model.pod import Pod
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import container, node, pod
from tests.e2e.daemon.proxy import POD_WATCH, go_silent, hold_until
from tests.e2e.daemon.support import send_text, service_account_token, with_deep_fields, write_kubeconfig


class Rack(Object):
    kind: ClassVar[Kind] = Kind("example.com/v1", "Rack", "racks", namespaced=False)
    celsius: int = 0


RACKS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "racks.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Rack", "plural": "racks"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


def rack(name, celsius):
    return {"apiVersion": "example.com/v1", "kind": "Rack", "metadata": {"name": name}, "celsius": celsius}


class Store(dict):
    def upsert(self, obj):
        self[obj.key] = obj

    def delete(self, kind, key):
        self.pop(key, None)

    def listing(self, kind):
        pass

    def retain(self, kind, keys):
        for key in self.keys() - keys:
            del self[key]


async def until(condition):
    await asyncio.to_thread(wait_for, condition, "the mirror")


@pytest.fixture
async def follow(connect):
    tasks = []

    async def follow(kubeconfig, kind, **narrowing):
        store = Store()
        mirror = Mirror((await connect(kubeconfig)).watches, Watch(kind, **narrowing), store)
        tasks.append(asyncio.create_task(mirror.run()))
        return mirror, store

    yield follow
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_a_list_is_read_in_pages_and_a_selector_holds(plane, proxy, proxied, follow, monkeypatch):
    monkeypatch.setattr(mirror_module, "PAGE_SIZE", 2)
    plane.client.create_all([pod("other"), *(pod(f"p{n}", labels={"app": "a"}) for n in range(5))])
    mirror, store = await follow(proxied, Pod, namespace="default", label_selector="app in (a, b)")
    await until(mirror.listed.is_set)
    assert sorted(store) == [f"default/p{n}" for n in range(5)]
    assert proxy.count("GET .*continue=") == 2


async def test_a_watch_line_over_a_mebibyte_is_read(plane, proxy, proxied, follow):
    mirror, store = await follow(proxied, Pod)
    await until(lambda: proxy.count(POD_WATCH))
    plane.client.create(pod("big", containers=[container(env=[{"name": "A", "value": "x" * 1_200_000}])]))
    await until(lambda: "default/big" in store)
    assert mirror.counts["lists"] == 1


@pytest.mark.parametrize("through_a_proxy", [False, True])
async def test_a_reader_that_falls_behind_a_watch_loses_no_line(
    plane, proxy, connect, tmp_path, through_a_proxy
):
    kubeconfig = plane.kubeconfig
    if through_a_proxy:
        kubeconfig = write_kubeconfig(
            tmp_path / "config", plane, plane.url.replace("https", "http"), token=plane.token
        )
        kubeconfig.write_text(
            kubeconfig.read_text().replace("server:", f"proxy-url: {proxy.url}\n    server:")
        )
    names, seen = [f"p{n}" for n in range(8)], []
    large = [container(env=[{"name": "A", "value": "x" * (MOST_BYTES // 2)}])]
    async with aclosing((await connect(kubeconfig)).watches.lines("/api/v1/pods?watch=true", 60)) as stream:
        assert await anext(stream) == []
        for name in names:
            await asyncio.to_thread(plane.client.create, pod(name, containers=large))
        while len(seen) < len(names):
            seen += [json.loads(line)["object"]["metadata"]["name"] for line in await anext(stream)]
    assert seen == names


async def test_a_silent_watch_is_given_up_and_resumed_without_a_list(plane, proxy, proxied, follow):
    silence = proxy.on(POD_WATCH, go_silent, times=1)
    mirror, store = await follow(proxied, Pod)
    await until(lambda: silence.fired)
    plane.client.create(pod("web"))
    await until(lambda: "default/web" in store)
    assert mirror.counts["lists"] == 1


@pytest.mark.parametrize("watch", ["lags", "is silent"])
async def test_a_large_kind_catches_up_by_its_watch_or_else_by_a_list(
    plane, proxy, proxied, follow, monkeypatch, watch
):
    monkeypatch.setattr(mirror_module, "PAGE_SIZE", 1)
    monkeypatch.setattr(mirror_module, "CATCH_UP_SECONDS", 30 if watch == "lags" else 0.5)
    plane.client.create_all(pod(f"p{n}") for n in range(mirror_module.FEW_PAGES + 1))
    stirred = threading.Event()
    fault = proxy.on(POD_WATCH, hold_until(stirred) if watch == "lags" else go_silent)
    mirror, store = await follow(proxied, Pod)
    await until(lambda: fault.fired)
    plane.client.create(pod("new"))
    plane.client.delete("Pod", "p0")
    plane.client.create(node("n0"))  # Now no pod's event has the server's latest version.

    async def stir():
        plane.client.patch("Pod", "p1", {"metadata": {"labels": {"stirred": "yes"}}})
        stirred.set()

    await mirror.catch_up(stir)
    on_server = [each["metadata"] for each in plane.client.list("Pod")]
    assert {each.name: each.metadata.resource_version for each in store.values()} == {
        each["name"]: each["resourceVersion"] for each in on_server
    }
    assert mirror.counts["lists"] == (1 if watch == "lags" else 2)


async def test_after_a_410_inside_a_200_what_the_new_list_lacks_is_deleted(plane, proxy, proxied, follow):
    changed = threading.Event()

    async def expire(request, proxy):
        await asyncio.to_thread(changed.wait, 30)
        return web.Response(text=json.dumps({"type": "ERROR", "object": {"code": 410}}) + "\n")

    plane.client.create_all([pod("gone"), pod("replaced")])
    proxy.on(POD_WATCH, expire)
    mirror, store = await follow(proxied, Pod)
    await until(mirror.listed.is_set)
    plane.client.delete("Pod", "gone")
    plane.client.delete("Pod", "replaced")
    uid = plane.client.create(pod("replaced"))["metadata"]["uid"]
    changed.set()
    await until(lambda: "default/gone" not in store)
    assert {key: obj.uid for key, obj in store.items()} == {"default/replaced": uid}


async def test_a_kind_that_comes_late_is_followed_and_a_bad_object_stops_no_other(plane, follow):
    mirror, store = await follow(plane.kubeconfig, Rack)
    await until(mirror.listed.is_set)
    plane.client.create(RACKS)
    plane.client.create(rack("a", 20))
    await until(lambda: "a" in store)

    plane.client.patch("Rack", "a", {"celsius": "hot"})
    plane.client.create(rack("b", 21))
    await until(lambda: "b" in store)
    assert (store["a"].celsius, mirror.counts["undecodable"]) == (20, 1)

    plane.client.delete("Rack", "a")
    await until(lambda: "a" not in store)


async def test_a_missing_permission_is_named_once_and_is_not_taken_for_an_empty_list(
    plane, proxy, follow, tmp_path
):
    token = service_account_token(plane, "nobody", [])
    kubeconfig = write_kubeconfig(tmp_path / "config", plane, proxy.url, token=token)
    with capture_logs() as lines:
        pods, _ = await follow(kubeconfig, Pod)
        await until(lambda: proxy.count(r"GET /api/v1/pods") >= 3)
    assert [(line["event"], line["verb"], line["resource"]) for line in lines] == [
        ("missing permission", "list", "pods")
    ]
    assert not pods.listed.is_set()

    absent, _ = await follow(kubeconfig, Rack)
    await until(absent.listed.is_set)


async def test_a_version_ahead_of_the_servers_is_noticed_though_the_watch_is_silent(
    plane, proxy, proxied, follow
):
    async def from_the_future(request, proxy):
        page = json.loads((await proxy.forward(request)).body)
        return web.json_response({**page, "metadata": {"resourceVersion": "999999999"}})

    proxy.on(r"GET /api/v1/pods\?limit", from_the_future, times=1)
    mirror, store = await follow(proxied, Pod)
    await until(mirror.listed.is_set)
    plane.client.create(pod("web"))
    await until(lambda: "default/web" in store)


async def test_a_deep_pod_is_readable_as_a_reply_and_as_the_json_kept_for_extenders(plane, connect):
    send_text(plane, "Pod", with_deep_fields(pod("deep"), 1500))
    try:
        api, store = await connect(plane.kubeconfig), Store()
        await Mirror(api.watches, Watch(Pod), store, raw=True).list()
        assert json.loads(raw_json(store["default/deep"]))["spec"]["containers"]
        assert (await api.patch(Pod, "default/deep", {}, subresource="status")).name == "deep"
    finally:
        send_text(plane, "Pod", "{}", "DELETE")


async def test_a_relist_lets_other_tasks_run_between_objects_and_between_deletions(
    plane, connect, monkeypatch
):
    monkeypatch.setattr(mirror_module, "TURN_SECONDS", 0)
    monkeypatch.setattr(mirror_module, "LARGE_PAGE_BYTES", 0)
    plane.client.create_all(pod(f"p{n}") for n in range(3))
    store, sizes = Store(), []
    mirror = Mirror((await connect(plane.kubeconfig)).watches, Watch(Pod), store)

    async def list_and_look():
        listing = asyncio.create_task(mirror.list())
        while not listing.done():
            if sizes[-1:] != [len(store)]:
                sizes.append(len(store))
            await asyncio.sleep(0)

    await list_and_look()
    send_text(plane, "Pod", "{}", "DELETE")
    await list_and_look()
    assert sizes == [0, 1, 2, 3, 2, 1, 0]
