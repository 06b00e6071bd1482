"""The chart's life on a real server: install, upgrade, rollback and uninstall."""

from functools import partial

import pytest

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import logged, wait_bound, wait_logged, wait_refused
from tests.e2e.install.support import (
    CHART,
    HELM_3,
    HELM_4,
    helm,
    readme_plugin,
    route_service,
    run_helm,
    run_job,
    start_as_deployed,
    template,
    wait_reviewing,
    webhook_name,
)

HOME = "moorage-system"
CLUSTER_WIDE = (
    "clusterroles,clusterrolebindings,priorityclasses,flowschemas,"
    "validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"
)


def certificate(plane):
    name = webhook_name(plane, HOME)
    [webhook] = plane.client.get("ValidatingWebhookConfiguration", name)["webhooks"]
    return plane.client.get("Secret", name, HOME)["data"], webhook["clientConfig"]["caBundle"]


def job(plane):
    [found] = plane.client.list("Job", HOME)
    return found["metadata"]["uid"]


def left_behind(plane):
    cluster_wide = [
        name for name in plane.kubectl("get", CLUSTER_WIDE, "-o=name").split() if "moorage" in name
    ]
    kinds = "all,secrets,configmaps,serviceaccounts,roles,rolebindings,pdb"
    return cluster_wide + plane.kubectl("get", kinds, "-n", HOME, "-o=name").split()


def records(plane):
    return plane.client.list("ConfigMap", HOME, labelSelector="moorage.dev/record")


@pytest.mark.parametrize("version", [HELM_3, HELM_4])
def test_upgrades_keep_the_certificate_and_uninstalling_leaves_nothing(plane, tmp_path, version):
    run = partial(helm, plane, "-n", HOME, version=version)
    run("install", "moorage", CHART, "--create-namespace")
    assert "made a certificate" in run_job(plane, tmp_path)
    issued, templates, jobs = certificate(plane), [template(plane)], [job(plane)]

    for change in ([], [r"--set=config.podMaxBackoffSeconds=5,plugins.a\.py=pass,image.tag=next"]):
        run("upgrade", "moorage", CHART, "--reuse-values", *change)
        assert (template(plane) not in templates) == bool(change)
        assert job(plane) not in jobs
        assert certificate(plane) == issued
        templates.append(template(plane))
        jobs.append(job(plane))

    run("rollback", "moorage", "1")
    assert (template(plane), certificate(plane)) == (templates[0], issued)
    assert "kept the certificate" in run_job(plane, tmp_path)

    run("uninstall", "moorage")
    assert left_behind(plane) == []


def test_uninstalling_keeps_the_records_so_a_member_returns_after_the_next_install(plane, tmp_path):
    run = partial(helm, plane, "-n", HOME)
    member = pod("db-0", cpu=1, annotations={"moorage.dev/stable": "preferred"})
    run("install", "moorage", CHART, "--create-namespace")
    plane.client.create_all([node("home"), member])
    with start_as_deployed(plane, tmp_path):
        kept = wait_for(lambda: records(plane), "a record")

    run("uninstall", "moorage")

    assert left_behind(plane) == [f"configmap/{each['metadata']['name']}" for each in kept]
    plane.client.delete("Pod", "db-0")
    run("install", "moorage", CHART, "--create-namespace")
    plane.client.create_all([node("roomy", cpu=400), member])
    start_as_deployed(plane, tmp_path)
    assert wait_bound(plane, "db-0") == "home"


def test_a_second_release_has_its_own_name_namespace_plugin_and_webhook(plane, tmp_path):
    (plugin := tmp_path / "cool_racks.py").write_text(readme_plugin())
    helm(plane, "install", "moorage", CHART, "-n", HOME, "--create-namespace")
    values = ["--set=config.profiles[0].schedulerName=batch", rf"--set-file=plugins.cool_racks\.py={plugin}"]
    helm(plane, "install", "batch", CHART, "-n", "pool", "--create-namespace", *values)
    helm(plane, "uninstall", "moorage", "-n", HOME)

    assert "in Secret pool/moorage-batch-webhook" in run_job(plane, tmp_path, "pool")
    moorage = start_as_deployed(plane, tmp_path, "pool")
    route_service(plane, moorage, "pool")
    wait_logged(moorage, "scheduling")
    wait_reviewing(plane, moorage)
    plane.client.create_all([node("hot", labels={"celsius": "40"}), pod("web", schedulerName="batch")])

    wait_refused(plane, "web", "rack too hot")
    assert plane.client.get("Lease", "moorage", "pool")["spec"]["holderIdentity"]
    assert not logged(moorage, "missing permission")
    assert "batch" in run_helm(plane, "install", "third", CHART, "-n", "pool").stderr  # It has the namespace.


def test_it_schedules_with_the_webhook_off(plane, tmp_path):
    helm(plane, "install", "moorage", CHART, "-n", HOME, "--create-namespace", "--set=webhook.enabled=false")
    plane.client.create_all([node("n1"), pod("web")])
    start_as_deployed(plane, tmp_path)

    assert wait_bound(plane, "web") == "n1"
    assert plane.client.list("ValidatingWebhookConfiguration") == plane.client.list("Job") == []
