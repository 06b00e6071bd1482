"""Persistent volume claims: going where the volumes are, and getting volumes for claims that wait for a pod."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from moorage import (
    Api,
    Change,
    Claim,
    Contention,
    Mask,
    Node,
    Nodes,
    Object,
    On,
    Plugin,
    Pod,
    Refusal,
    Status,
    Watch,
)
from moorage_plugins.support.resource_scoring import ShapePoint
from moorage_plugins.support.storage.claims import (
    READING,
    claim_keys,
    claims_of,
    first_problem,
    is_its_claim,
    names_volume,
)
from moorage_plugins.support.storage.objects import CsiDriver, PersistentVolume, StorageCapacity, StorageClass
from moorage_plugins.support.storage.watches import storage_watch
from moorage_plugins.support.wording import selector_text
from moorage_plugins.volume_binding.binding import Alarms, Binding, awaited_for
from moorage_plugins.volume_binding.matching import Match
from moorage_plugins.volume_binding.supply import FREED_VOLUMES, Supply, suits

IMMEDIATE = Status.unresolvable("pod has unbound immediate PersistentVolumeClaims")
ELSEWHERE = Status.unresolvable("node(s) didn't match PersistentVolume's node affinity")
VOLUME_GONE = Status.unresolvable("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
NO_VOLUME = Status.unresolvable("node(s) didn't find available persistent volumes to bind")
NO_SPACE = Status.unresolvable("node(s) did not have enough free storage")

_FREE_VOLUMES = "free volumes"  # A key of `contention`, beside the keys of claims.


class VolumeBinding(Plugin):
    """Passes the nodes on which every claim has or can get a volume, and binds the claims before the pod."""

    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[ShapePoint, ...] = ()  # For kube-scheduler's StorageCapacityScoring, which is off in 1.34.

    def __init__(self) -> None:
        self._supply = self.cluster.index(Supply)
        self.cluster.index(Alarms)

    def cached_by_node(self, pod: Pod) -> bool:
        return not claim_keys(pod)

    def pre_filter(self, pod: Pod) -> Status | None:
        if not claim_keys(pod):
            return Status.skip()
        if problem := first_problem(self.cluster, pod):
            return Status.unresolvable(problem)
        return None if all(map(self._waits_for_pod, self._unbound(pod))) else IMMEDIATE

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        reached = np.ones(len(nodes), np.bool_)
        for claim in claims_of(self.cluster, pod):
            if not claim.bound:
                continue
            volume = self.cluster.get(PersistentVolume, claim.spec.volume_name)
            if volume is None:
                yield reached, VOLUME_GONE
                break
            self.cluster.spend(5 + len(nodes) // 2000, READING)
            reached &= nodes.matching(volume.where)
        yield ~reached, ELSEWHERE
        if unbound := self._unbound(pod):
            match = Match(self._supply, unbound, nodes)
            yield match.no_volume, NO_VOLUME
            yield match.no_space, NO_SPACE

    def contention(self, pod: Pod) -> Contention | None:
        """Only an unbound claim depends on other pods: on those that share it, or want the same free volumes."""
        if not (keys := claim_keys(pod)):
            return None
        unbound = self._unbound(pod)
        on_node: list[str] = []
        anywhere = [claim.key for claim in unbound]
        if pools := [pool for claim in unbound if (pool := self._supply.free.get(claim.class_name))]:
            (on_node if all(pool.is_local for pool in pools) else anywhere).append(_FREE_VOLUMES)
        return Contention((_FREE_VOLUMES, *keys), on_node, anywhere)

    def reserve(self, pod: Pod, node: Node) -> Status | None:
        if pod.spec.volumes and (unbound := self._unbound(pod)):
            match = Match(self._supply, unbound, self.cluster.only(node.name))
            if match.no_volume.any():  # A held pod's volumes may have gone to others.
                return NO_VOLUME
            for claim, volume in match.choices():
                self._supply.promise(claim, volume, node.name)
            for claim in unbound:
                self._supply.rely(pod, claim.key)
        return None

    def unreserve(self, pod: Pod, node: Node) -> None:
        for key in claim_keys(pod):
            self._supply.let_go(pod, key)

    def pre_bind_pre_flight(self, pod: Pod, node: Node) -> Status | None:
        return None if self._unbound(pod) else Status.skip()

    async def pre_bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        if not claim_keys(pod):
            return None
        return await Binding(self._supply, pod, api).complete(self.bind_timeout_seconds)

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        for claim in claims_of(self.cluster, pod):
            refused, words = self._refusal_for(claim, nodes)
            yield from ((node.name, f"claim {claim.name} {words}") for node in nodes.select(refused))

    def _refusal_for(self, claim: Claim, nodes: Nodes) -> tuple[Mask, str]:
        everywhere = np.ones(len(nodes), np.bool_)
        if not (claim.bound or self._waits_for_pod(claim)):
            exists = self.cluster.get(StorageClass, claim.class_name) is not None
            fault = "has made it no volume" if exists else "does not exist"
            why = (
                f'its storage class "{claim.class_name}" {fault}'
                if claim.class_name
                else "has no storage class"
            )
            return everywhere, f"is not bound, and {why}"
        if not claim.bound:
            match, told = Match(self._supply, [claim], nodes), claim.being_made_on
            lack = f'can get no volume of storage class "{claim.class_name}" there'
            return match.no_volume | match.no_space, f"is being made on node {told}" if told else lack
        if (volume := self.cluster.get(PersistentVolume, claim.spec.volume_name)) is None:
            return everywhere, f"is bound to volume {claim.spec.volume_name}, which does not exist"
        if (required := volume.spec.node_affinity.required) is None:
            return ~everywhere, ""
        gone = "" if self.cluster.nodes.matching(required).any() else ", and no such node is left"
        return ~nodes.matching(
            required
        ), f"is bound to volume {volume.name}, which is on {selector_text(required)}{gone}"

    def describe_wait(self, pod: Pod, node: Node) -> str | None:
        return " and ".join(awaited_for(self._supply, claim, node.name) for claim in self._unbound(pod))

    def _unbound(self, pod: Pod) -> list[Claim]:
        return [claim for claim in claims_of(self.cluster, pod) if not claim.bound]

    def _waits_for_pod(self, claim: Claim) -> bool:
        storage_class = self.cluster.get(StorageClass, claim.class_name)
        return storage_class is not None and storage_class.waits_for_pod and not claim.spec.volume_name

    def watches(self) -> Iterable[Watch[Any]]:
        return map(storage_watch, (Claim, PersistentVolume, StorageClass, StorageCapacity, CsiDriver))

    def events(self) -> Iterable[On[Any]]:
        def on(kind: type[Object], change: Change, hint: Any, touches: Any) -> On[Any]:
            return On(kind, change, hint, awaits=self._awaited, touches=touches)

        yield on(Claim, Change.ANY, self._claim_changed, self._touched_by_claim)
        yield on(PersistentVolume, Change.ANY, self._volume_changed, _touched_by_volume)
        yield on(StorageClass, Change.ADD | Change.CONTENT, self._class_changed, _touched_by_class)
        yield on(StorageCapacity, Change.ADD | Change.CONTENT, self._capacity_grew, _touched_by_capacity)
        yield on(Pod, Change.DELETE, self._promises_ended, self._touched_by_pod)
        yield On(CsiDriver, Change.DELETE | Change.CONTENT, self._capacity_is_ignored)
        yield On(Node, Change.ADD | Change.LABELS, self._node_serves, node_local=True)

    def _awaited(self, pod: Pod) -> dict[Hashable, float]:
        """Its claims, their volumes, and for each class the smallest size that it lacks.

        Any change of a claim wakes the pod, so these stay right while it is parked.
        """
        keys: dict[Hashable, float] = {(Claim, key): 0 for key in claim_keys(pod)}
        for claim in claims_of(self.cluster, pod):
            keys[PersistentVolume, claim.spec.volume_name] = 0
            if not claim.bound:
                key = (StorageClass, claim.class_name)
                keys[key] = min(claim.size, keys.get(key, claim.size))
        return keys

    def _touched_by_claim(self, old: Claim | None, new: Claim | None) -> list[Hashable]:
        classes = ((StorageClass, volume.class_name) for volume in self._freed(old, new))
        return [*((Claim, each.key) for each in (old, new) if each), *classes]

    def _touched_by_pod(self, old: Pod, new: None) -> list[Hashable]:
        return [(StorageClass, name) for name in self._classes(old)]

    def _freed(self, old: Claim | None, new: Claim | None) -> list[PersistentVolume]:
        volumes = self.cluster.all(PersistentVolume)
        return [volumes[name] for name in FREED_VOLUMES.by(old, new) if name in volumes]

    def _classes(self, pod: Pod) -> set[str]:
        return {claim.class_name for claim in self._unbound(pod)}

    def _could_take(self, pod: Pod, volume: PersistentVolume | None) -> bool:
        return (
            volume is not None
            and volume.available
            and any(suits(self.cluster, volume, c) for c in self._unbound(pod))
        )

    def _claim_changed(self, pod: Pod, old: Claim | None, new: Claim | None) -> bool:
        return is_its_claim(pod, old, new) or any(
            self._could_take(pod, each) for each in self._freed(old, new)
        )

    def _volume_changed(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
        if self._could_take(pod, new):
            return True
        if new and names_volume(self.cluster, pod, new.name):
            return old is None or old.where != new.where
        return any(each and each.names(claim) for claim in self._unbound(pod) for each in (old, new))

    def _class_changed(self, pod: Pod, old: StorageClass | None, new: StorageClass | None) -> bool:
        return new is not None and new.name in self._classes(pod)

    def _capacity_grew(self, pod: Pod, old: StorageCapacity | None, new: StorageCapacity | None) -> bool:
        return new is not None and any(
            claim.class_name == new.storage_class_name
            and (old.largest if old else -1) < claim.size <= new.largest
            for claim in self._unbound(pod)
        )

    def _capacity_is_ignored(self, pod: Pod, old: CsiDriver | None, new: CsiDriver | None) -> bool:
        if old is None or not old.spec.storage_capacity or (new and new.spec.storage_capacity):
            return False
        classes = (self.cluster.get(StorageClass, name) for name in self._classes(pod))
        return any(each and each.provisioner == old.name for each in classes)

    def _node_serves(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if new is None or self.pre_filter(pod) is not None:
            return False
        return not any(mask.any() for mask, _ in self.filter_nodes(pod, self.cluster.only(new.name)))

    def _promises_ended(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """A pod that leaves with claims unbound gives back what it had reserved for them."""
        theirs = self._classes(old) if old else set()
        return bool(theirs and theirs & self._classes(pod))


def _touched_by_volume(old: PersistentVolume | None, new: PersistentVolume | None) -> dict[Hashable, float]:
    keys: dict[Hashable, float] = {}
    for volume in filter(None, (old, new)):
        keys[PersistentVolume, volume.name] = 0
        if volume.spec.claim_ref:
            keys[Claim, volume.spec.claim_ref.key] = 0
    return keys | ({(StorageClass, new.class_name): new.size} if new and new.available else {})


def _touched_by_class(old: StorageClass | None, new: StorageClass) -> list[Hashable]:
    return [(StorageClass, new.name)]


def _touched_by_capacity(old: StorageCapacity | None, new: StorageCapacity) -> dict[Hashable, float]:
    return {(StorageClass, new.storage_class_name): new.largest}
