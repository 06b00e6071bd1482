"""The account that the daemon runs under in end-to-end tests: it has the rights that the manifests grant."""

import json
import re
from pathlib import Path

import yaml

from moorage.testing.control_plane import wait_for

MANIFESTS = Path(__file__).parents[2] / "manifests"
NAME = "as-installed"
USER = f"system:serviceaccount:default:{NAME}"
RBAC = "rbac.authorization.k8s.io"
DENIAL = re.compile(
    rf'(?:"(?P<name>[^"]+)" )?is forbidden: User "{USER}" cannot (?P<verb>\w+) '
    r'resource "(?P<resource>[^"/]+)/?(?P<subresource>[^"]*)" in API group "(?P<group>[^"]*)"'
    r'(?: in the namespace "(?P<namespace>[^"]+)")?'
)


def create(plane):
    """Gives its token. The Role moves to kube-system, which a daemon uses unless it is configured otherwise."""
    roles = {each["kind"]: each for each in yaml.safe_load_all((MANIFESTS / "rbac.yaml").read_text())}
    plane.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME}})
    allow(plane, NAME, roles["ClusterRole"]["rules"])
    allow(plane, NAME, roles["Role"]["rules"], "kube-system")
    return plane.kubectl("create", "token", NAME, "--duration=24h").strip()


def allow(plane, name, rules, namespace=None):
    kind = "Role" if namespace else "ClusterRole"
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, "namespace": namespace}}
    plane.client.create({**head, "kind": kind, "rules": rules})
    role, subjects = {"apiGroup": RBAC, "kind": kind, "name": name}, [{"kind": "User", "name": USER}]
    plane.client.create({**head, "kind": f"{kind}Binding", "roleRef": role, "subjects": subjects})
    rule = rules[0]
    resource, _, subresource = rule["resources"][0].partition("/")
    request = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
    request |= {"verb": rule["verbs"][0], "name": rule.get("resourceNames", [""])[0], "namespace": namespace}
    wait_for(lambda: may(plane, USER, **request), "the rights to take effect")


def may(plane, user, **request):
    review = {"spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": request}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return plane.client.request("POST", path, review)["status"]["allowed"]


def forbidden_calls(plane):
    """An API server that has just started refuses everything for a moment, so each refusal is asked again."""
    lines = [line for process in plane.processes for line in process.log().split("\n")[:-1]]
    errors = [json.loads(line)["error"] for line in lines if '"missing permission"' in line]
    denials = [denial for error in errors if (denial := DENIAL.search(error))]
    if denials and not plane.api_server.running:
        plane.start_api_server()
    return [denial[0] for denial in denials if not may(plane, USER, **denial.groupdict())]
