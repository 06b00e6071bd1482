"""The client behind `Api`, against the real server."""

import asyncio
import json
import sys
import time

import msgspec
import pytest
from yarl import URL

from moorage.daemon.reporter import Reporter
from moorage.engine.commands import Report
from moorage.framework.api import ApiError
from moorage.model.node import Node
from moorage.model.pod import Pod, placed_on
from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.proxy import BINDING, answer, hang, lose_the_reply
from tests.e2e.daemon.support import node_of, write_kubeconfig


def assumed(plane, name="web", on="n1"):
    return placed_on(msgspec.convert(plane.client.create(pod(name)), Pod), on, "the only node")


async def test_objects_are_made_read_patched_and_deleted(plane, connect):
    api = await connect(plane.kubeconfig)
    made = await api.create(Node, node("n1"))
    await api.patch(Node, "n1", {"metadata": {"labels": {"rack": "7"}}})
    assert (await api.get(Node, "n1")).labels["rack"] == "7"
    with pytest.raises(ApiError) as stale:
        await api.patch(Node, "n1", {"metadata": {"resourceVersion": made.metadata.resource_version}})
    with pytest.raises(ApiError) as another:
        await api.delete(Node, "n1", uid="another")
    with pytest.raises(ValueError, match="the key of a Node"):
        await api.delete(Node, "")
    await api.delete(Node, "n1", uid=made.uid)
    with pytest.raises(ApiError) as gone:
        await api.get(Node, "n1")
    assert (stale.value.status, another.value.status, gone.value.status) == (409, 409, 404)


async def test_a_binding_spares_a_new_pod_of_the_same_name_and_one_bound_elsewhere(plane, connect):
    api = await connect(plane.kubeconfig)
    old = assumed(plane)
    plane.client.delete("Pod", "web")
    new = assumed(plane, on="n2")
    with pytest.raises(ApiError, match="UID"):
        await api.bind(old)
    await api.bind(new)
    with pytest.raises(ApiError, match="already assigned"):
        await api.bind(placed_on(new, "n"))
    assert node_of(plane, "web") == "n2"


# After a stored try, the second learns the pod's new version, and the third that it is bound.
@pytest.mark.parametrize(
    ("fault", "tries"), [(answer(500), 2), (answer(429), 2), (lose_the_reply, 3), (hang, 2)]
)
async def test_a_binding_is_retried_until_it_is_known_to_be_stored(
    plane, proxy, proxied, connect, fault, tries
):
    proxy.on(BINDING, fault, times=1)
    await asyncio.wait_for((await connect(proxied)).bind(assumed(plane)), 20)
    assert (node_of(plane, "web"), proxy.count(BINDING)) == ("n1", tries)


async def test_a_pod_that_changed_since_it_was_seen_is_still_bound(plane, connect):
    web = assumed(plane)
    plane.client.patch("Pod", "web", {"metadata": {"labels": {"changed": "yes"}}})
    await (await connect(plane.kubeconfig)).bind(web)
    assert node_of(plane, "web") == "n1"


async def test_retry_after_is_obeyed(plane, proxy, proxied, connect):
    proxy.on(BINDING, answer(429, **{"Retry-After": "1"}), times=1)
    api, web, began = await connect(proxied), assumed(plane), time.monotonic()
    await asyncio.wait_for(api.bind(web), 20)
    assert time.monotonic() - began >= 1


async def test_a_refusal_is_no_failure_while_an_earlier_try_may_still_land(plane, proxy, proxied, connect):
    proxy.on(BINDING, answer(504), times=1)
    refusals = proxy.on(BINDING, answer(403))
    api, web = await connect(proxied), assumed(plane)
    binding = asyncio.create_task(api.bind(web))
    await asyncio.to_thread(wait_for, lambda: refusals.fired >= 2 and not api.bindings.load, "two refusals")
    assert not binding.done()
    api.confirm(web)
    await asyncio.wait_for(binding, 10)


async def test_a_refusal_after_a_429_is_final(plane, proxy, proxied, connect):
    proxy.on(BINDING, answer(429), times=1)
    proxy.on(BINDING, answer(403))
    with pytest.raises(ApiError, match="injected"):
        await asyncio.wait_for((await connect(proxied)).bind(assumed(plane)), 10)


async def test_a_plugins_request_is_sent_again_after_a_429(plane, proxy, connect, tmp_path):
    api = await connect(write_kubeconfig(tmp_path / "config", plane, proxy.url, token=plane.token))
    faults = [proxy.on(method, answer(429), times=1) for method in ("POST", "PATCH", "GET", "DELETE")]
    await api.create(Node, node("n1"))
    await api.patch(Node, "n1", {"metadata": {"labels": {"a": "b"}}})
    assert (await api.get(Node, "n1")).metadata.labels["a"] == "b"
    await api.delete(Node, "n1")
    assert ([fault.fired for fault in faults], plane.client.list("Node")) == ([1] * 4, [])


async def test_a_budgets_429_is_final(plane, connect):
    web = plane.client.create(pod("web", nodeName="n1"))
    plane.kubectl("patch", "pod", "web", "--subresource=status", "-p", '{"status": {"phase": "Running"}}')
    plane.kubectl("label", "pod", "web", "a=b")
    plane.kubectl("create", "pdb", "web", "--selector=a=b", "--min-available=1")
    api = await connect(plane.kubeconfig)
    with pytest.raises(ApiError, match="disruption budget"):
        await asyncio.wait_for(api.evict(msgspec.convert(web, Pod)), 10)
    assert api.server.requests == {("POST", 429): 1}


@pytest.mark.parametrize("nomination", ["stored", "under way", "late"])
async def test_our_own_nomination_does_not_void_the_binding(plane, connect, nomination):
    api, web = await connect(plane.kubeconfig), assumed(plane)
    nominate = Reporter(api, lambda: False)._write(Report(web, "", "", "n1"))
    if nomination == "stored":
        await nominate
        await api.bind(web)
    else:
        await asyncio.gather(*(nominate, api.bind(web))[:: 1 if nomination == "under way" else -1])
    assert node_of(plane, "web") == "n1"
    assert api.server.requests == {("POST", 201): 1} | ({} if nomination == "late" else {("PATCH", 200): 1})


async def test_a_token_file_is_read_again_on_a_401(plane, connect, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired\n")
    api = await connect(write_kubeconfig(tmp_path / "config", plane, tokenFile="token"))
    token.write_text(plane.token + "\n")
    assert (await api.create(Node, node("n1"))).name == "n1"


async def test_a_credential_command_is_run_again_on_a_401(plane, connect, tmp_path):
    version, reply = "client.authentication.k8s.io/v1", tmp_path / "reply"

    def issue(token):
        status = {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}
        reply.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    issue("revoked")
    command = {"apiVersion": version, "command": sys.executable}
    command["args"] = ["-c", f"print(open({str(reply)!r}).read())"]
    api = await connect(write_kubeconfig(tmp_path / "config", plane, exec=command))
    issue(plane.token)
    assert (await api.create(Node, node("n1"))).name == "n1"


async def test_in_a_cluster_the_service_accounts_token_is_used_and_rotates(
    plane, connect, tmp_path, monkeypatch
):
    token = tmp_path / "token"
    token.write_text("expired")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(plane.url).port))
    monkeypatch.setattr("moorage.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    api = await connect(None)
    token.write_text(plane.token)
    assert (await api.create(Node, node("n1"))).name == "n1"


async def test_a_server_whose_certificate_is_not_trusted_gets_no_request(plane, connect, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", plane)
    kubeconfig.write_text(kubeconfig.read_text().replace("certificate-authority", "unused"))
    with pytest.raises(ApiError, match="certificate verify failed"):
        await (await connect(kubeconfig)).create(Node, node("n1"))


async def test_requests_go_through_the_kubeconfigs_proxy_url(plane, proxy, connect, tmp_path):
    kubeconfig = write_kubeconfig(
        tmp_path / "config", plane, plane.url.replace("https", "http"), token=plane.token
    )
    kubeconfig.write_text(kubeconfig.read_text().replace("server:", f"proxy-url: {proxy.url}\n    server:"))
    assert (await (await connect(kubeconfig)).create(Node, node("n1"))).name == "n1"
    assert proxy.seen == ["POST /api/v1/nodes"]


@pytest.mark.rights({"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]})
async def test_a_connection_is_reused_but_never_after_its_request_was_given_up(
    plane, proxy, proxied, connect
):
    ports = []

    async def note_the_port(request, proxy):
        ports.append(request.transport.get_extra_info("peername")[1])
        if request.path.endswith("slow"):
            await hang(request, proxy)
        return await proxy.forward(request)

    proxy.on("GET", note_the_port)
    plane.client.create_all([node("slow"), node("quick")])
    api = await connect(proxied)
    await api.get(Node, "quick")
    given_up = asyncio.create_task(api.get(Node, "slow"))
    await asyncio.to_thread(wait_for, lambda: len(ports) == 2, "the request")
    given_up.cancel()
    await asyncio.wait([given_up])
    assert (await api.get(Node, "quick")).name == "quick"
    assert ports[0] == ports[1] != ports[2]


async def test_one_lane_takes_over_the_connection_that_another_left_idle(plane, proxy, proxied, connect):
    ports = []

    async def note_the_port(request, proxy):
        ports.append(request.transport.get_extra_info("peername")[1])
        return await proxy.forward(request)

    proxy.on("GET|POST", note_the_port)
    api = await connect(proxied)
    await api.watches.request("GET", "/version")
    await api.bind(assumed(plane))
    await api.events.request("GET", "/version")
    assert (len(ports), len(set(ports))) == (3, 1)
