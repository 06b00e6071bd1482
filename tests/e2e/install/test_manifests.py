"""The manifests, and the docs' overlays of them, on a real server."""

import pytest

from moorage.testing.control_plane import ApiError, ControlPlaneError, wait_for
from moorage.testing.manifests import node, pod
from tests.e2e import account
from tests.e2e.daemon.support import logged, node_of, wait_bound, wait_logged, wait_refused
from tests.e2e.install.support import (
    apply,
    copy_manifests,
    deploy,
    overlay,
    readme_plugin,
    start_as_deployed,
    template,
    write_examples,
)

USER = "system:serviceaccount:moorage-system:moorage"


def test_the_deployment_binds_a_pod_and_keeps_its_lease_and_records_at_home(plane, tmp_path):
    apply(plane, account.MANIFESTS)
    plane.client.create_all([node("n1"), pod("db-0", annotations={"moorage.dev/stable": "preferred"})])
    moorage = start_as_deployed(plane, tmp_path)

    assert wait_bound(plane, "db-0") == "n1"
    wait_for(
        lambda: plane.client.list("ConfigMap", "moorage-system", labelSelector="moorage.dev/record"),
        "a record",
    )
    assert plane.client.get("Lease", "moorage", "moorage-system")["spec"]["holderIdentity"]
    [container] = template(plane)["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert moorage.get(container[probe]["httpGet"]["path"]) == "ok"
    assert moorage.stop() == 0
    assert not logged(moorage, "missing permission")


def test_its_pod_is_admitted_at_the_restricted_level_with_a_writable_tmp_and_a_laxer_one_is_not(plane):
    apply(plane, account.MANIFESTS)
    stored = template(plane)
    made = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "m-", "namespace": "moorage-system"},
    }

    created = plane.client.create({**made, "spec": stored["spec"]})

    assert created["spec"]["schedulerName"] == "default-scheduler"  # It cannot place itself.
    [scratch] = [
        each for each in created["spec"]["containers"][0]["volumeMounts"] if not each.get("readOnly")
    ]
    assert scratch["mountPath"] == "/tmp"
    assert scratch["name"] in [each["name"] for each in created["spec"]["volumes"] if "emptyDir" in each]
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        plane.client.create({**made, "spec": {**stored["spec"], "securityContext": {}}})


def test_the_account_reads_no_secret_and_keeps_to_its_own_config_maps_and_lease(plane):
    apply(plane, account.MANIFESTS)
    lease = {"group": "coordination.k8s.io", "resource": "leases", "verb": "update"}
    wait_for(
        lambda: account.may(plane, USER, **lease, namespace="moorage-system", name="moorage"), "the Role"
    )
    wait_for(lambda: account.may(plane, USER, verb="list", resource="pods"), "the ClusterRole")

    for scope in ("--all-namespaces", "--namespace=moorage-system"):
        with pytest.raises(ControlPlaneError, match='cannot list resource "secrets"'):
            plane.kubectl("get", "secrets", scope, "--as", USER)
    refused = [
        *({"resource": "secrets", "verb": verb, "namespace": "moorage-system"} for verb in ("get", "watch")),
        *(
            {"resource": "configmaps", "verb": verb, "namespace": "kube-system"}
            for verb in ("list", "create")
        ),
        {"resource": "pods", "verb": "create", "namespace": "moorage-system"},
        {
            "group": "admissionregistration.k8s.io",
            "resource": "validatingwebhookconfigurations",
            "verb": "patch",
            "name": "moorage-webhook",
        },
        {**lease, "namespace": "moorage-system", "name": "other"},
        {**lease, "namespace": "kube-system", "name": "moorage"},
    ]
    assert [request for request in refused if account.may(plane, USER, **request)] == []


def test_a_change_of_configuration_rolls_the_pods_and_removal_leaves_nothing(plane, tmp_path):
    folder = copy_manifests(tmp_path)
    apply(plane, folder)
    before = template(plane)
    apply(plane, folder)
    assert template(plane) == before

    with (folder / "config.yaml").open("a") as config:
        config.write("podMaxBackoffSeconds: 5\n")
    apply(plane, folder)
    assert template(plane) != before

    plane.kubectl("delete", "-k", folder, "--wait=false")
    admission = (
        "validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"
    )
    assert "moorage" not in plane.kubectl(
        "get", f"clusterroles,clusterrolebindings,priorityclasses,flowschemas,{admission}", "-o=name"
    )
    assert plane.client.get("Namespace", "moorage-system")["status"]["phase"] == "Terminating"


def test_the_tidb_component_serves_both_names(plane, tmp_path):
    apply(plane, overlay(tmp_path, "tidb-scheduler"))
    plane.client.create_all([node("n1"), pod("web"), pod("pd", schedulerName="tidb-scheduler")])
    moorage = start_as_deployed(plane, tmp_path)

    assert wait_bound(plane, "web") == wait_bound(plane, "pd") == "n1"
    assert not logged(moorage, "missing permission")


def test_the_documented_overlay_sets_the_image_and_mounts_a_plugin(plane, tmp_path):
    write_examples("operating/installing.md", tmp_path)
    (tmp_path / "site" / "cool_racks.py").write_text(readme_plugin())
    apply(plane, tmp_path / "site")
    plane.client.create_all([node("hot", labels={"celsius": "40"}), pod("web")])
    start_as_deployed(plane, tmp_path)

    wait_refused(plane, "web", "rack too hot")
    assert template(plane)["spec"]["containers"][0]["image"].startswith("example.com/")


def test_the_documented_second_deployment_leads_too_and_keeps_to_its_pool(plane, tmp_path):
    write_examples("operating/node-pools.md", tmp_path)
    taint = {"key": "example.com/pool", "value": "batch", "effect": "NoSchedule"}
    pooled = node("pooled", cpu=2, labels={"example.com/pool": "batch"}, taints=[taint])
    plane.client.create_all([pooled, node("roomy", cpu=400), pod("web", cpu=1)])
    daemons = [deploy(plane, tmp_path), deploy(plane, tmp_path, tmp_path / "batch", "moorage-batch")]
    plane.kubectl("apply", "-f", tmp_path / "pod.yaml")

    assert (wait_bound(plane, "report"), wait_bound(plane, "web")) == ("pooled", "roomy")
    plane.client.create(pod("large", cpu=8, schedulerName="moorage-batch", tolerations=[taint]))
    wait_refused(plane, "large", "scheduler-enforced node affinity")
    assert node_of(plane, "large") is None
    assert not any(logged(daemon, "missing permission") for daemon in daemons)


LABELLER = """
from moorage import Node, Plugin

class Labeller(Plugin):
    async def run(self, api):
        await api.patch(Node, "n1", {"metadata": {"labels": {"a": "b"}}})
"""


def test_the_fixture_notices_a_forbidden_call(plane, tmp_path):
    (tmp_path / "labeller.py").write_text(LABELLER)
    wait_logged(plane.start_moorage("--plugin", tmp_path / "labeller.py"), "missing permission")

    [call] = account.forbidden_calls(plane)

    assert 'cannot patch resource "nodes"' in call
    plane.reset()  # Or this test would fail for it.
