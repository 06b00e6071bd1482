"""TiDB Operator v1, whose pods carry no annotations: their rules follow from labels and the TidbCluster."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, NamedTuple

import msgspec

from moorage import Change, Cluster, Fields, Kind, Object, On, Pod, Watch, split_ordinal

HA_KEY = "pingcap.com/ha-topology-key"
HA_RULES = {"pd": "quorum", "tikv": "copies=3"}


class Replicas(Fields):
    replicas: int = 0
    spare_vol_replace_replicas: int | None = None


class Spec(Fields):
    pd: Replicas | None = None
    tikv: Replicas | None = None


class Failure(Fields):
    pod_name: str = ""
    member_deleted: bool = False


class Member(Fields):
    node: str = ""


class PdStatus(Fields):
    failure_members: dict[str, Failure] | None = None
    vol_replace_in_progress: bool = False


class TikvStatus(Fields):
    failure_stores: dict[str, Failure] | None = None
    vol_replace_in_progress: bool = False


class TidbStatus(Fields):
    members: dict[str, Member] | None = None


class ClusterStatus(Fields):
    pd: PdStatus = PdStatus()
    tikv: TikvStatus = TikvStatus()
    tidb: TidbStatus = TidbStatus()


class Component(NamedTuple):
    desired: int | None
    failed: set[str]  # Names of pods.
    skipped: set[int]  # Ordinals, which the operator calls delete slots.
    end: int  # The first ordinal past the desired ones.

    def is_unwanted(self, name: str) -> bool:
        ordinal = split_ordinal(name)[1] or 0
        return name in self.failed or ordinal in self.skipped or ordinal >= self.end


class Sizing(NamedTuple):
    components: dict[str, Component]
    topology_key: str | None


class TidbCluster(Object):
    kind: ClassVar[Kind] = Kind("pingcap.com/v1alpha1", "TidbCluster", "tidbclusters")
    spec: Spec = Spec()
    status: ClusterStatus = ClusterStatus()

    def desired(self, component: str) -> int | None:
        return self.sizing.components[component].desired if component in HA_RULES else None

    def unwanted(self, component: str) -> Callable[[str], bool]:
        """Tells by a pod's name whether it has failed or is about to be scaled away."""
        return self.sizing.components[component].is_unwanted

    @cached_property
    def sizing(self) -> Sizing:
        """All that HighAvailability reads. It is worked out once, since the lists in it may be long."""
        return Sizing({name: self._component(name) for name in HA_RULES}, self.annotations.get(HA_KEY))

    def previous_node(self, pod_name: str) -> str:
        return (self.status.tidb.members or {}).get(pod_name, Member()).node

    def _component(self, name: str) -> Component:
        """A failed member is replaced by one more replica; for PD, only once it has left the quorum."""
        spec, failures = self.spec.pd if name == "pd" else self.spec.tikv, self._failures(name)
        replacements = sum(name != "pd" or failure.member_deleted for failure in failures)
        if spec and (self.status.pd if name == "pd" else self.status.tikv).vol_replace_in_progress:
            replacements += 1 if spec.spare_vol_replace_replicas is None else spec.spare_vol_replace_replicas
        desired = spec.replicas + replacements if spec else None
        skipped, end = self._delete_slots(name), desired or 0
        for slot in sorted(skipped):
            end += 0 <= slot < end  # The desired ordinals are the first ones that are not skipped.
        return Component(desired, {failure.pod_name for failure in failures}, skipped, end)

    def _failures(self, component: str) -> list[Failure]:
        listed = self.status.pd.failure_members if component == "pd" else self.status.tikv.failure_stores
        return list((listed or {}).values())

    def _delete_slots(self, component: str) -> set[int]:
        try:
            slots = self.annotations.get(f"{component}.tidb.pingcap.com/delete-slots", "[]")
            return msgspec.json.decode(slots, type=set[int])
        except (msgspec.DecodeError, UnicodeError):
            return set()  # The operator does the same, so these pods stay.


def component_of(labels: dict[str, str]) -> str:
    """pd, tikv, tidb and so on, or "" unless v1 manages it. The pods of v2 have its labels, and no TidbCluster."""
    return "" if "pingcap.com/managed-by" in labels else _component_label(labels)


def _component_label(labels: dict[str, str]) -> str:
    managed = labels.get("app.kubernetes.io/managed-by") == "tidb-operator"
    return labels.get("app.kubernetes.io/component", "") if managed else ""


def group_name(labels: dict[str, str]) -> str:
    """One component of one cluster, or "" for what the operator does not manage."""
    component = _component_label(labels)
    instance = component and labels.get("app.kubernetes.io/instance")
    return f"{instance}/{component}" if instance else ""


def cluster_key(pod: Pod) -> str:
    """The instance label is no guide: Helm sets it to the name of the release."""
    stem = pod.metadata.generate_name.removesuffix("-") or split_ordinal(pod.name)[0]
    return f"{pod.namespace}/{stem.removesuffix(f'-{component_of(pod.labels)}')}"


def cluster_of(cluster: Cluster, pod: Pod) -> TidbCluster | None:
    return cluster.get(TidbCluster, cluster_key(pod)) if component_of(pod.labels) else None


def on_change(hint: Callable[[Pod, TidbCluster | None, TidbCluster | None], bool]) -> On[TidbCluster]:
    """The hint is asked only about the pods of the TidbCluster that changed."""
    return On(
        TidbCluster,
        Change.ANY,
        hint,
        awaits=lambda pod: [cluster_key(pod)] if component_of(pod.labels) else [],
        touches=lambda old, new: [each.key for each in (old, new) if each],
    )


WATCH = Watch(TidbCluster, needed_by=lambda pod: component_of(pod.labels) in ("tidb", *HA_RULES))
