"""kube-scheduler's plugins whose rules Moorage does not enforce.

They keep their names and arguments, so that a configuration written for kube-scheduler loads. A pod with one
of their constraints waits and says so, unless its profile disables the plugin.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta

from moorage import Change, Index, Nodes, On, Plugin, Pod, Status
from moorage_plugins.support.resource_scoring import ShapePoint


class Unenforced(Plugin):
    def constraint(self, pod: Pod) -> str | None:
        """The constraint of this plugin that applies to the pod, if any."""
        raise NotImplementedError

    def pre_filter(self, pod: Pod) -> Status | None:
        if constraint := self.constraint(pod):
            return Status.unresolvable(f"Moorage does not enforce {constraint} (plugin {self.name})")
        return None

    def events(self) -> Iterable[On[Any]]:
        return ()


class PodTopologySpread(Unenforced):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[dict[str, Any], ...] = ()

    def constraint(self, pod: Pod) -> str | None:
        kinds = [each.when_unsatisfiable for each in pod.spec.topology_spread_constraints]
        kinds = kinds or [each.get("whenUnsatisfiable", "") for each in self.default_constraints]
        return "topologySpreadConstraints with DoNotSchedule" if "DoNotSchedule" in kinds else None


class Repellers(Index):
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}

    def add(self, pod: Pod) -> None:
        if pod.spec.affinity.pod_anti_affinity.required:
            self.pods[pod.key] = pod

    def remove(self, pod: Pod) -> None:
        self.pods.pop(pod.key, None)


class InterPodAffinity(Unenforced):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def constraint(self, pod: Pod) -> str | None:
        if pod.spec.affinity.pod_affinity.required or pod.spec.affinity.pod_anti_affinity.required:
            return "required podAffinity or podAntiAffinity"
        for other in self.cluster.index(Repellers).pods.values():
            for term in other.spec.affinity.pod_anti_affinity.required:
                in_scope = term.namespace_selector or pod.namespace in (term.namespaces or [other.namespace])
                if in_scope and term.label_selector and term.label_selector.selector.matches(pod.labels):
                    return f"the required podAntiAffinity of pod {other.key}"
        return None

    def events(self) -> Iterable[On[Any]]:
        yield On(Pod, Change.DELETE, lambda pod, old, new: not self.constraint(pod))


class Claims(Unenforced):
    def constraint(self, pod: Pod) -> str | None:
        claims = any(volume.persistent_volume_claim or volume.ephemeral for volume in pod.spec.volumes)
        return "the placement of persistent volume claims" if claims else None


class VolumeBinding(Claims):
    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[ShapePoint, ...] = ()


class VolumeRestrictions(Claims):
    pass


class VolumeZone(Claims):
    pass


class NodeVolumeLimits(Claims):
    pass


class DynamicResources(Unenforced):
    filter_timeout: str = "10s"

    def constraint(self, pod: Pod) -> str | None:
        return "resourceClaims" if pod.spec.resource_claims else None


class Gang(Unenforced):
    reads = ("moorage.dev/gang", "moorage.dev/gang-size", "moorage.dev/gang-topology-key")

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        marks = ("moorage.dev/gang", "scheduling.x-k8s.io/pod-group", "scheduling.k8s.io/group-name")
        return next(
            (f"gangs ({mark})" for mark in marks if mark in pod.annotations or mark in pod.labels), None
        )

    def constraint(self, pod: Pod) -> str | None:
        return self.requirement(pod)


class DefaultPreemption(Plugin):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100

    def post_filter(self, pod: Pod, candidates: Nodes) -> Status:
        return Status.unschedulable("preemption: Moorage does not evict pods." if pod.priority > 0 else "")
