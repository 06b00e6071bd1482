"""How a pod asks to be stable, and what its metadata and status say about its coming back."""

import re

from moorage import Metadata, Pod
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import STABLE, Malformed, is_off, read_stable

_NEVER_REUSE_NAMES = ("ReplicaSet", "ReplicationController", "Job", "DaemonSet")
_RANDOM_ENDING = re.compile(r"[bcdfghjklmnpqrstvwxz2456789]{5}$")


def mode_of(metadata: Metadata) -> str | None:
    """The annotation's value, not yet checked. None if the pod is not stable."""
    mode = metadata.annotations.get(
        STABLE, "preferred" if tidb.component_of(metadata.labels) == "tidb" else None
    )
    return None if mode is None or is_off(mode) else mode


def is_required(metadata: Metadata) -> bool:
    try:
        return STABLE in metadata.annotations and read_stable(metadata.annotations[STABLE]) == "required"
    except Malformed:
        return False


def has_generated_name(pod: Pod) -> bool:
    """Then no later pod has the same one. A StatefulSet sets `generateName` too, but names its pods itself."""
    kind = pod.controller.kind if pod.controller else None
    if not pod.metadata.generate_name or kind == "StatefulSet":
        return False
    return kind in _NEVER_REUSE_NAMES or _RANDOM_ENDING.search(pod.name) is not None


def was_accepted(pod: Pod) -> bool:
    """Whether its kubelet has admitted it, so that it may have left something on the node."""
    status = pod.status
    return status.phase in ("Running", "Succeeded") or bool(
        status.container_statuses or status.init_container_statuses
    )


def was_ended_by_kubelet(pod: Pod) -> bool:
    """A container's own failure gives the pod no reason."""
    return pod.status.phase == "Failed" and bool(pod.status.reason)
