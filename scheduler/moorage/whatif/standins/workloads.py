"""The pods and claims that each kind of workload makes."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from moorage.model.merge_patch import merged
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.pod_spec import Toleration
from moorage.model.selectors import Selector
from moorage.model.workloads import split_ordinal
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.standins.objects import Controller, StandInClaim
from moorage.whatif.standins.rollouts import first_to_go, is_available, rolling_bounds
from moorage.whatif.wording import counted

HASH_LABEL = "pod-template-hash"
_DAEMON_TOLERATIONS = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class Step(NamedTuple):
    create: Iterable[str] = ()  # Slots.
    delete: Sequence[Pod] = ()


class Maker:
    """A ReplicaSet or ReplicationController, and what all kinds share. A slot tells one pod from the next."""

    size_field = "spec.replicas"

    def __init__(self, manifest: Manifest, workload: Controller) -> None:
        self.manifest, self.workload = manifest, workload
        self.members: dict[str, Pod] = {}  # Those that count as replicas, by key.
        self.outdated: set[str] = set()  # The keys of those from an earlier template.
        self.refusal = ""  # Why the API server refused its last pod, if it did.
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

    def next_step(self, nodes: Collection[Node], taken: Container[str]) -> Step:
        """What its controller does with its members as they are now."""
        surplus = len(self.members) - self.wanted
        return (
            Step(delete=first_to_go(self.members.values())[:surplus])
            if surplus > 0
            else Step(self.missing(nodes, taken)[1])
        )

    def why_unfinished(self) -> str:
        """Once the world is quiet: what its Pending pods alone do not show."""
        if self.refusal:
            return f"the API server would refuse its next pod: {self.refusal}"
        updated = len(self.members) - len(self.outdated)
        return (
            f"its rollout stalls at {counted(len(self.outdated), 'old pod')} and {counted(updated, 'new one')}"
            if self.outdated
            else ""
        )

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
    """All of its earlier ReplicaSets are played as one."""

    def __init__(self, manifest: Manifest, workload: Controller) -> None:
        super().__init__(manifest, workload)
        self.hash = (
            f"{crc32(workload.key.encode(errors='replace')):08x}"  # Of the template that new pods get.
        )
        self._new_replicas = 0  # What the new ReplicaSet asks for, which the server may not let it have.

    def companions(self) -> list[Manifest]:
        return [self._replica_set]

    def next_step(self, nodes: Collection[Node], taken: Container[str]) -> Step:
        if not self.outdated:
            return super().next_step(nodes, taken)
        old = first_to_go(self.members[key] for key in self.outdated)
        if self.workload.spec.strategy.type == "Recreate":
            return Step(delete=old)
        new = [each for key, each in self.members.items() if key not in self.outdated]
        if len(new) > self.wanted:
            return Step(delete=first_to_go(new)[: len(new) - self.wanted])
        surge, unavailable = rolling_bounds(
            self.manifest, "strategy", self.workload.spec.strategy, self.wanted
        )
        self._new_replicas = max(
            self._new_replicas, len(new), min(self.wanted, self.wanted + surge - len(old))
        )
        may_go = len(old) + sum(map(is_available, new)) - (self.wanted - unavailable)
        return Step(islice(self.further(taken), self._new_replicas - len(new)), old[: max(may_go, 0)])

    @cached_property
    def _replica_set(self) -> Manifest:
        labels = {HASH_LABEL: self.hash}
        hashed = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
        body = {
            "metadata": {"ownerReferences": [_reference(self.manifest)]},
            "spec": merged(self._fields["spec"], hashed),
        }
        name = f"{self.workload.name}-{self.hash}"
        return Manifest(
            self.manifest.source, body, "apps/v1", "ReplicaSet", name, self.workload.namespace, name
        )

    @cached_property
    def _owner(self) -> dict[str, Any]:
        return _reference(self._replica_set)

    def _own_fields(self, slot: str) -> dict[str, Any]:
        return {"metadata": {"labels": {HASH_LABEL: self.hash}}}


class StatefulSetMaker(Maker):
    def __init__(self, manifest: Manifest, workload: Controller) -> None:
        super().__init__(manifest, workload)
        self.available_below = 0  # All members with a lower ordinal are known to be.

    def next_step(self, nodes: Collection[Node], taken: Container[str]) -> Step:
        spec = self.workload.spec
        wanted = range(spec.ordinals.start, spec.ordinals.start + self.wanted)
        if spec.pod_management_policy == "OrderedReady":
            if (first := self._first_unavailable(wanted, taken)) is not None:
                return Step([str(first)] * (self._key(str(first)) not in taken))
        elif slots := list(self.missing(nodes, taken)[1]):
            return Step(slots, self._surplus(wanted))
        if surplus := self._surplus(wanted):
            return Step(delete=surplus)
        return Step(delete=self._next_to_update(wanted) if self.outdated else [])

    def _next_to_update(self, wanted: range) -> list[Pod]:
        """From the top. A server may have `maxUnavailable` turned off, and it is the riskier case that counts."""
        strategy = self.workload.spec.update_strategy
        most = rolling_bounds(self.manifest, "updateStrategy", strategy, self.wanted)[1]
        members = (self.members.get(self._key(str(ordinal))) for ordinal in reversed(wanted))
        behind = (
            each for each in members if each is None or each.key in self.outdated or not is_available(each)
        )
        return [each for each in islice(behind, most) if each and each.key in self.outdated]

    def why_unfinished(self) -> str:
        unmade, blocker = (
            self.wanted - len(self.members),
            self.members.get(self._key(str(self.available_below))),
        )
        if (
            blocker
            and not is_available(blocker)
            and not self.refusal
            and (unmade or self.outdated)
            and self.workload.spec.pod_management_policy == "OrderedReady"
        ):
            left = (
                f"{unmade:,} later members are not made"
                if unmade > 0
                else "its rollout stalls"
                if self.outdated
                else "it is not scaled down"
            )
            return f"{left}, since {blocker.name} is not Ready"
        return super().why_unfinished()

    def _first_unavailable(self, wanted: range, taken: Container[str]) -> int | None:
        for ordinal in range(max(self.available_below, wanted.start), wanted.stop):
            self.available_below, key = ordinal, self._key(str(ordinal))
            if not (is_available(self.members[key]) if key in self.members else key in taken):
                return ordinal
        return None

    def _surplus(self, wanted: range) -> list[Pod]:
        numbered = ((split_ordinal(each.name)[1], each) for each in self.members.values())
        return [each for ordinal, each in numbered if ordinal is not None and ordinal not in wanted]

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
        served = {each.node_name or target_of(each) for each in self.members.values()}
        slots = [node.name for node in nodes if node.name not in served and self._runs_on(node)]
        return len(slots), (slot for slot in slots if self._key(slot) not in taken)

    def next_step(self, nodes: Collection[Node], taken: Container[str]) -> Step:
        slots = list(self.missing(nodes, taken)[1])
        if not self.outdated:
            return Step(slots)
        eligible = {node.name for node in nodes if self._runs_on(node)}
        old = {
            each.node_name or target_of(each): each
            for each in map(self.members.__getitem__, sorted(self.outdated))
        }
        new = {
            each.node_name or target_of(each): each
            for key, each in self.members.items()
            if key not in self.outdated
        }
        # An old pod that is of no use, or whose successor runs beside it, goes at no cost.
        if done := [
            each
            for name, each in old.items()
            if name not in eligible or not is_available(each) or (name in new and is_available(new[name]))
        ]:
            return Step(slots, done)
        surge, unavailable = rolling_bounds(
            self.manifest, "updateStrategy", self.workload.spec.update_strategy, len(eligible)
        )
        busy, left = (
            len(slots) + sum(not is_available(each) for each in new.values()),
            [name for name in old if name not in new],
        )
        if surge:
            return Step(slots + left[: max(surge - busy, 0)])
        return Step(slots, [old[name] for name in left[: max(unavailable - busy, 0)]])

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
