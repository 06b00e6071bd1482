"""Whose a pod is: its controller's, or that of an owner which makes it through a ReplicaSet or a Job."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from moorage.cluster.cluster import Index
from moorage.cluster.watch import Watch
from moorage.model.claims import Claim
from moorage.model.meta import OwnerReference, key_of
from moorage.model.pod import Pod
from moorage.model.workloads import Job, ReplicaSet

MAX_VOLUMES = 64  # Of one pod, that are looked at.


class Owner(NamedTuple):
    """An object whose `scale` subresource says how many members it wants."""

    namespace: str
    api_version: str
    kind: str
    name: str


class Scale(NamedTuple):
    replicas: int | None = None
    trouble: str = ""  # Why there is no number.
    may_pass: bool = False  # The server did not answer, so a recent number still serves.


class Owners(Index):
    def __init__(self) -> None:
        self.scales: dict[Owner, Scale] = {}  # The engine keeps those that waiting pods need.
        self.on_claim_adopted: Callable[[str], None] = lambda key: None

    def of(self, pod: Pod) -> OwnerReference | None:
        owner = pod.controller
        if owner is None:
            return None
        if owner.kind == "ReplicaSet":
            return self._behind_replica_set(pod, owner)
        return (owner.kind == "Job" and pod.spec.volumes and self._behind_job(pod, owner)) or owner

    def unseen(self, pod: Pod) -> OwnerReference | None:
        """Its controller, if the watch has yet to show that and it may turn out to have an owner."""
        owner = pod.controller
        if owner is None:
            return None
        key = key_of(pod.namespace, owner.name)
        if owner.kind == "ReplicaSet" and not self.cluster.get(ReplicaSet, key):
            hashes = (value for name, value in pod.labels.items() if name.endswith("-pod-template-hash"))
            return owner if owner.name.rpartition("-")[2] in hashes else None
        if is_of_job(pod) and not self.cluster.get(Job, key):
            return owner if any(each.metadata.owner_references for each in self.claims(pod)) else None
        return None

    def claims(self, pod: Pod) -> list[Claim]:
        return [claim for key in claim_keys(pod) if (claim := self.cluster.get(Claim, key))]

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(
            Claim, self._claim_changed, needed_by=lambda pod: is_of_job(pod) and bool(claim_keys(pod))
        )

    def _behind_replica_set(self, pod: Pod, owner: OwnerReference) -> OwnerReference:
        if replica_set := self.cluster.get(ReplicaSet, key_of(pod.namespace, owner.name)):
            return replica_set.controller or owner
        # A pod may arrive before its ReplicaSet does, which a Deployment names after itself and the hash.
        deployment, _, suffix = owner.name.rpartition("-")
        if suffix == pod.labels.get("pod-template-hash"):
            return OwnerReference(api_version="apps/v1", kind="Deployment", name=deployment)
        return owner

    def _behind_job(self, pod: Pod, owner: OwnerReference) -> OwnerReference | None:
        """A Job that prepares a member's disk picks that member's zone. A CronJob's runs have nothing in common."""
        job = self.cluster.get(Job, key_of(pod.namespace, owner.name))
        maker = job.controller if job else None
        if maker is None or maker.kind == "CronJob":
            return None
        owners = (each for claim in self.claims(pod) for each in claim.metadata.owner_references)
        return maker if any((each.kind, each.name) == (maker.kind, maker.name) for each in owners) else None

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        before, after = (each.metadata.owner_references if each else () for each in (old, new))
        if before != after and (claim := new or old):
            self.on_claim_adopted(claim.key)


def is_of_job(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and owner.kind == "Job" and owner.api_version == "batch/v1"


def claim_keys(pod: Pod) -> list[str]:
    sources = (each.persistent_volume_claim for each in pod.spec.volumes[:MAX_VOLUMES])
    return [key_of(pod.namespace, each.claim_name) for each in sources if each]
