"""The ways in which a pod names its gang, and the objects that say what the gang needs."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from moorage import Cluster, Fields, Kind, Metadata, Object, Pod, whole_units
from moorage_plugins.support.annotations import GANG, GANG_SIZE, read_count

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
_VOLCANO_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_NAMING = (GANG, *_VOLCANO_NAMES)
_TASK = "volcano.sh/task-spec"
# Other schedulers' ways to name a gang: KAI's, YuniKorn's, Koordinator's, and older ones.
_UNREAD = (
    "pod-group-name",
    "yunikorn.apache.org/task-group-name",
    "gang.scheduling.koordinator.sh/name",
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.volcano.sh/group-min-member",
)
_UNENFORCED = ("kai.scheduler/topology-required-placement",)
_ONLY_FOR_QUOTAS = ("limits.", "count/", "storage")  # Volcano's controller lists these among `minResources`.
DEFAULT_TIMEOUT_SECONDS = 300
MAX_RESOURCES, MAX_TASKS = 100, 1000


class GangName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"gang {self.name}"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class NetworkTopology(Fields):
    mode: str = "hard"


class PodGroupSpec(Fields):
    """The fields of both kinds."""

    min_member: int = 1
    min_resources: dict[str, str | int | float] | None = None
    schedule_timeout_seconds: int | None = None
    min_task_member: dict[str, int] | None = None
    priority_class_name: str = ""
    queue: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[Fields, ...] | None = None


class AnyPodGroup(Object):
    spec: PodGroupSpec = PodGroupSpec()

    @cached_property
    def room(self) -> dict[str, int]:
        """Its `minResources`. Raises ValueError."""
        given = self.spec.min_resources or {}
        if len(given) > MAX_RESOURCES:
            raise ValueError(f"it names more than {MAX_RESOURCES} resources")
        named = {name.removeprefix("requests."): quantity for name, quantity in given.items()}
        return {
            name: whole_units(each, name)
            for name, each in named.items()
            if not name.startswith(_ONLY_FOR_QUOTAS)
        }

    @cached_property
    def problem(self) -> str:
        """Why its pods must wait, or ""."""
        spec = self.spec
        if spec.network_topology and spec.network_topology.mode != "soft":
            return f"Moorage does not enforce the hard networkTopology of PodGroup {self.name}: use {GANG}-topology-key"
        if spec.sub_group_policy:
            return f"Moorage does not enforce the subGroupPolicy of PodGroup {self.name}"
        if len(spec.min_task_member or ()) > MAX_TASKS:
            return f"the minTaskMember of PodGroup {self.name} names more than {MAX_TASKS} tasks"
        try:
            _ = self.room
        except ValueError as error:
            return f"the minResources of PodGroup {self.name} cannot be read: {error}"
        return ""


class PodGroup(AnyPodGroup):
    kind: ClassVar[Kind] = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")


class VolcanoStatus(Fields):
    phase: str = ""


class VolcanoPodGroup(AnyPodGroup):
    kind: ClassVar[Kind] = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
    status: VolcanoStatus = VolcanoStatus()


class _Native(Object):
    spec: dict[str, Any] = {}

    @property
    def unenforced(self) -> Iterator[str]:
        """The fields that ask for more than placing each pod by itself."""
        if "basic" not in (self.spec.get("schedulingPolicy") or {}):
            yield "schedulingPolicy.gang"
        if any((self.spec.get("schedulingConstraints") or {}).values()):
            yield "schedulingConstraints"
        mode = self.spec.get("disruptionMode") or "Pod"
        if mode != "Pod" and "single" not in mode:
            yield "disruptionMode"
        if self.spec.get("resourceClaims"):
            yield "resourceClaims"


class NativeAlphaPodGroup(_Native):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups")


class NativePodGroup(_Native):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups")


NATIVE_KINDS = (NativePodGroup, NativeAlphaPodGroup)


def gang_of(pod: Pod | None) -> GangName | None:
    if pod is None:
        return None
    name = gang_name(pod.metadata)
    return GangName(pod.metadata.namespace, name) if name else None


def gang_name(metadata: Metadata) -> str | None:
    if metadata.annotations.keys().isdisjoint(_NAMING):
        return metadata.labels.get(POD_GROUP_LABEL) or None
    return (
        metadata.annotations.get(GANG, "").strip()
        or metadata.labels.get(POD_GROUP_LABEL)
        or volcano_name(metadata)
    )


def volcano_name(metadata: Metadata) -> str | None:
    return metadata.annotations.get(_VOLCANO_NAMES[0]) or metadata.annotations.get(_VOLCANO_NAMES[1])


def task_of(metadata: Metadata) -> str:
    return metadata.annotations.get(_TASK) or metadata.labels.get(_TASK, "")


def pod_group_of(cluster: Cluster, pod: Pod) -> AnyPodGroup | None:
    if POD_GROUP_LABEL not in pod.labels and (name := volcano_name(pod.metadata)):
        return cluster.get(VolcanoPodGroup, f"{pod.namespace}/{name}")
    return cluster.get(PodGroup, f"{pod.namespace}/{gang_name(pod.metadata)}")


def size_of(cluster: Cluster, pod: Pod) -> int | None:
    """Raises Malformed."""
    if GANG_SIZE in pod.annotations:
        return read_count(GANG_SIZE, pod.annotations[GANG_SIZE])
    group = pod_group_of(cluster, pod)
    return max(group.spec.min_member, 1) if group else None


def unread_form(pod: Pod) -> str | None:
    """A way of asking for a gang that is not read."""
    spec, metadata = pod.spec, pod.metadata
    if spec.workload_ref is not None:
        return "spec.workloadRef"
    if spec.scheduling_group is not None:
        return "spec.schedulingGroup"
    if metadata.annotations.keys().isdisjoint(_UNREAD) and metadata.labels.keys().isdisjoint(_UNREAD):
        return None
    return (
        None
        if gang_name(metadata)
        else next(each for each in _UNREAD if each in metadata.annotations | metadata.labels)
    )


def why_unenforced(cluster: Cluster, pod: Pod) -> str:
    """Or "" if all that the pod asks of its gang is enforced."""
    form, instead = unread_form(pod), f"use {GANG} or {POD_GROUP_LABEL}"
    if form == "spec.schedulingGroup" and pod.spec.scheduling_group:
        name = pod.spec.scheduling_group.pod_group_name
        group = next(
            filter(None, (cluster.get(kind, f"{pod.namespace}/{name}") for kind in NATIVE_KINDS)), None
        )
        if group is None:
            return (
                f"the PodGroup {name} is missing, and Moorage does not read gangs named by {form}: {instead}"
            )
        field = next(group.unenforced, None)
        return f"Moorage does not enforce the {field} of PodGroup {name}: {instead}" if field else ""
    if form:
        return f"Moorage does not read gangs named by {form}: {instead}"
    if pod.metadata.annotations and (
        name := next((each for each in _UNENFORCED if each in pod.annotations), "")
    ):
        return f"Moorage does not enforce {name}: use {GANG}-topology-key"
    return ""
