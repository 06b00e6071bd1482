"""TiDB Operator v1, whose pods carry no annotations: their rules follow from labels and the TidbCluster."""

from typing import ClassVar

import msgspec

from moorage import Cluster, Fields, Kind, Object, Pod, Watch, split_ordinal

HA_KEY = "pingcap.com/ha-topology-key"
HA_RULES = {"pd": "quorum", "tikv": "copies=3"}


class Replicas(Fields):
    replicas: int = 0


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


class TikvStatus(Fields):
    failure_stores: dict[str, Failure] | None = None


class TidbStatus(Fields):
    members: dict[str, Member] | None = None


class ClusterStatus(Fields):
    pd: PdStatus = PdStatus()
    tikv: TikvStatus = TikvStatus()
    tidb: TidbStatus = TidbStatus()


class TidbCluster(Object):
    kind: ClassVar[Kind] = Kind("pingcap.com/v1alpha1", "TidbCluster", "tidbclusters")
    spec: Spec = Spec()
    status: ClusterStatus = ClusterStatus()

    def desired(self, component: str) -> int | None:
        """A failed member is replaced by one more replica; for PD, only once it has left the quorum."""
        if component == "pd" and self.spec.pd:
            return self.spec.pd.replicas + sum(failure.member_deleted for failure in self._failures("pd"))
        if component == "tikv" and self.spec.tikv:
            return self.spec.tikv.replicas + len(self._failures("tikv"))
        return None

    def unwanted(self, component: str, names: list[str]) -> list[str]:
        """Those of these pods that have failed or are about to be scaled away."""
        failed = {failure.pod_name for failure in self._failures(component)}
        skipped, end = self._delete_slots(component), self.desired(component) or 0
        for slot in sorted(skipped):
            end += 0 <= slot < end  # The desired ordinals are the first ones that are not skipped.
        ordinals = {name: split_ordinal(name)[1] or 0 for name in names}
        return [
            name for name, number in ordinals.items() if name in failed or number in skipped or number >= end
        ]

    def previous_node(self, pod_name: str) -> str:
        return (self.status.tidb.members or {}).get(pod_name, Member()).node

    def _failures(self, component: str) -> list[Failure]:
        listed = self.status.pd.failure_members if component == "pd" else self.status.tikv.failure_stores
        return list((listed or {}).values())

    def _delete_slots(self, component: str) -> set[int]:
        try:
            slots = self.annotations.get(f"{component}.tidb.pingcap.com/delete-slots", "[]")
            return msgspec.json.decode(slots, type=set[int])
        except msgspec.DecodeError:
            return set()  # The operator does the same, so these pods stay.


def component_of(labels: dict[str, str]) -> str:
    """pd, tikv, tidb and so on, or "" for what the operator does not manage."""
    managed = labels.get("app.kubernetes.io/managed-by") == "tidb-operator"
    return labels.get("app.kubernetes.io/component", "") if managed else ""


def group_name(labels: dict[str, str]) -> str:
    """One component of one cluster, or "" for what the operator does not manage."""
    component = component_of(labels)
    instance = component and labels.get("app.kubernetes.io/instance")
    return f"{instance}/{component}" if instance else ""


def cluster_key(pod: Pod) -> str:
    """The instance label is no guide: Helm sets it to the name of the release."""
    stem = pod.metadata.generate_name.removesuffix("-") or split_ordinal(pod.name)[0]
    return f"{pod.namespace}/{stem.removesuffix(f'-{component_of(pod.labels)}')}"


def cluster_of(cluster: Cluster, pod: Pod) -> TidbCluster | None:
    return cluster.get(TidbCluster, cluster_key(pod)) if component_of(pod.labels) else None


WATCH = Watch(TidbCluster, needed_by=lambda pod: component_of(pod.labels) in ("tidb", *HA_RULES))
