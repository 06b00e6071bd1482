"""The controllers' objects, which say how many pods there should be and what those will look like."""

import re
from datetime import datetime
from typing import ClassVar

from msgspec.structs import replace

from moorage.model.meta import Fields, Kind, Metadata, Object, OwnerReference, cached
from moorage.model.pod import Pod
from moorage.model.pod_spec import Condition, Container, PodSpec
from moorage.model.selectors import LabelSelector, Selector
from moorage.model.volumes import ClaimSource, Volume

_NUMBERED = re.compile(r"(.*)-(0|[1-9][0-9]{0,9})")


def split_ordinal(name: str) -> tuple[str, int | None]:
    """`db-2` is member 2 of `db`."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


class Template(Fields):
    metadata: Metadata = Metadata()


class WholeTemplate(Template):
    spec: PodSpec = PodSpec()


class WorkloadSpec(Fields):
    replicas: int = 1
    template: Template = Template()


class Workload(Object):
    spec: WorkloadSpec = WorkloadSpec()

    @property
    def desired(self) -> int:
        """How many pods should run."""
        return self.spec.replicas

    @cached
    def selector(self) -> Selector:
        """Of a ReplicaSet, ReplicationController or StatefulSet. For the other kinds it is empty."""
        spec = self.spec
        return spec.selector.selector if isinstance(spec, SelectingSpec) and spec.selector else Selector()

    @property
    def pins_its_pods(self) -> bool:
        """Whether its template names a node, so that no scheduler has a say."""
        template = self.spec.template
        return isinstance(template, WholeTemplate) and bool(template.spec.node_name)

    def would_remake(self, pod: Pod) -> bool:
        """Whether its template asks for nothing that the pod did not, so that a successor fits where it would."""
        template = self.spec.template
        if not isinstance(template, WholeTemplate):
            return True
        new = Pod(
            spec=replace(
                template.spec, containers=tuple(map(_requesting_its_limits, template.spec.containers))
            )
        )
        asked, had = new.spec.affinity, pod.spec.affinity
        return (
            not self.pins_its_pods
            and all(amount <= pod.requests.get(name, 0) for name, amount in new.requests.items())
            and new.spec.node_selector.items() <= pod.spec.node_selector.items()
            and asked.node_affinity.required in (None, had.node_affinity.required)
            and len(asked.pod_affinity.required) <= len(had.pod_affinity.required)
            and len(asked.pod_anti_affinity.required) <= len(had.pod_anti_affinity.required)
        )


class SelectingSpec(WorkloadSpec):
    selector: LabelSelector | None = None
    template: WholeTemplate = WholeTemplate()


class Deployment(Workload):
    kind: ClassVar[Kind] = Kind("apps/v1", "Deployment", "deployments")


class ReplicaSet(Workload):
    kind: ClassVar[Kind] = Kind("apps/v1", "ReplicaSet", "replicasets")
    spec: SelectingSpec = SelectingSpec()


class ReplicationControllerSpec(WorkloadSpec):
    selector: dict[str, str] = {}
    template: WholeTemplate = WholeTemplate()


class ReplicationController(Workload):
    kind: ClassVar[Kind] = Kind("v1", "ReplicationController", "replicationcontrollers")
    spec: ReplicationControllerSpec = ReplicationControllerSpec()

    @cached
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


class Ordinals(Fields):
    start: int = 0


class StatefulSetSpec(SelectingSpec):
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[Template, ...] = ()
    pod_management_policy: str = "OrderedReady"
    min_ready_seconds: int = 0


class StatefulSetStatus(Fields):
    update_revision: str = ""


class StatefulSet(Workload):
    kind: ClassVar[Kind] = Kind("apps/v1", "StatefulSet", "statefulsets")
    spec: StatefulSetSpec = StatefulSetSpec()
    status: StatefulSetStatus = StatefulSetStatus()

    def would_remake(self, pod: Pod) -> bool:
        revision = self.status.update_revision
        is_current = revision in ("", pod.labels.get("controller-revision-hash", revision))
        return is_current and super().would_remake(pod)

    @property
    def ordinals(self) -> range:
        """The numbers of the members that should run."""
        return range(self.spec.ordinals.start, self.spec.ordinals.start + self.spec.replicas)

    def member(self, name: str, priority: int) -> Pod:
        """The pod that it will make under that name, with the requests that the API server will fill in."""
        template = self.spec.template
        claimed = {
            each.metadata.name: ClaimSource(claim_name=f"{each.metadata.name}-{name}")
            for each in self.spec.volume_claim_templates
        }
        volumes = [Volume(name=volume, persistent_volume_claim=claim) for volume, claim in claimed.items()]
        owner = OwnerReference(api_version="apps/v1", kind="StatefulSet", name=self.name, controller=True)
        spec = replace(
            template.spec,
            priority=priority,
            volumes=(*volumes, *(each for each in template.spec.volumes if each.name not in claimed)),
            containers=tuple(map(_requesting_its_limits, template.spec.containers)),
            init_containers=tuple(map(_requesting_its_limits, template.spec.init_containers)),
        )
        metadata = replace(template.metadata, name=name, namespace=self.namespace, owner_references=(owner,))
        return Pod(metadata=metadata, spec=spec)


def _requesting_its_limits(container: Container) -> Container:
    resources = container.resources
    return replace(container, resources=replace(resources, requests=resources.limits | resources.requests))


class JobSpec(WorkloadSpec):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None


class JobStatus(Fields):
    succeeded: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class Job(Workload):
    kind: ClassVar[Kind] = Kind("batch/v1", "Job", "jobs")
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def ended_at(self) -> datetime | None:
        failed = (each for each in self.status.conditions if (each.type, each.status) == ("Failed", "True"))
        return self.status.completion_time or next((each.last_transition_time for each in failed), None)

    @property
    def desired(self) -> int:
        spec = self.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


class DaemonSetStatus(Fields):
    desired_number_scheduled: int = 0


class DaemonSet(Workload):
    kind: ClassVar[Kind] = Kind("apps/v1", "DaemonSet", "daemonsets")
    status: DaemonSetStatus = DaemonSetStatus()

    @property
    def desired(self) -> int:
        return self.status.desired_number_scheduled


WORKLOADS: dict[tuple[str, str], type[Workload]] = {
    (each.kind.api_version, each.kind.name): each
    for each in (Deployment, ReplicaSet, ReplicationController, StatefulSet, Job, DaemonSet)
}


def goes_with_its_node(pod: Pod) -> bool:
    """A daemon, or the mirror of a static pod."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")
