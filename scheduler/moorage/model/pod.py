"""Pods."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from moorage.model.meta import Kind, Object, cached
from moorage.model.node import Taint
from moorage.model.pod_spec import PodSpec, PodStatus
from moorage.model.requests import NOMINAL, effective_requests, nominal_requests

T = TypeVar("T")

DECISION_ANNOTATION = "moorage.dev/decision"


class Pod(Object):
    kind: ClassVar[Kind] = Kind("v1", "Pod", "pods")
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def node_name(self) -> str:
        """The node that the pod is bound or assumed to, or ""."""
        return self.spec.node_name

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def unready(self) -> bool:
        """Whether it is reported not to be Ready. One that no kubelet has reported on is not."""
        condition = self.status.condition("Ready")
        return condition is not None and condition.status != "True"

    @cached
    def requests(self) -> dict[str, int]:
        """What the pod takes from its node, zeros left out: CPU in millicores, the rest in whole units."""
        return effective_requests(self.spec, self.status, {})

    @cached
    def nominal_requests(self) -> dict[str, int]:
        """`requests`, with 100m of CPU and 200Mi of memory for each container that names none."""
        containers = self.spec.containers + self.spec.init_containers
        all_named = all(NOMINAL.keys() <= each.resources.requests.keys() for each in containers)
        if all_named and not self.status.condition("PodResizePending"):  # The status may replace the spec.
            return self.requests
        return nominal_requests(self.spec, self.status)

    def derived(self, read: Callable[["Pod"], T]) -> T:
        """`read(pod)`, worked out once for this version of the pod. It must not depend on the pod's node."""
        known: dict[Any, T] = vars(self).setdefault("_derived", {})
        if read not in known:
            known[read] = read(self)
        return known[read]

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.spec.tolerations)


_SPEC_SIZES = attrgetter("containers", "init_containers", "resources", "overhead")
_STATUS_SIZES = attrgetter(
    "container_statuses",
    "init_container_statuses",
    "resources",
    "allocated_resources",
    "node_allocatable_resource_claim_statuses",
)


def share_requests(pod: Pod, other: Pod) -> None:
    """Spare `pod` summing and keeping its own requests, if they must equal the other's."""
    if (
        _SPEC_SIZES(pod.spec) == _SPEC_SIZES(other.spec)
        and _STATUS_SIZES(pod.status) == _STATUS_SIZES(other.status)
        and pod.status.condition("PodResizePending") == other.status.condition("PodResizePending")
    ):
        vars(pod).update(requests=other.requests, nominal_requests=other.nominal_requests)


def annotated(placed: Pod, added: dict[str, str]) -> Pod:
    """The assumed pod with more annotations for its Binding to carry."""
    pod = replace(placed, metadata=replace(placed.metadata, annotations=placed.annotations | added))
    vars(pod).update(vars(placed), _added=added)
    return pod


def added_annotations(pod: Pod) -> dict[str, str]:
    added: dict[str, str] = vars(pod).get("_added", {})
    return added


def placed_on(pod: Pod, node_name: str, decision: str = "") -> Pod:
    """The pod as it will be once it is bound."""
    metadata = pod.metadata
    if decision:
        metadata = replace(metadata, annotations={**metadata.annotations, DECISION_ANNOTATION: decision})
    placed = replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=node_name))
    vars(placed).update(vars(pod))  # What was worked out from the pod does not depend on its node.
    return placed
