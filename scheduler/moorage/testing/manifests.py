"""Short ways to write nodes and pods. They are plain manifests, good for the harness and a real server."""

from collections.abc import Mapping
from typing import Any

Manifest = dict[str, Any]


def node(
    name: str,
    *,
    cpu: str | float = 4,
    memory: str | int = "16Gi",
    pods: int = 110,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    resources: Mapping[str, str | int] | None = None,
    status: Manifest | None = None,
    **spec: Any,
) -> Manifest:
    """A node. Further keywords are fields of its spec, spelt as in YAML: `taints=[...]`."""
    amounts = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    allocatable = {resource: str(amount) for resource, amount in amounts.items()}
    topology = {"kubernetes.io/hostname": name, **({"topology.kubernetes.io/zone": zone} if zone else {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**topology, **(labels or {})}},
        "spec": spec,
        "status": {"allocatable": allocatable, "capacity": dict(allocatable), **(status or {})},
    }


def container(
    name: str = "app",
    *,
    cpu: str | float | None = None,
    memory: str | int | None = None,
    resources: Mapping[str, str | int] | None = None,
    **fields: Any,
) -> Manifest:
    """A container. `resources` become limits too, as the API server demands of extended resources."""
    limits = {resource: str(amount) for resource, amount in (resources or {}).items()}
    asked = {"cpu": cpu, "memory": memory}
    requests = {resource: str(amount) for resource, amount in asked.items() if amount is not None}
    return {
        "name": name,
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": {**requests, **limits}, "limits": limits},
        **fields,
    }


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: str | float | None = None,
    memory: str | int | None = None,
    resources: Mapping[str, str | int] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Manifest:
    """A pod for Moorage. Further keywords are fields of its spec, spelt as in YAML: `nodeName="n1"`."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": "moorage",
            "containers": [container(cpu=cpu, memory=memory, resources=resources)],
            **spec,
        },
    }


def workload(kind: str, template: Manifest, replicas: int, **spec: Any) -> Manifest:
    """A Deployment, ReplicaSet or StatefulSet of pods like `template`, whose name and namespace it takes."""
    name, namespace = template["metadata"]["name"], template["metadata"]["namespace"]
    labels = {"app": name, **template["metadata"]["labels"]}
    metadata = {"labels": labels, "annotations": template["metadata"]["annotations"]}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            **({} if kind in ("DaemonSet", "Job") else {"replicas": replicas}),
            "selector": {"matchLabels": {"app": labels["app"]}},
            "template": {"metadata": metadata, "spec": template["spec"]},
            **spec,
        },
    }


def member(owner: Manifest, suffix: str | int, **spec: Any) -> Manifest:
    """A pod as that workload's controller would make it, for when no controller runs."""
    template, name = owner["spec"]["template"], owner["metadata"]["name"]
    metadata = {
        **template["metadata"],
        "name": f"{name}-{suffix}",
        "generateName": f"{name}-",
        "namespace": owner["metadata"]["namespace"],
        "ownerReferences": [controlled_by(owner)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {**template["spec"], **spec}}


UNKNOWN_UID = "unknown"  # The API server takes no reference without one.


def controlled_by(owner: Manifest) -> Manifest:
    name, uid = owner["metadata"]["name"], owner["metadata"].get("uid", UNKNOWN_UID)
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name,
        "uid": uid,
        "controller": True,
    }
