"""Pods that name no scheduler reach Moorage, by their namespace's label or by a patch of their workload."""

import pytest
import yaml

from moorage.testing.control_plane import ApiError, ControlPlane, wait_for
from moorage.testing.manifests import controlled_by, node, pod, workload
from tests.e2e.install.support import (
    CHART,
    apply,
    helm,
    objects,
    overlay,
    start_as_deployed,
    write_examples,
)

DEFAULT = "default-scheduler"
LABEL = "moorage.dev/schedule"
QUORUM = {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": "topology.kubernetes.io/zone"}


@pytest.fixture(scope="module")
def plane_with_policies():
    """Of its own, because the API needs flags, and of 1.34, because 1.33 has only the alpha."""
    with ControlPlane(version="1.34") as plane:
        plane.restart_api_server(
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        yield plane


@pytest.fixture
def beta(plane_with_policies):
    plane = plane_with_policies
    yield plane
    try:  # Admission reads a cache, from which this test's policy could act in the next.
        plane.kubectl("delete", "mutatingadmissionpolicybindings", "--all")
        wait_for(lambda: scheduler_given(plane, unnamed("probe")) == DEFAULT, "the policy to end")
    finally:
        plane.reset()


def unnamed(name, namespace="databases", **fields):
    """A pod that names no scheduler."""
    made = pod(name, namespace=namespace, **fields)
    del made["spec"]["schedulerName"]
    return made


def scheduler_given(plane, made):
    path = f"/api/v1/namespaces/{made['metadata']['namespace']}/pods?dryRun=All"
    return plane.client.request("POST", path, made)["spec"]["schedulerName"]


def opt_in(plane, scheduler="moorage"):
    """Makes the namespace `databases` with the label, and waits for the policy to act on it."""
    metadata = {"name": "databases", "labels": {LABEL: "true"}}
    plane.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def acts():
        try:
            return scheduler_given(plane, unnamed("probe")) == scheduler
        except ApiError as error:
            assert error.status == 503  # noqa: PT017  A server that has just started lacks the schema of pods.
            return False

    wait_for(acts, "the policy to take effect")


def as_beta(folder):
    file = folder / "kustomization.yaml"
    file.write_text(file.read_text().replace("namespace-opt-in]", "namespace-opt-in-v1beta1]"))
    return folder


def zones_of_three_members(plane, root, namespace):
    """Where one zone is far roomier than the other two."""
    plane.client.create_all([node(f"a-{i}", cpu=400, memory="1600Gi", zone="a") for i in range(3)])
    plane.client.create_all([node(f"{zone}-0", cpu=2, zone=zone) for zone in "bc"])
    start_as_deployed(plane, root)
    plane.start_controllers("statefulset")
    plane.start_kubelet()

    def nodes():
        found = [each["spec"].get("nodeName") for each in plane.client.list("Pod", namespace)]
        return len(found) == 3 and all(found) and found

    return sorted(name[0] for name in wait_for(nodes, "three members to be bound"))


def test_a_quorum_that_names_no_scheduler_ends_in_three_zones(beta, tmp_path):
    helm(
        beta,
        "install",
        "moorage",
        CHART,
        "-n=moorage-system",
        "--create-namespace",
        "--set=optIn.enabled=true",
    )
    opt_in(beta)
    db = workload("StatefulSet", unnamed("db", cpu=1, annotations=QUORUM), 3)
    assert beta.client.create(db)["spec"]["template"]["spec"]["schedulerName"] == DEFAULT

    assert zones_of_three_members(beta, tmp_path, "databases") == ["a", "b", "c"]


def test_the_policy_takes_only_the_pods_that_nothing_else_claims(beta, tmp_path):
    write_examples("operating/opting-in.md", tmp_path)
    apply(beta, as_beta(tmp_path / "site"))
    older = beta.client.create(unnamed("older", "default"))
    opt_in(beta)

    def owned_by(kind):
        made = unnamed("owned")
        owner = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "owner"}}
        made["metadata"]["ownerReferences"] = [controlled_by(owner)]
        return scheduler_given(beta, made)

    assert (owned_by("ReplicaSet"), owned_by("DaemonSet")) == ("moorage", DEFAULT)
    assert scheduler_given(beta, pod("p", namespace="databases", schedulerName=DEFAULT)) == "moorage"
    assert scheduler_given(beta, pod("p", namespace="databases", schedulerName="volcano")) == "volcano"
    assert scheduler_given(beta, unnamed("p", nodeName="n1")) == DEFAULT
    assert scheduler_given(beta, unnamed("p", labels={LABEL: "false"})) == DEFAULT
    assert scheduler_given(beta, unnamed("p", "default")) == DEFAULT

    beta.kubectl("label", "namespace", "default", f"{LABEL}=true")
    try:
        wait_for(lambda: scheduler_given(beta, unnamed("p", "default")) == "moorage", "the label to be seen")
        edited = beta.client.patch("Pod", older["metadata"]["name"], {"metadata": {"labels": {"a": "b"}}})
        assert edited["spec"]["schedulerName"] == DEFAULT
    finally:
        beta.kubectl("label", "namespace", "default", f"{LABEL}-")


def assert_spared(plane, namespace, scheduler="moorage"):
    """The other namespace is labelled second, so once the policy acts there it has seen both labels."""
    plane.kubectl("label", "namespace", namespace, f"{LABEL}=true")
    opt_in(plane, scheduler)
    [deployment] = plane.client.list("Deployment", namespace)
    own = {**unnamed("own", namespace), "spec": deployment["spec"]["template"]["spec"]}
    assert scheduler_given(plane, own) == DEFAULT


@pytest.mark.parametrize(
    "renaming", [{}, {"namePrefix": "our-"}, {"namespace": "batch", "nameSuffix": "-batch"}], ids=str
)
def test_moorages_own_pods_are_spared_whatever_an_overlay_calls_it(beta, tmp_path, renaming):
    file = overlay(tmp_path, "namespace-opt-in-v1beta1") / "kustomization.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | renaming))
    apply(beta, tmp_path)

    assert_spared(beta, renaming.get("namespace", "moorage-system"))


def test_the_documented_overlay_of_a_pool_names_that_pools_scheduler(beta, tmp_path):
    write_examples("operating/node-pools.md", tmp_path)
    write_examples("operating/opting-in.md", tmp_path)
    apply(beta, as_beta(tmp_path / "batch-opt-in"))

    assert_spared(beta, "moorage-batch", "moorage-batch")


def test_the_chart_names_its_first_profile_and_spares_its_own_namespace(beta):
    values = "--set=optIn.enabled=true,config.profiles[0].schedulerName=batch"
    helm(beta, "install", "batch", CHART, "-n", "pool", "--create-namespace", values)

    assert_spared(beta, "pool", "batch")


def render_database_chart(plane, root, *manifests):
    """Into the documented kustomization."""
    write_examples("operating/opting-in.md", root)
    (root / "theirs/templates").mkdir(parents=True)
    (root / "theirs/Chart.yaml").write_text("{apiVersion: v2, name: database, version: 1.0.0}")
    (root / "theirs/templates/all.yaml").write_text(yaml.safe_dump_all(manifests))
    (root / "db/rendered.yaml").write_text(helm(plane, "template", "db", root / "theirs", "--skip-tests"))
    return root / "db"


def test_the_documented_patch_spreads_a_rendered_charts_quorum_with_no_policy(plane, tmp_path):
    db = workload("StatefulSet", unnamed("db", "default", cpu=1), 3)
    apply(plane, CHART.parent)
    apply(plane, render_database_chart(plane, tmp_path, db))

    assert zones_of_three_members(plane, tmp_path, "default") == ["a", "b", "c"]


def test_the_patch_changes_only_the_templates_that_name_no_other_scheduler(plane, tmp_path):
    def made(kind, name, scheduler, api="apps/v1"):
        spec = {"template": {"spec": {"containers": [{"name": "c", "image": "c"}], **scheduler}}}
        spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
        return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}

    def chart(unset):
        kinds = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "ReplicaSet": "apps/v1"}
        for kind, api in {**kinds, "Job": "batch/v1", "CronJob": "batch/v1"}.items():
            yield made(kind, "missing", unset({}), api)
            for name, value in {"empty": "", "nothing": None, "default": DEFAULT}.items():
                yield made(kind, name, unset({"schedulerName": value}), api)
            yield made(kind, "other", {"schedulerName": "volcano"}, api)
        yield made("DaemonSet", "agent", {})
        yield made("Job", "custom", {}, "batch.volcano.sh/v1alpha1")
        yield {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db", "annotations": {"a": "b"}}}

    folder = render_database_chart(plane, tmp_path, *chart(lambda written: written))

    def in_order(manifests):
        return sorted(manifests, key=lambda each: (each["kind"], each["metadata"]["name"]))

    patched = objects(plane.kubectl("kustomize", folder))
    assert in_order(patched) == in_order(chart(lambda _: {"schedulerName": "moorage"}))
