"""Which gang a pod names, and which pods each gang has."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from moorage import Fields, Index, Kind, Metadata, Object, Pod, Watch
from moorage_plugins.support.annotations import GANG, GANG_SIZE

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"


class PodGroupSpec(Fields):
    min_member: int = 1
    min_resources: dict[str, str | int | float] | None = None


class PodGroup(Object):
    kind: ClassVar[Kind] = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
    spec: PodGroupSpec = PodGroupSpec()


class GangName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"gang {self.name}"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def gang_of(pod: Pod | None) -> GangName | None:
    if pod is None:
        return None
    name = gang_name(pod.metadata)
    return GangName(pod.metadata.namespace, name) if name else None


def gang_name(metadata: Metadata) -> str | None:
    named = metadata.annotations and metadata.annotations.get(GANG, "").strip()
    return named or metadata.labels.get(POD_GROUP_LABEL)


def unread_form(pod: Pod) -> str | None:
    """A way of naming a gang that is not read."""
    if pod.spec.workload_ref is not None:
        return "spec.workloadRef"
    if pod.spec.scheduling_group is not None:
        return "spec.schedulingGroup"
    return VOLCANO_ANNOTATION if VOLCANO_ANNOTATION in pod.annotations else None


class Gangs(Index):
    def __init__(self) -> None:
        self.placed: dict[GangName, dict[str, Pod]] = {}  # Bound or assumed, and not terminating.
        self._unbound: dict[GangName, dict[str, Pod]] = {}  # As the server shows them, less the gated.
        self._succeeded: dict[GangName, dict[str, Pod]] = {}

    def waiting(self, gang: GangName) -> list[Pod]:
        placed = self.placed.get(gang, {})
        return [pod for key, pod in self._unbound.get(gang, {}).items() if key not in placed]

    def count(self, gang: GangName) -> int:
        """At least as many as wait or are placed, without a walk over them."""
        return len(self._unbound.get(gang, ())) + len(self.placed.get(gang, ()))

    def done(self, gang: GangName, like: Pod) -> int:
        """Those of the same controller that ran to their end. Another run's pods are no part of this one."""
        succeeded = self._succeeded.get(gang, {}).values()
        self.cluster.spend(len(succeeded) // 4, f"the members of {gang}")
        return sum(pod.controller == like.controller for pod in succeeded) if like.controller else 0

    def add(self, pod: Pod) -> None:
        if not pod.terminating:
            _file(self.placed, pod)

    def remove(self, pod: Pod) -> None:
        _unfile(self.placed, pod)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        yield Watch(
            PodGroup,
            needed_by=lambda pod: (
                gang_of(pod) is not None
                and (POD_GROUP_LABEL in pod.labels or GANG_SIZE not in pod.annotations)
            ),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gangs) and self.placed == other.placed

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and gang_of(old):
            _unfile(self._unbound, old)
            _unfile(self._succeeded, old)
        if new is None or new.terminating or not gang_of(new):
            return
        if new.status.phase == "Succeeded":
            _file(self._succeeded, new)
        elif not (new.node_name or new.finished or new.spec.scheduling_gates):
            _file(self._unbound, new)


def _file(by_gang: dict[GangName, dict[str, Pod]], pod: Pod) -> None:
    if gang := gang_of(pod):
        by_gang.setdefault(gang, {})[pod.key] = pod


def _unfile(by_gang: dict[GangName, dict[str, Pod]], pod: Pod) -> None:
    gang = gang_of(pod)
    if gang in by_gang and gang is not None:
        by_gang[gang].pop(pod.key, None)
        if not by_gang[gang]:
            del by_gang[gang]
