"""Storage manifests, good for the harness and a real server."""

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SELECTED = "volume.kubernetes.io/selected-node"
BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
DRIVER = "csi.example.com"


def manifest(kind, name, metadata=None, api="storage.k8s.io/v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", zones=(), **fields):
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": topologies, **fields}
    return manifest("StorageClass", name, provisioner=provisioner, **fields)


def affinity(key, *values, operator="In"):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def volume(name, on=None, size="10Gi", of="local", labels=None, source=None, **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "storageClassName": of,
        **(source or {"csi": {"driver": DRIVER, "volumeHandle": name}}),
        **({"nodeAffinity": affinity(HOST, on)} if on else {}),
        **spec,
    }
    metadata = {"labels": labels or {}}
    return manifest("PersistentVolume", name, metadata, "v1", spec=spec, status={"phase": "Available"})


def claim(name, size="5Gi", of="local", metadata=None, **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        "storageClassName": of,
        **spec,
    }
    return manifest(
        "PersistentVolumeClaim", name, {"namespace": "default", **(metadata or {})}, "v1", spec=spec
    )


def reference(name):
    return {"namespace": "default", "name": name}


def bound(name, modes=("ReadWriteOnce",), **options):
    """A claim and its volume, both with this name."""
    return (
        volume(name, claimRef=reference(name), accessModes=list(modes), **options),
        claim(name, metadata={"annotations": BOUND}, volumeName=name, accessModes=list(modes)),
    )


def mounts(*claims):
    return [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": name}} for i, name in enumerate(claims)]


def user(name, *claims, on=None, **options):
    where = {"nodeSelector": {HOST: on}} if on else {}
    return pod(name, volumes=mounts(*claims), **where, **options)


def csi_node(name, count=None, driver=DRIVER):
    limit = {} if count is None else {"allocatable": {"count": count}}
    return manifest("CSINode", name, spec={"drivers": [{"name": driver, "nodeID": name, **limit}]})


def csi_driver(**spec):
    return manifest("CSIDriver", DRIVER, spec=spec)


def capacity(on, size, of="fast", **fields):
    fields = {"storageClassName": of, "nodeTopology": {"matchLabels": {HOST: on}}, "capacity": size, **fields}
    return manifest("CSIStorageCapacity", on, {"namespace": "default"}, **fields)


def attachment(name, on):
    spec = {"attacher": DRIVER, "nodeName": on, "source": {"persistentVolumeName": name}}
    return manifest("VolumeAttachment", f"{name}-{on}", spec=spec)


def database(replicas, **rules):
    annotations = {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": ZONE}
    annotations |= {f"moorage.dev/{name}": value for name, value in rules.items()}
    templates = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
    return workload(
        "StatefulSet", pod("db", annotations=annotations), replicas, volumeClaimTemplates=templates
    )


def replica(owner, ordinal):
    return member(owner, ordinal, volumes=mounts(f"data-db-{ordinal}"))


def two_nodes(*objects, **options):
    """Scores alone would choose node a."""
    h = Harness(**options)
    h.add(node("a", zone="a", cpu=400), node("b", zone="b", cpu=1), storage_class(), *objects)
    return h
