"""Objects and webhooks that stand in the way of lists, watches and writes. Only the daemon meets these."""

from collections.abc import Callable

from msgspec import Raw

from benchmarks import gpus
from benchmarks.awkward.case import TENANT, Case, Setting
from benchmarks.awkward.costly import name_of, nodes_of, of_tenant, pod
from moorage.testing.manifests import Manifest
from moorage.testing.processes import free_port

DEPTH = 1_500
MAX_ANNOTATION_BYTES = 256 * 1024


def _opaque(setting: Setting, parameters: bytes) -> Case:
    claim = of_tenant(gpus.claim("odd"))
    claim["spec"]["devices"]["config"] = [
        {"opaque": {"driver": "gpu.example.com", "parameters": Raw(parameters)}}
    ]
    return Case([*nodes_of(setting), gpus.DEVICE_CLASS], [[claim, of_tenant(gpus.consumer("odd"))]])


def surrogate_claim(setting: Setting) -> Case:
    return _opaque(setting, rb'{"a":"\ud800"}')


def deep_claim(setting: Setting) -> Case:
    return _opaque(setting, b'{"a":' * DEPTH + b"{}" + b"}" * DEPTH)


def deep_pod(setting: Setting) -> Case:
    fields = Raw(b'{"f:a":' * DEPTH + b"{}" + b"}" * DEPTH)
    made = pod("deep")
    made["metadata"]["managedFields"] = [
        {
            "manager": "deep",
            "operation": "Apply",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }
    ]
    return Case(nodes_of(setting), [[made]])


def odd_quantities(setting: Setting) -> Case:
    nodes, amounts = nodes_of(setting), ("3e00000000000", "3e-4294967296")
    return Case(
        nodes, [[pod(f"odd-{i}", cpu=each, nodeName=name_of(nodes[i])) for i, each in enumerate(amounts)]]
    )


def full_annotations(setting: Setting) -> Case:
    annotations = {"a": "x" * (MAX_ANNOTATION_BYTES - 10)}
    return Case(
        nodes_of(setting),
        [[pod("fits", annotations=annotations), pod("waits", cpu=64, annotations=annotations)]],
    )


def _at(port: int) -> Manifest:
    return {"url": f"https://127.0.0.1:{port}/"}


def dead_conversion_webhook(setting: Setting) -> Case:
    """The PodGroup is stored in another version than the scheduler asks for."""
    group, schema = "scheduling.x-k8s.io", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": _at(free_port())}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"podgroups.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a benchmark"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [
                {"name": name, "served": True, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}}
                for name in ("v1alpha1", "v1")
            ],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        },
    }
    stored = {
        "apiVersion": f"{group}/v1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": 1},
    }
    return Case(
        nodes_of(setting),
        [[definition, of_tenant(stored), pod("member", labels={f"{group}/pod-group": "g"})]],
    )


def _admission_webhook(resource: str, port: int) -> Manifest:
    webhook = {
        "name": "awkward.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": _at(port),
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": TENANT}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": [resource]}],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "awkward"},
        "webhooks": [webhook],
    }


def _behind_binding_webhook(setting: Setting, port: int) -> Case:
    pods = [pod(f"held-{i}", cpu="100m") for i in range(setting.scaled(1_000))]
    return Case([*nodes_of(setting), _admission_webhook("pods/binding", port)], [pods])


def hanging_binding_webhook(setting: Setting) -> Case:
    return _behind_binding_webhook(setting, setting.silent_port)


def dead_binding_webhook(setting: Setting) -> Case:
    return _behind_binding_webhook(setting, free_port())


def dead_status_webhook(setting: Setting) -> Case:
    return Case(
        [*nodes_of(setting), _admission_webhook("pods/status", free_port())], [[pod("waits", cpu=64)]]
    )


_OBJECTS = (surrogate_claim, deep_claim, deep_pod, odd_quantities, full_annotations)
_WEBHOOKS = (dead_conversion_webhook, hanging_binding_webhook, dead_binding_webhook, dead_status_webhook)
OBSTACLES: dict[str, Callable[[Setting], Case]] = {each.__name__: each for each in _OBJECTS + _WEBHOOKS}
