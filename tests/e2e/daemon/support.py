"""What the daemon's tests ask of a cluster, a log and a metrics page."""

import json

import yaml
from prometheus_client.parser import text_string_to_metric_families

from moorage.testing.control_plane import wait_for


def write_kubeconfig(path, plane, server=None, **user):
    cluster = {"server": server or plane.url, "certificate-authority": str(plane.ca_file)}
    document = {
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "user", "user": user or {"token": plane.moorage_token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "user"}}],
        "current-context": "local",
    }
    path.write_text(yaml.safe_dump(document))
    return path


def write_config(path, **fields):
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    path.write_text(yaml.safe_dump({**head, **fields}))
    return path


def node_of(plane, name):
    return plane.client.get("Pod", name)["spec"].get("nodeName")


def wait_bound(plane, name):
    return wait_for(lambda: node_of(plane, name), f"{name} to be bound")


def bound_count(plane):
    return sum("nodeName" in pod["spec"] for pod in plane.client.list("Pod"))


def wait_refused(plane, name, saying=""):
    def refusal():
        for condition in plane.client.get("Pod", name)["status"].get("conditions", ()):
            is_refusal = (condition["type"], condition["status"]) == ("PodScheduled", "False")
            if is_refusal and saying in condition["message"]:
                return condition
        return None

    return wait_for(refusal, f"{name} to be refused with {saying!r}")


def events(plane, reason):
    return plane.client.list("Event", fieldSelector=f"reason={reason}")


def logged(process, event):
    """Every line must be JSON."""
    lines = map(json.loads, process.log().split("\n")[:-1])
    return [line for line in lines if line["event"] == event]


def wait_logged(process, event):
    return wait_for(lambda: logged(process, event), f"{event!r} in the log")[0]


def metric(process, name, /, **labels):
    families = text_string_to_metric_families(process.get("/metrics"))
    samples = [s for family in families for s in family.samples if s.name == name]
    assert samples, f"no metric {name}"
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


def service_account_token(plane, name, rules):
    """The token of a new account that may do only this."""
    plane.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    grant(plane, name, rules)
    path = f"/api/v1/namespaces/default/serviceaccounts/{name}/token"
    return plane.client.request("POST", path, {"spec": {}})["status"]["token"]


def grant(plane, account, rules, namespace=None):
    rbac, role = "rbac.authorization.k8s.io", "Role" if namespace else "ClusterRole"
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": account, "namespace": namespace}}
    plane.client.create({**head, "kind": role, "rules": rules})
    plane.client.create(
        {
            **head,
            "kind": f"{role}Binding",
            "roleRef": {"apiGroup": rbac, "kind": role, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
        }
    )


def with_deep_fields(manifest, depth):
    """As JSON text, with `managedFields` nested too deeply for Python's encoders."""
    entry = {
        "manager": "m",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": "@",
    }
    text = json.dumps({**manifest, "metadata": {**manifest["metadata"], "managedFields": [entry]}})
    return text.replace('"@"', '{"f:a":' * depth + "{}" + "}" * depth)


def send_text(plane, kind, text, method="POST"):
    """A request to the kind's collection in `default`, whose reply is not decoded."""
    url = plane.url + plane.client.resource(kind).path("default")
    headers = {**plane._http.headers, "Content-Type": "application/json"}
    reply = plane._http.request(method, url, body=text, headers=headers)
    assert reply.status < 300, reply.data[:300]
