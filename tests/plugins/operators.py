"""Objects as operators make them, less what bears on no placement. They suit the harness and a real server."""

from moorage.testing import pod
from moorage.testing.manifests import controlled_by, member, workload
from tests.plugins.support import ZONE, rules
from tests.plugins.volumes.support import affinity, bound, claim, mounts

BY_ZONE = rules(ha="quorum", ha_topology_key=ZONE)
CLUSTER = ("postgresql.cnpg.io/v1", "Cluster")
POD_SET = ("core.strimzi.io/v1beta2", "StrimziPodSet")
ROLLOUT = ("argoproj.io/v1alpha1", "Rollout")
ADVANCED_SET = ("apps.pingcap.com/v1", "StatefulSet")


def definition(api_version, kind, replicas_path=None):
    group, version = api_version.split("/")
    scale = {"scale": {"specReplicasPath": replicas_path, "statusReplicasPath": ".status.replicas"}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": scale if replicas_path else {},
    }
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
    }


def resource(api_version, kind, name, **spec):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


def owned(manifest, owner):
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": [controlled_by(owner)]}}


def disk(name, zone):
    """A volume and its claim."""
    return bound(name, nodeAffinity=affinity(ZONE, zone))


def instance(owner, name, *claims, annotations=BY_ZONE, **spec):
    return owned(pod(name, cpu="100m", annotations=annotations, volumes=mounts(*claims), **spec), owner)


def job_of(owner, name, *claims, annotations=BY_ZONE, **spec):
    """A Job and its pod. CloudNativePG puts inherited annotations on the Job and on its template."""
    made = pod(
        name, cpu="100m", annotations=annotations, volumes=mounts(*claims), restartPolicy="Never", **spec
    )
    metadata = {"name": name, "namespace": "default", "annotations": annotations}
    template = {"metadata": {"labels": {}, "annotations": annotations}, "spec": made["spec"]}
    job = owned(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}, owner
    )
    return job, member(job, "x7k2p")


def claim_of(owner, name, **options):
    return owned(claim(name, **options), owner)


def revision_of(rollout, suffix, replicas, annotations):
    labels = {"app": "web", "rollouts-pod-template-hash": suffix}
    template = pod(f"web-{suffix}", cpu="100m", labels=labels, annotations=annotations)
    return owned(workload("ReplicaSet", template, replicas, selector={"matchLabels": labels}), rollout)
