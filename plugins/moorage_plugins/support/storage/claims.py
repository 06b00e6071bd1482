"""A pod's claims, and what makes one unusable on any node."""

from collections.abc import Callable
from typing import TypeVar

from moorage import Claim, Cluster, Object, Pod
from moorage_plugins.support.storage.objects import PersistentVolume

T = TypeVar("T")

READING = "reading its volumes"
_FEW_VOLUMES = 8
# A pod that names its own node may have 70,000 volumes. An index cannot be interrupted, so it files no more than this.
MAX_INDEXED_VOLUMES = 4096


def from_volumes(pod: Pod, read: Callable[[Pod], T]) -> T:
    """`read(pod)`. It is kept only for a pod with many volumes: nearly every pod has one, and memory counts."""
    return pod.derived(read) if len(pod.spec.volumes) > _FEW_VOLUMES else read(pod)


def claim_keys(pod: Pod) -> dict[str, bool]:
    """Each claim's key, with whether it is that of a generic ephemeral volume."""
    return from_volumes(pod, _claim_keys) if pod.spec.volumes else {}


def _claim_keys(pod: Pod) -> dict[str, bool]:
    keys = {}
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            keys[f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"] = False
        elif volume.ephemeral is not None:
            keys[f"{pod.key}-{volume.name}"] = True
    return keys


def claims_of(cluster: Cluster, pod: Pod) -> list[Claim]:
    """Those that exist."""
    if not pod.spec.volumes:
        return []
    keys, claims = claim_keys(pod), cluster.all(Claim)
    cluster.spend(len(keys), READING)
    return [claims[key] for key in keys if key in claims]


def volumes_of(cluster: Cluster, pod: Pod) -> list[PersistentVolume]:
    """The known volumes that its claims name."""
    named = (cluster.get(PersistentVolume, claim.spec.volume_name) for claim in claims_of(cluster, pod))
    return [volume for volume in named if volume]


def not_found(key: str) -> str:
    return f'persistentvolumeclaim "{key.partition("/")[2]}" not found'


def first_problem(cluster: Cluster, pod: Pod) -> str | None:
    cluster.spend(2 * len(claim_keys(pod)), READING)
    for key, ephemeral in claim_keys(pod).items():
        claim, name = cluster.get(Claim, key), key.partition("/")[2]
        if claim is None and ephemeral:
            return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        if claim is None:
            return not_found(key)
        if claim.status.phase == "Lost":
            volume = claim.spec.volume_name
            return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{volume}"'
        if claim.terminating:
            return f'persistentvolumeclaim "{name}" is being deleted'
        if ephemeral and not (claim.controller and claim.controller.uid == pod.uid):
            return f"PVC {key} was not created for pod {pod.key} (pod is not owner)"
    return None


def is_its_claim(pod: Pod, old: Claim | None, new: Claim | None) -> bool:
    """A hint: one of the pod's claims came or changed."""
    return new is not None and new.key in claim_keys(pod)


def key_of_changed(old: Object | None, new: Object | None) -> list[str]:
    """For `On(touches=...)`."""
    return [each.key for each in (new or old,) if each]


def names_volume(cluster: Cluster, pod: Pod, name: str) -> bool:
    return any(claim.spec.volume_name == name for claim in claims_of(cluster, pod))
