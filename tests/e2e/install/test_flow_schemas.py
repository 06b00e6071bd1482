"""The API server gives Moorage's calls the priority levels that it gives kube-scheduler's."""

import pytest
import urllib3
import yaml

from moorage.testing.control_plane import wait_for
from tests.e2e.install.support import CHART, apply, copy_manifests, helm, template


def levels(plane, user, namespace, lease):
    """Of a call for the Lease, and of others. The server names the level even in a refusal."""
    names = {
        each["metadata"]["uid"]: each["metadata"]["name"]
        for each in plane.client.list("PriorityLevelConfiguration")
    }
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    calls = [
        ("GET", f"{leases}/{lease}"),
        ("PUT", f"{leases}/{lease}"),
        ("POST", leases),
        ("GET", "/api/v1/nodes"),
        ("POST", "/api/v1/namespaces/default/pods/web/binding"),
        ("GET", f"/api/v1/namespaces/{namespace}/configmaps"),
        ("GET", "/apis"),
    ]
    headers = {"Authorization": f"Bearer {plane.token}", "Impersonate-User": user}
    with urllib3.PoolManager(headers=headers, ca_certs=str(plane.ca_file)) as http:
        replies = [http.request(method, plane.url + path) for method, path in calls]
    return [names[reply.headers["X-Kubernetes-PF-PriorityLevel-UID"]] for reply in replies]


def assert_treated_as_kube_scheduler(plane, namespace):
    wanted = levels(plane, "system:kube-scheduler", "kube-system", "kube-scheduler")
    assert wanted == ["leader-election"] * 3 + ["workload-high"] * 4
    accounts = f"system:serviceaccount:{namespace}"
    ours = f"{accounts}:{template(plane, namespace)['spec']['serviceAccountName']}"
    wait_for(lambda: levels(plane, ours, namespace, "moorage") == wanted, "the FlowSchemas to take effect")
    assert set(levels(plane, f"{accounts}:other", namespace, "moorage")) == {"workload-low"}


@pytest.mark.parametrize(
    "renaming", [{}, {"namePrefix": "our-"}, {"namespace": "batch", "nameSuffix": "-batch"}], ids=str
)
def test_with_the_manifests(plane, tmp_path, renaming):
    copy_manifests(tmp_path)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["manifests"], **renaming}))
    apply(plane, tmp_path)

    assert_treated_as_kube_scheduler(plane, renaming.get("namespace", "moorage-system"))


def test_with_the_chart(plane):
    helm(plane, "install", "batch", CHART, "-n", "pool", "--create-namespace")

    assert_treated_as_kube_scheduler(plane, "pool")
