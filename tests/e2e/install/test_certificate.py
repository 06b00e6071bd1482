"""The webhook's certificate, from the Job that makes it to the replicas that serve it."""

import subprocess
import sys

import pytest

from moorage.testing.control_plane import ControlPlaneError, wait_for
from moorage.testing.manifests import node, pod
from tests.e2e import account
from tests.e2e.daemon.support import logged, metric, wait_bound, wait_logged
from tests.e2e.install.support import (
    apply,
    bind,
    deploy,
    mount_volumes,
    route_service,
    run_job,
    start_as_deployed,
    wait_reviewing,
    write_examples,
)

CONFIGURATION = "ValidatingWebhookConfiguration"
UNGUARDED = "other schedulers' bindings are not vetted"
LOADED = "loaded the webhook's certificate"


def stored(plane):
    [webhook] = plane.client.get(CONFIGURATION, "moorage-webhook")["webhooks"]
    return plane.client.get("Secret", "moorage-webhook", "moorage-system")["data"], webhook["clientConfig"][
        "caBundle"
    ]


def test_a_second_apply_keeps_it_and_a_lost_bundle_is_mended(plane, tmp_path):
    apply(plane, account.MANIFESTS)
    assert "made a certificate for moorage-webhook.moorage-system.svc" in run_job(plane, tmp_path)
    first = stored(plane)

    apply(plane, account.MANIFESTS)
    assert stored(plane) == first
    plane.client.delete(CONFIGURATION, "moorage-webhook")
    apply(plane, account.MANIFESTS)

    assert "kept the certificate" in run_job(plane, tmp_path)
    assert stored(plane) == first


def test_moorage_schedules_without_it_says_so_once_and_serves_it_when_it_comes(plane, tmp_path):
    apply(plane, account.MANIFESTS)
    moorage = start_as_deployed(plane, tmp_path)
    route_service(plane, moorage)
    plane.client.create_all([node("n1"), pod("ours"), pod("theirs", schedulerName="other")])
    assert wait_bound(plane, "ours") == "n1"
    assert bind(plane, "theirs", "n1") is None
    wait_for(lambda: metric(moorage, "moorage_unreviewed_bindings_total") == 1, "the binding to be counted")

    run_job(plane, tmp_path)
    mount_volumes(plane, tmp_path)

    wait_reviewing(plane, moorage)
    [warning] = logged(moorage, UNGUARDED)
    assert "tls.crt: No such file" in warning["reason"]


def test_a_new_one_is_served_with_no_gap_and_a_broken_one_leaves_the_former(plane, tmp_path):
    moorage = deploy(plane, tmp_path)
    plane.client.patch("Secret", "moorage-webhook", {"data": {"tls.key": None}}, "moorage-system")
    assert "made a certificate" in run_job(plane, tmp_path)
    wait_reviewing(plane, moorage)  # With the former certificate.

    folder = mount_volumes(plane, tmp_path)["/etc/moorage-webhook"]
    wait_for(lambda: len(logged(moorage, LOADED)) == 2, "the new certificate")
    (folder / "tls.crt").write_text("half a file")
    wait_logged(moorage, "cannot load the webhook's certificate")

    # Trusting only the new one shows which is served.
    only_new = {"name": "bindings.moorage.dev", "clientConfig": {"caBundle": stored(plane)[0]["tls.crt"]}}
    path = plane.client.resource(CONFIGURATION).path(name="moorage-webhook")
    plane.client.request(
        "PATCH", path, {"webhooks": [only_new]}, content_type="application/strategic-merge-patch+json"
    )
    plane.restart_api_server()
    wait_reviewing(plane, moorage)


@pytest.mark.parametrize(
    ("folder", "namespace", "suffix"),
    [("manifests", "moorage-system", ""), ("batch", "moorage-batch", "-batch")],
)
def test_its_account_can_change_nothing_but_the_bundle_and_its_own_secret(
    plane, tmp_path, folder, namespace, suffix
):
    write_examples("operating/node-pools.md", tmp_path)
    apply(plane, tmp_path / folder)
    run_job(plane, tmp_path, namespace)
    user = f"system:serviceaccount:{namespace}:moorage-certificate{suffix}"

    def refusal(change, as_user=user):
        command = [
            "patch",
            CONFIGURATION,
            f"moorage-webhook{suffix}",
            "--type=json",
            "--dry-run=server",
            "-p",
            f"[{change}]",
        ]
        try:
            plane.kubectl(*command, *(["--as", as_user] if as_user else []))
        except ControlPlaneError as error:
            return str(error)
        return ""

    widen = "{op: add, path: /webhooks/0/rules/0/resources/-, value: secrets}"
    wait_for(lambda: refusal(widen), "the policy to take effect")
    changes = [
        widen,
        "{op: replace, path: /webhooks/0/clientConfig, value: {url: 'https://127.0.0.1:1'}}",
        "{op: replace, path: /webhooks/0/clientConfig/service/namespace, value: default}",
        "{op: replace, path: /webhooks/0/failurePolicy, value: Fail}",
        "{op: remove, path: /webhooks/0/matchConditions}",
        "{op: remove, path: /webhooks}",
        "{op: copy, from: /webhooks/0, path: /webhooks/-}, {op: replace, path: /webhooks/1/name, value: a.b.c}",
        "{op: add, path: /metadata/finalizers, value: [example.com/stay]}",
        "{op: add, path: /metadata/labels/a, value: b}",
    ]
    assert [each for each in changes if "nothing in it but the caBundle" not in refusal(each)] == []
    assert refusal("{op: remove, path: /webhooks/0/clientConfig/caBundle}") == refusal(widen, None) == ""
    webhooks = {"group": "admissionregistration.k8s.io", "resource": "validatingwebhookconfigurations"}
    refused = [
        {**webhooks, "verb": "create"},
        {**webhooks, "verb": "patch", "name": "other"},
        *({"resource": "secrets", "namespace": namespace, "verb": verb} for verb in ("create", "list")),
    ]
    assert [request for request in refused if account.may(plane, user, **request)] == []


def test_a_webhook_that_has_no_service_is_named_with_no_traceback(plane):
    plane.register_webhook()
    [name] = [each["metadata"]["name"] for each in plane.client.list(CONFIGURATION)]
    command = [sys.executable, "-m", "moorage", "certificate", name, "--kubeconfig", plane.kubeconfig]

    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 2
    assert (
        done.stderr == f"moorage: {CONFIGURATION} {name} must have one webhook, with a clientConfig.service\n"
    )
