"""The pods and claims that each kind of workload makes."""

from collections.abc import Collection, Container, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any
from zlib import crc32

import msgspec

from moorage.model.merge_patch import merged
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.pod_spec import Toleration
from moorage.model.selectors import Selector
from moorage.whatif.manifest import Manifest
from moorage.whatif.standins.objects import Controller, StandInClaim

HASH_LABEL = "pod-template-hash"
_DAEMON_TOLERATIONS = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class Maker:
    """A ReplicaSet or ReplicationController, and what all kinds share. A slot tells one pod from the next."""

    size_field = "spec.replicas"

    def __init__(self, manifest: Manifest, workload: Controller) -> None:
        self.manifest, self.workload = manifest, workload
        self.members: list[Pod] = []  # Those that were given, and count as replicas.
        self._serial = count(1)

    @property
    def selector(self) -> Selector:
        spec = self.workload.spec
        return (
            spec.selector.selector
            if spec.selector.selector.requirements
            else Selector.of(spec.template.metadata.labels)
        )

    @property
    def wanted(self) -> int:
        return self.workload.spec.replicas

    def missing(self, nodes: Collection[Node], taken: Container[str]) -> tuple[int, Iterator[str]]:
        """How many pods it lacks, and their slots. `taken` holds the keys of the pods that exist."""
        number = max(0, self.wanted - len(self.members))
        return number, islice(self.further(taken), number)

    def further(self, taken: Container[str]) -> Iterator[str]:
        slots = (f"{number:05}" for number in self._serial)
        return (slot for slot in slots if self._key(slot) not in taken)

    def grown(self, more: int) -> Manifest:
        """Its manifest, asking for that many more."""
        return replace(self.manifest, body=merged(self._fields, {"spec": self._sized(more)}))

    def companions(self) -> list[Manifest]:
        """What must exist before its first new pod does."""
        return []

    def claims(self, slot: str) -> list[Manifest]:
        return []

    def pod(self, slot: str) -> Manifest:
        metadata = {"ownerReferences": [self._owner], "generateName": f"{self._owner['name']}-"}
        body = merged(
            merged(self._fields["spec"]["template"], {"metadata": metadata}), self._own_fields(slot)
        )
        return self.manifest.make("v1", "Pod", self._name(slot), body, "spec.template")

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.manifest.fields()

    @cached_property
    def _owner(self) -> dict[str, Any]:
        return _reference(self.manifest)

    def _sized(self, more: int) -> dict[str, Any]:
        return {"replicas": self.wanted + more}

    def _own_fields(self, slot: str) -> dict[str, Any]:
        return {}

    def _name(self, slot: str) -> str:
        return f"{self._owner['name']}-{slot}"

    def _key(self, slot: str) -> str:
        return f"{self.workload.namespace}/{self._name(slot)}"


class DeploymentMaker(Maker):
    """New pods join the revision of the newest pod that is there. Rollouts are not played."""

    def companions(self) -> list[Manifest]:
        return [self._replica_set]

    @cached_property
    def _hash(self) -> str:
        revisions = [
            (each.metadata.creation_timestamp.timestamp(), each.labels[HASH_LABEL])
            for each in self.members
            if HASH_LABEL in each.labels and each.metadata.creation_timestamp
        ]
        return max(revisions)[1] if revisions else f"{crc32(self.workload.key.encode(errors='replace')):08x}"

    @cached_property
    def _replica_set(self) -> Manifest:
        labels = {HASH_LABEL: self._hash}
        hashed = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
        body = {
            "metadata": {"ownerReferences": [_reference(self.manifest)]},
            "spec": merged(self._fields["spec"], hashed),
        }
        name = f"{self.workload.name}-{self._hash}"
        return Manifest(
            self.manifest.source, body, "apps/v1", "ReplicaSet", name, self.workload.namespace, name
        )

    @cached_property
    def _owner(self) -> dict[str, Any]:
        return _reference(self._replica_set)

    def _own_fields(self, slot: str) -> dict[str, Any]:
        return {"metadata": {"labels": {HASH_LABEL: self._hash}}}


class StatefulSetMaker(Maker):
    def missing(self, nodes: Collection[Node], taken: Container[str]) -> tuple[int, Iterator[str]]:
        start = self.workload.spec.ordinals.start
        slots = map(str, range(start, start + self.wanted))
        return max(0, self.wanted - len(self.members)), (
            slot for slot in slots if self._key(slot) not in taken
        )

    def further(self, taken: Container[str]) -> Iterator[str]:
        slots = map(str, count(self.workload.spec.ordinals.start + self.wanted))
        return (slot for slot in slots if self._key(slot) not in taken)

    def claims(self, slot: str) -> list[Manifest]:
        bodies = self._fields["spec"].get("volumeClaimTemplates", [])
        return [
            self.manifest.make(
                *StandInClaim.kind[:2], name, bodies[index], f"spec.volumeClaimTemplates[{index}]"
            )
            for index, (_, name) in enumerate(self._claim_names(slot))
        ]

    def _claim_names(self, slot: str) -> list[tuple[str, str]]:
        names = (each.metadata.name for each in self.workload.spec.volume_claim_templates)
        return [(name, f"{name}-{self._name(slot)}") for name in names]

    def _own_fields(self, slot: str) -> dict[str, Any]:
        claims = dict(self._claim_names(slot))
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": claims[name]}} for name in claims]
        given = self._fields["spec"]["template"].get("spec", {}).get("volumes", [])
        labels = {
            "statefulset.kubernetes.io/pod-name": self._name(slot),
            "apps.kubernetes.io/pod-index": slot,
        }
        return {
            "metadata": {"labels": labels},
            "spec": {"volumes": [each for each in given if each.get("name") not in claims] + volumes},
        }


class JobMaker(Maker):
    size_field = "spec.parallelism"

    @property
    def selector(self) -> Selector:
        return Selector.of({"job-name": self.workload.name})

    @property
    def wanted(self) -> int:
        spec, status = self.workload.spec, self.workload.status
        ends = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
        if spec.suspend or any(each.type in ends and each.status == "True" for each in status.conditions):
            return 0
        if spec.completions is None:
            return 0 if status.succeeded else spec.parallelism
        return max(0, min(spec.parallelism, spec.completions - status.succeeded))

    def _sized(self, more: int) -> dict[str, Any]:
        return {"parallelism": self.wanted + more, "completions": None}

    def _own_fields(self, slot: str) -> dict[str, Any]:
        labels = {"job-name": self.workload.name, "controller-uid": self.workload.uid}
        return {
            "metadata": {"labels": labels | {f"batch.kubernetes.io/{key}": labels[key] for key in labels}}
        }


class DaemonSetMaker(Maker):
    """Its slots are the names of nodes."""

    size_field = "spec.template"

    def missing(self, nodes: Collection[Node], taken: Container[str]) -> tuple[int, Iterator[str]]:
        served = {each.node_name or target_of(each) for each in self.members}
        slots = [node.name for node in nodes if node.name not in served and self._runs_on(node)]
        return len(slots), (slot for slot in slots if self._key(slot) not in taken)

    @cached_property
    def _tolerations(self) -> tuple[Toleration, ...]:
        spec = self.workload.spec.template.spec
        added = _DAEMON_TOLERATIONS | ({"network-unavailable": "NoSchedule"} if spec.host_network else {})
        return spec.tolerations + tuple(
            Toleration(key=f"node.kubernetes.io/{key}", operator="Exists", effect=effect)
            for key, effect in added.items()
        )

    def _runs_on(self, node: Node) -> bool:
        spec = self.workload.spec.template.spec
        required = spec.affinity.node_affinity.required
        return (
            spec.node_name in ("", node.name)
            and spec.node_selector.items() <= node.labels.items()
            and (required is None or required.matches(node.name, node.labels))
            and all(
                taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in self._tolerations)
                for taint in node.spec.taints
            )
        )

    def _own_fields(self, slot: str) -> dict[str, Any]:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [slot]}]}
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        }
        return {"spec": {"affinity": affinity, "tolerations": msgspec.to_builtins(self._tolerations)}}


MAKERS: dict[str, type[Maker]] = {
    "Deployment": DeploymentMaker,
    "ReplicaSet": Maker,
    "ReplicationController": Maker,
    "StatefulSet": StatefulSetMaker,
    "Job": JobMaker,
    "DaemonSet": DaemonSetMaker,
}


def _reference(owner: Manifest) -> dict[str, Any]:
    named = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    return {**named, "uid": owner.uid, "controller": True}


def target_of(pod: Pod) -> str:
    """The node that a DaemonSet's waiting pod is meant for."""
    required = pod.spec.affinity.node_affinity.required
    fields = [each for term in required.terms for each in term.match_fields] if required else []
    return next((each.values[0] for each in fields if each.values), "")
