"""Local disks, and pods that each bring a claim which waits for its first consumer."""

from moorage.testing.manifests import Manifest, pod

_TERMS = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}

STORAGE_CLASS: Manifest = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "local"},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}


def disk(node_name: str) -> Manifest:
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}
    spec = {
        **_TERMS,
        "capacity": {"storage": "100Gi"},
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": node_name}, "spec": spec}


def claim(name: str) -> Manifest:
    spec = {**_TERMS, "resources": {"requests": {"storage": "10Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def consumer(name: str) -> Manifest:
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    return pod(name, cpu="100m", memory="256Mi", volumes=[volume])
