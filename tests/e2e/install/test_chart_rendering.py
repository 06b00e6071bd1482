"""What the chart renders: the same as the manifests, what its values ask for, and nothing from bad values."""

import json
import re
import tomllib

import pytest
import yaml

from tests.e2e.install.support import (
    CHART,
    DOCS,
    helm,
    objects,
    overlay,
    readme_plugin,
    run_helm,
    write_examples,
)

POLICY = "--api-versions=admissionregistration.k8s.io/{}/MutatingAdmissionPolicy"
V1, V1BETA1 = POLICY.format("v1"), POLICY.format("v1beta1")


@pytest.fixture
def plane(shared_plane):
    """These tests store nothing, so there is nothing to reset."""
    return shared_plane


def render(plane, *flags, release="moorage", namespace="moorage-system"):
    return helm(plane, "template", release, CHART, "-n", namespace, *flags)


def render_values(plane, tmp_path, values, *flags, **names):
    (file := tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    return objects(render(plane, "-f", file, *flags, **names))


def only(kind, rendered):
    [found] = [each for each in rendered if each["kind"] == kind]
    return found


def in_effect(text):
    """The objects by kind and name, less the differences between the two tools that are meant."""
    text = re.sub(r"(moorage-(config|plugins|certificate))-[a-z0-9]{10}\b", r"\1", text)
    found = {(each["kind"], each["metadata"]["name"]): each for each in objects(text)}
    found.pop(("Namespace", "moorage-system"), None)  # Helm must not own it, or would delete the records.
    found["Job", "moorage-certificate"]["spec"].pop("ttlSecondsAfterFinished", None)
    config = found["ConfigMap", "moorage-config"]["data"]
    config["config.yaml"] = yaml.safe_load(config["config.yaml"])
    for (kind, _), each in found.items():
        if kind == "FlowSchema":
            each["metadata"].pop("namespace", None)
        if kind in ("Deployment", "Job"):
            each["spec"]["template"]["spec"]["containers"][0].setdefault("imagePullPolicy", "IfNotPresent")
    return found


@pytest.mark.parametrize(
    ("components", "flags"),
    [
        ([], []),
        (
            ["monitoring", "namespace-opt-in"],
            ["--set=monitoring.enabled=true,optIn.enabled=true", V1, V1BETA1],
        ),
        (["namespace-opt-in-v1beta1"], ["--set=optIn.enabled=true", V1BETA1]),
        (["batch"], ["--set=batch.enabled=true"]),
    ],
)
def test_the_chart_equals_the_manifests(plane, tmp_path, components, flags):
    assert in_effect(render(plane, *flags)) == in_effect(
        plane.kubectl("kustomize", overlay(tmp_path, *components))
    )


def test_the_documented_values_equal_the_documented_overlay(plane, tmp_path):
    write_examples("operating/installing.md", tmp_path)
    (plugin := tmp_path / "site/cool_racks.py").write_text(readme_plugin())
    key = re.search(r"--set-file '(.*)=cool_racks.py'", (DOCS / "operating/installing.md").read_text())[1]

    rendered = render(plane, "-f", tmp_path / "values.yaml", "--set-file", f"{key}={plugin}")

    assert in_effect(rendered) == in_effect(plane.kubectl("kustomize", tmp_path / "site"))


def test_the_chart_passes_lint_and_has_the_version_of_the_package(plane):
    helm(plane, "lint", "--strict", CHART)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((DOCS.parent / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version


def test_another_namespace_is_followed_everywhere_even_if_it_looks_like_a_number(plane):
    text = render(plane, "--set=monitoring.enabled=true,optIn.enabled=true", V1, namespace="123")

    assert "moorage-system" not in text
    assert not re.search(r"[ \[]123\b", json.dumps(objects(text)))


def test_placement_and_pull_secrets_reach_the_job_too(plane, tmp_path):
    term = {"matchExpressions": [{"key": "system", "operator": "Exists"}]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    values = {
        "image": {"pullSecrets": ["registry"]},
        "nodeSelector": {"pool": "1"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": affinity},
        "priorityClassName": "system-cluster-critical",
        "resources": {"limits": {"memory": "4Gi"}},
        "replicas": 3,
        "extraArgs": ["--log-level=debug"],
    }
    rendered = render_values(plane, tmp_path, values)

    deployment, job = (only(kind, rendered)["spec"] for kind in ("Deployment", "Job"))
    daemon = deployment["template"]["spec"]
    for spec in (daemon, job["template"]["spec"]):
        assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "1"}
        assert (spec["tolerations"], spec["affinity"]["nodeAffinity"]) == (values["tolerations"], affinity)
        assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert (deployment["replicas"], daemon["priorityClassName"]) == (3, "system-cluster-critical")
    assert "PriorityClass" not in {each["kind"] for each in rendered}
    [container] = daemon["containers"]
    assert container["resources"]["limits"] == {"memory": "4Gi"}
    assert container["args"][-1] == "--log-level=debug"


def test_a_change_of_a_file_rolls_the_pods_and_a_new_image_gets_a_new_job(plane):
    changes = [r"plugins.a\.py=two", "config.podMaxBackoffSeconds=5", "image.tag=next"]
    first, *changed = (
        objects(render(plane, r"--set=plugins.a\.py=one", f"--set={each}"))
        for each in ["replicas=2", *changes]
    )

    for each in changed:
        assert only("Deployment", each)["spec"]["template"] != only("Deployment", first)["spec"]["template"]
    assert only("Job", changed[-1])["metadata"]["name"] != only("Job", first)["metadata"]["name"]


def test_a_plugin_is_stored_as_it_was_written(plane, tmp_path):
    text = '  """{{ .Release.Name }} é 🚢\n---\n\t<&>"""  \n\n\n'

    rendered = render_values(plane, tmp_path, {"plugins": {"odd.py": text}})

    assert {"odd.py": text} in [each.get("data") for each in rendered]


def test_batch_adds_to_the_plugins_of_its_profile_alone(plane, tmp_path):
    own = {"multiPoint": {"enabled": [{"name": "Mine"}, {"name": "DevicePacking"}]}}
    profiles = [{"schedulerName": "other"}, {"schedulerName": "moorage", "plugins": own}]

    rendered = render_values(plane, tmp_path, {"batch": {"enabled": True}, "config": {"profiles": profiles}})

    other, ours = yaml.safe_load(only("ConfigMap", rendered)["data"]["config.yaml"])["profiles"]
    names = [each["name"] for each in ours["plugins"]["multiPoint"]["enabled"]]
    assert (other, names) == (profiles[0], ["Mine", "DevicePacking", "TeamQuotas", "Reservations"])


def test_the_secret_and_the_bundle_can_be_left_to_cert_manager(plane, tmp_path):
    inject = {"cert-manager.io/inject-ca-from": "moorage-system/moorage-webhook"}

    rendered = render_values(plane, tmp_path, {"webhook": {"certificateJob": False, "annotations": inject}})

    assert only("ValidatingWebhookConfiguration", rendered)["metadata"]["annotations"] == inject
    assert not {"Secret", "Job", "ValidatingAdmissionPolicy"} & {each["kind"] for each in rendered}


def test_monitoring_takes_labels_and_has_no_alert_for_a_webhook_that_is_off(plane, tmp_path):
    values = {"monitoring": {"enabled": True, "labels": {"release": "k"}}, "webhook": {"enabled": False}}

    rendered = render_values(plane, tmp_path, values)

    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert only(kind, rendered)["metadata"]["labels"] == {"release": "k"}
    every, kept = (
        {rule["alert"] for rule in each["spec"]["groups"][0]["rules"]}
        for each in (
            yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text()),
            only("PrometheusRule", rendered),
        )
    )
    assert every - kept == {"MoorageBindingsNotVetted"}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--set=replica=3"], "replica"),
        (["--set=image.tag=1"], "/image/tag"),
        (["--set=batch.enabled=true,config.profiles[0].schedulerName=other"], "a profile named moorage"),
        (["--set=webhook.enabled=no"], "/webhook/enabled"),
        (["--set=plugins.cool_racks.py=text"], "cool_racks"),
        (["--set=config.leaderElection.resourceNamespace=other"], "config.leaderElection.resourceNamespace"),
        (["--set=config.leaderElection.leaderElect=false"], "config.leaderElection.leaderElect"),
        (["--set=optIn.enabled=true"], "optIn.enabled needs a server that has MutatingAdmissionPolicy"),
        (["--set=optIn.enabled=true,optIn.schedulerName=typo", V1], 'optIn.schedulerName is "typo"'),
    ],
)
def test_a_bad_value_is_named(plane, flags, named):
    done = run_helm(plane, "template", "moorage", CHART, *flags)

    assert done.returncode == 1
    assert named in done.stderr
