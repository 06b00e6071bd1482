"""Nothing that one tenant can store, and no webhook of theirs, stops the pods of another."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
from aiohttp import web

from moorage.testing.control_plane import ApiError, wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.pace import FAILING_SOON
from tests.e2e.daemon.proxy import POD_WATCH, answer, hang
from tests.e2e.daemon.support import (
    events,
    logged,
    metric,
    node_of,
    send_text,
    wait_bound,
    wait_logged,
    wait_refused,
    with_deep_fields,
)

DECISION = "moorage.dev/decision"
NOWHERE = {"service": {"name": "nowhere", "namespace": "default"}}


@pytest.fixture
def hanging():
    """A webhook's address at which connections are taken and never answered."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as server:
        yield {"url": f"https://127.0.0.1:{server.getsockname()[1]}"}


def add_webhook(plane, address, *resources, namespace="default"):
    """Returns once the server heeds it, which a second, dead webhook on pod templates shows."""
    common = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30}

    def hook(name, address, groups, resources):
        rule = {"apiGroups": groups, "apiVersions": ["*"], "operations": ["*"], "resources": resources}
        selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        return {
            **common,
            "name": name,
            "clientConfig": address,
            "rules": [rule],
            "namespaceSelector": selector,
        }

    def is_heeded():
        try:
            path = f"/api/v1/namespaces/{namespace}/podtemplates?dryRun=All"
            plane.client.request("POST", path, {"metadata": {"name": "probe"}, "template": pod("probe")})
        except ApiError as error:
            return "probe.example.com" in str(error)
        return False

    webhooks = [
        hook("tenant.example.com", address, ["*"], resources),
        hook("probe.example.com", NOWHERE, [""], ["podtemplates"]),
    ]
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    plane.client.create({**head, "metadata": {"name": "tenant"}, "webhooks": webhooks})
    wait_for(is_heeded, "the webhook")


def remove_webhook(plane):
    plane.client.delete("ValidatingWebhookConfiguration", "tenant")


def explained(kubeconfig, name):
    command = [sys.executable, "-m", "moorage", "explain", name, "--kubeconfig", kubeconfig]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def tenants(name, **fields):
    return pod(name, namespace="kube-public", **fields)


def test_objects_that_msgspec_refuses_are_listed_watched_and_scheduled(plane):
    def add_awkward(name):
        send_text(plane, "Pod", with_deep_fields(pod(name), 9995))
        for suffix, parameters in [("a", r'{"a":"\ud800"}'), ("b", '{"a":' + "[" * 4000 + "]" * 4000 + "}")]:
            config = [{"opaque": {"driver": "gpu.example.com", "parameters": "@"}}]
            head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
            claim = {**head, "metadata": {"name": name + suffix}, "spec": {"devices": {"config": config}}}
            send_text(plane, "ResourceClaim", json.dumps(claim).replace('"@"', parameters))
        plane.client.create(pod(f"{name}-big", cpu="3e-4294967296", nodeName="n1"))
        started = {"status": {"startTime": "0000-01-01T00:00:00Z"}}
        plane.client.patch("Pod", f"{name}-big", started, subresource="status")

    plane.client.create(node("n1", cpu=7))
    try:
        add_awkward("listed")
        moorage = plane.start_moorage().wait_ready()
        add_awkward("watched")
        plane.client.create_all([pod("fits", cpu=1), pod("large", cpu=2)])
        wait_for(lambda: len(logged(moorage, "pod bound")) == 3, "both deep pods and the plain one")
        wait_refused(plane, "large", "Insufficient cpu")
        assert metric(moorage, "moorage_undecodable_objects_total") == 0
        assert [metric(moorage, "moorage_lists_total", kind=kind) for kind in ("Pod", "ResourceClaim")] == [
            1,
            1,
        ]
    finally:  # The tests' own client cannot list them.
        for kind in ("Pod", "ResourceClaim"):
            send_text(plane, kind, '{"gracePeriodSeconds": 0}', "DELETE")


def test_the_node_of_an_unreadable_pod_is_closed_until_the_pod_goes(plane, proxy, proxied):
    async def garble(request, proxy):
        reply = await proxy.forward(request)
        return web.Response(body=reply.body.replace(b'"cpu":"777m"', b'"cpu":"lots"'))

    proxy.on(r"GET /api/v1/pods\?limit", garble)
    plane.client.create_all([node("n1"), pod("bad", cpu="777m", nodeName="n1"), pod("web")])
    moorage = plane.start_moorage("--kubeconfig", proxied)
    wait_refused(plane, "web", "have a pod that cannot be read")
    assert wait_logged(moorage, "cannot decode an object")["closed_node"] == "n1"
    assert metric(moorage, "moorage_unreadable_objects", kind="Pod") == 1
    text = explained(proxied, "web")
    assert "have a pod that cannot be read" in text
    assert "default/bad" in text
    plane.client.delete("Pod", "bad")
    assert wait_bound(plane, "web") == "n1"
    assert metric(moorage, "moorage_unreadable_objects", kind="Pod") == 0


def test_a_dead_conversion_webhook_holds_up_only_the_pods_that_need_the_kind(plane):
    group, schema = "scheduling.x-k8s.io", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    name = f"podgroups.{group}"
    versions = [
        {"name": version, "served": True, "storage": version == "v1", "schema": {"openAPIV3Schema": schema}}
        for version in ("v1", "v1alpha1")
    ]
    names = {"kind": "PodGroup", "plural": "podgroups"}
    plane.client.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
        }
    )
    head = {"apiVersion": f"{group}/v1", "kind": "PodGroup", "metadata": {"name": "job"}}
    plane.client.create({**head, "spec": {"minMember": 1}})

    def convert(strategy, webhook):
        patch = {"spec": {"conversion": {"strategy": strategy, "webhook": webhook}}}
        plane.client.patch("CustomResourceDefinition", name, patch)

    convert("Webhook", {"clientConfig": NOWHERE, "conversionReviewVersions": ["v1"]})
    try:
        plane.client.create_all([node("n1"), pod("web"), pod("member", labels={f"{group}/pod-group": "job"})])
        moorage = plane.start_moorage("--leader-elect").wait_ready()
        wait_bound(plane, "web")
        wait_refused(plane, "member", "needs PodGroup objects")
        assert "needs PodGroup objects" in explained(plane.kubeconfig, "member")
    finally:
        convert("None", None)
    wait_bound(plane, "member")
    assert logged(moorage, "listed the kind that pods were waiting for")


def test_hanging_webhooks_in_one_namespace_delay_no_write_of_another(plane, hanging):
    plane.client.create(node("n1", pods=500))
    plane.client.create_all(tenants(f"p{n}", cpu=n % 2 * 100) for n in range(240))
    add_webhook(plane, hanging, "pods/binding", "pods/status", "events", namespace="kube-public")
    moorage = plane.start_moorage().wait_ready()
    for lane in ("binding", "status", "event"):
        wait_for(lambda lane=lane: metric(moorage, "moorage_slow_namespaces", lane=lane), f"a slow {lane}")
    plane.client.create_all([pod("web"), pod("large", cpu=100)])
    wait_bound(plane, "web")
    wait_refused(plane, "large", "Insufficient cpu")
    wait_for(lambda: events(plane, "Scheduled") and events(plane, "FailedScheduling"), "both events")
    # None of the tenant's requests has had to time out for that, and its other pods stay in the queue.
    assert metric(moorage, "rest_client_requests_total", code="<error>") == 0
    assert metric(moorage, "scheduler_pending_pods", queue="active") > 0
    remove_webhook(plane)


def test_a_binding_that_a_dead_webhook_stops_frees_its_room_and_says_why(plane):
    plane.client.create_all([node("n1", cpu=1), pod("stopped", cpu=1)])
    add_webhook(plane, NOWHERE, "pods/binding")
    plane.start_moorage()
    wait_refused(plane, "stopped", "failed calling webhook")
    plane.client.create(tenants("other", cpu=1))
    wait_for(lambda: plane.client.get("Pod", "other", "kube-public")["spec"].get("nodeName"), "the other pod")


@pytest.mark.parametrize("trouble", ["dead", "hanging"])
def test_a_pod_that_cannot_be_fenced_stops_no_take_over_and_its_late_binding_overfills_nothing(
    plane, hanging, trouble
):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    plane.client.create({**urgent, "value": 1000, "preemptionPolicy": "Never"})
    plane.client.create_all([node("n1", cpu=1), pod("urgent", cpu=1, priorityClassName="urgent"), pod("web")])
    first, _ = plane.client.create_all([tenants("first", cpu=1), tenants("large", cpu=100)])
    add_webhook(plane, hanging if trouble == "hanging" else NOWHERE, "pods/status", namespace="kube-public")
    moorage = plane.start_moorage("--leader-elect")
    wait_bound(plane, "web")
    assert wait_logged(moorage, "fenced the waiting pods")["unfenced"] == 2
    late = {"metadata": {"name": "first", "resourceVersion": first["metadata"]["resourceVersion"]}}
    path = "/api/v1/namespaces/kube-public/pods/first/binding"
    with pytest.raises(ApiError, match="409"):
        plane.client.request("POST", path, {**late, "target": {"name": "n1"}})
    wait_refused(plane, "urgent", "Insufficient cpu")
    remove_webhook(plane)


def test_a_pod_whose_annotations_are_at_the_limit_is_fenced_and_bound_and_can_still_be_updated(plane):
    plane.client.create_all([node("n1"), pod("full", annotations={"a": "x" * (256 * 1024 - 10)})])
    moorage = plane.start_moorage("--leader-elect")
    wait_bound(plane, "full")
    assert wait_logged(moorage, "fenced the waiting pods")["unfenced"] == 0
    running = plane.client.patch("Pod", "full", {"status": {"phase": "Running"}}, subresource="status")
    assert DECISION not in running["metadata"]["annotations"]


def test_a_replica_whose_watch_of_pods_keeps_failing_says_so(plane, proxy, proxied):
    failing = proxy.on(POD_WATCH, answer(503))
    moorage = plane.start_moorage("--kubeconfig", proxied, command=FAILING_SOON)
    wait_logged(moorage, "scheduling")
    wait_for(lambda: "the watch of pods has been failing" in moorage.get("/readyz"), "/readyz to fail")
    assert metric(moorage, "moorage_watch_failing_seconds", kind="Pod") > 0
    failing.end()
    moorage.wait_ready()
    assert metric(moorage, "moorage_watch_failing_seconds", kind="Pod") == 0


def test_an_optional_kind_whose_list_hangs_stops_neither_the_start_nor_the_take_over(plane, proxy, proxied):
    proxy.on(r"GET .*/resourceclaims\?", hang)
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    plane.client.create_all([node("n1"), pod("web"), pod("trainer", resourceClaims=claims)])
    plane.start_moorage("--kubeconfig", proxied, "--leader-elect", command=FAILING_SOON)
    wait_bound(plane, "web")
    wait_refused(plane, "trainer", "needs ResourceClaim objects")


def test_after_etcd_is_restored_from_a_backup_new_pods_are_bound(plane, tmp_path):
    def restart(saved):
        plane._saved = saved
        plane._etcd = plane._start_etcd()
        plane._saved = None
        plane.start_api_server()

    plane.client.create(node("n1", cpu=1))
    plane.save(tmp_path / "backup")
    restart(None)
    moorage = plane.start_moorage().wait_ready()
    plane.client.create_all([pod("lost", cpu=1), *(pod(f"p{n}") for n in range(50))])
    wait_for(lambda: len(logged(moorage, "pod bound")) == 51, "the pods that the backup lacks")
    plane.save(tmp_path / "unwanted")
    shutil.rmtree(plane.folder / "etcd")
    restart(tmp_path / "backup")
    plane.client.create(pod("web", cpu=1))
    assert wait_bound(plane, "web") == "n1"


ASYNC_HOOKS = """
import sys
from moorage import Plugin, Pod, Status

class Quitter(Plugin):
    async def pre_bind(self, pod, node, api):
        if pod.name == "pre-bind":
            sys.exit(3)
        if pod.name == "surrogate":
            return Status.unschedulable("half of a pair: \\ud800")
        await api.patch(Pod, pod.key, {"status": {"message": "\\ud800"}}, subresource="status")

    async def post_bind(self, pod, node, api):
        sys.exit(4)

    async def run(self, api):
        sys.exit(5)
"""


def test_an_async_hook_that_exits_or_gives_a_broken_reason_fails_only_its_own_pod(plane, tmp_path):
    (tmp_path / "quitter.py").write_text(ASYNC_HOOKS)
    plane.client.create_all([node("n1"), pod("pre-bind"), pod("surrogate"), pod("web")])
    moorage = plane.start_moorage("--plugin", tmp_path / "quitter.py")
    wait_refused(plane, "pre-bind", "Quitter.pre_bind raised SystemExit: 3")
    wait_refused(plane, "surrogate", r"half of a pair: \ud800")
    wait_logged(moorage, "post_bind raised")
    wait_logged(moorage, "a plugin's background task raised; starting it again")
    assert plane.client.get("Pod", "web")["status"]["message"] == "?"
    assert (node_of(plane, "web"), moorage.stop()) == ("n1", 0)


def test_a_refused_eviction_is_not_taken_for_a_victim_that_is_gone(plane, proxy, proxied):
    async def refuse(request, proxy):
        return web.json_response({"message": 'Pod "druid-0" may not be changed'}, status=422)

    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    plane.client.create({**urgent, "value": 1000})
    plane.client.create_all([node("n1", cpu=1), pod("druid-0", cpu=1, nodeName="n1")])
    plane.client.create(pod("urgent", cpu=1, priorityClassName="urgent"))
    proxy.on("PATCH .*/druid-0/status", refuse)
    moorage = plane.start_moorage("--kubeconfig", proxied)
    assert wait_logged(moorage, "eviction failed")["pod"] == "default/druid-0"


SLOW_FILTER = """
import time
from moorage import Plugin, Status

class Slow(Plugin):
    def pre_filter(self, pod):
        if pod.namespace != "default":
            time.sleep(0.1)
            return Status.unresolvable("slow")
"""


def test_a_plain_pod_passes_another_namespaces_long_steps_even_if_their_work_is_not_counted(plane, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_FILTER)
    plane.client.create_all([node("n1"), *(tenants(f"p{n}") for n in range(100))])
    moorage = plane.start_moorage("--plugin", tmp_path / "slow.py")
    wait_logged(moorage, "pod waits")
    plane.client.create(pod("web"))
    wait_bound(plane, "web")
    assert len(logged(moorage, "pod waits")) < 50
    assert metric(moorage, "moorage_longest_step_seconds") >= 0.1
