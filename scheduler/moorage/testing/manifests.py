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
