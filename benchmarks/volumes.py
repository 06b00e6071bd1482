"""Pods that each bring a claim which waits for its first consumer, and a stand-in for what serves the claims."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec

from moorage.testing.client import Client
from moorage.testing.manifests import Manifest, pod

DRIVER = "disks.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_TERMS = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disks"}

STORAGE_CLASS: Manifest = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "disks"},
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}


def claim(name: str) -> Manifest:
    spec = {**_TERMS, "resources": {"requests": {"storage": "10Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def consumer(name: str) -> Manifest:
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    return pod(name, cpu="100m", memory="256Mi", volumes=[volume])


def serve_claims(client: Client, count: int) -> None:
    """Plays both the provisioner and the volume controller, until that many claims are bound.

    The real controller compares every waiting claim with every volume each 15 s, and would be all that we measured.
    """
    with ThreadPoolExecutor(8) as threads, closing(_claims(client)) as claims:
        served = {}
        for asking in claims:
            if SELECTED_NODE in asking.get("annotations", ()) and asking["name"] not in served:
                served[asking["name"]] = threads.submit(_provision, client, asking)
                if len(served) == count:
                    break
        for each in served.values():
            each.result()


def _claims(client: Client) -> Generator[Manifest, None, None]:
    """Their metadata, as they change. The server ends a watch that lags, and the next begins with all of them."""
    while True:
        with client.stream("/api/v1/persistentvolumeclaims?watch=true") as watch:
            yield from (msgspec.json.decode(line)["object"]["metadata"] for line in watch)


def _provision(client: Client, asking: Manifest) -> None:
    name = asking["name"]
    here = {
        "key": "kubernetes.io/hostname",
        "operator": "In",
        "values": [asking["annotations"][SELECTED_NODE]],
    }
    spec = {
        **_TERMS,
        "capacity": {"storage": "10Gi"},
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "claimRef": {field: asking[field] for field in ("namespace", "name", "uid")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    client.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    bound = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": name},
    }
    client.patch("PersistentVolumeClaim", name, bound)
