"""When two pods are replicas of one another."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from moorage.model.pod import Pod
from moorage.model.volumes import Volume

_NUMBERING = frozenset(
    [
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
    ]
)
_encode = msgspec.json.Encoder().encode


def shape_of(pod: Pod) -> bytes:
    """Equal for pods that differ only in name and number.

    A volume of which only the name is read, such as the service account's token, differs in every pod.
    """
    spec, metadata = pod.spec, pod.metadata
    if spec.volumes:
        spec = replace(spec, volumes=tuple([each for each in spec.volumes if each != Volume(name=each.name)]))
    marks = _shared(metadata.labels), _shared(metadata.annotations)
    return _encode((spec, metadata.namespace, metadata.owner_references, marks))


def names_a_claim(pod: Pod) -> bool:
    spec = pod.spec
    return bool(spec.resource_claims or spec.volumes) and (
        any(each.resource_claim_name for each in spec.resource_claims)
        or any(each.persistent_volume_claim for each in spec.volumes)
    )


def _shared(marks: Mapping[str, str]) -> Mapping[str, str]:
    if _NUMBERING.isdisjoint(marks):
        return marks
    return {name: value for name, value in marks.items() if name not in _NUMBERING}
