"""Watches of the storage kinds. If one cannot be listed, only the pods that have persistent volumes wait."""

from collections.abc import Callable
from typing import TypeVar

from moorage import Object, Pod, Watch
from moorage_plugins.support.storage.claims import from_volumes

T = TypeVar("T", bound=Object)


def storage_watch(kind: type[T], changed: Callable[[T | None, T | None], None] | None = None) -> Watch[T]:
    return Watch(kind, changed, needed_by=has_storage)


def has_storage(pod: Pod) -> bool:
    """Whether it has a claim, or an inline disk that takes an attach slot. A ConfigMap or a token is neither."""
    return bool(pod.spec.volumes) and from_volumes(pod, _has_storage)


def _has_storage(pod: Pod) -> bool:
    for each in pod.spec.volumes:
        if each.persistent_volume_claim or each.ephemeral or each.aws_elastic_block_store or each.azure_disk:
            return True
        if each.cinder or each.gce_persistent_disk or each.portworx_volume:
            return True
    return False
