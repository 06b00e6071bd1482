"""What claims without a volume can have: free volumes, room for new ones, and what is promised already."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from moorage import Claim, Cluster, Index, LabelSelector, Pod, Selector, Watch
from moorage_plugins.support.freed import Freed
from moorage_plugins.support.storage.objects import SELECTED_NODE, PersistentVolume, StorageCapacity
from moorage_plugins.support.storage.watches import storage_watch
from moorage_plugins.volume_binding.pool import StoragePool

FREED_VOLUMES: Freed[str] = Freed("volumes")  # Promised to a claim that no longer wants them.


class Traits(NamedTuple):
    """What a claim may ask of a volume, besides its class and size."""

    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]
    labels: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, volume: PersistentVolume) -> "Traits":
        spec, labels = volume.spec, frozenset(volume.labels.items())
        return cls(
            spec.volume_mode, spec.volume_attributes_class_name or "", frozenset(spec.access_modes), labels
        )


@dataclass(frozen=True)
class VolumeDemand:
    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]
    selector: Selector

    @classmethod
    def of(cls, cluster: Cluster, claim: Claim) -> "VolumeDemand":
        spec, given = claim.spec, claim.spec.selector or LabelSelector()
        size = 2 * len(given.match_labels) + sum(
            2 + len(each.values) // 8 for each in given.match_expressions
        )
        cluster.spend(3 + size + len(spec.access_modes) // 16, "the selectors of its persistentvolumeclaims")
        selector = given.selector
        return cls(
            spec.volume_mode, spec.volume_attributes_class_name or "", frozenset(spec.access_modes), selector
        )

    @cached_property
    def work(self) -> int:
        """The work of judging one volume."""
        return 2 + sum(1 + len(each.values) // 32 for each in self.selector.requirements)

    def __call__(self, traits: Traits) -> bool:
        return (
            (self.volume_mode, self.attributes_class) == (traits.volume_mode, traits.attributes_class)
            and self.access_modes <= traits.access_modes
            and self.selector.matches(dict(traits.labels))
        )


def suits(cluster: Cluster, volume: PersistentVolume, claim: Claim) -> bool:
    """Whether it would do, wherever it is and even if taken. A volume with a `claimRef` needs no matching labels."""
    demand = VolumeDemand.of(cluster, claim)
    if volume.spec.claim_ref:
        demand = replace(demand, selector=Selector())
    return (
        volume.class_name == claim.class_name
        and volume.size >= claim.size
        and not volume.terminating
        and demand(Traits.of(volume))
    )


@dataclass
class VolumePromise:
    """A choice for a claim that the watch has yet to show: a volume, or else the node to make one for."""

    volume: str
    node: str
    pods: set[str] = field(default_factory=set)  # The UIDs of those that rely on it.


class Supply(Index):
    def __init__(self) -> None:
        self.free: dict[str, StoragePool] = {}  # By class, as is the next.
        self.capacities: dict[str, StoragePool] = {}
        self.promises: dict[str, VolumePromise] = {}  # By claim.
        self._promised_to: dict[str, str] = {}  # By volume.
        self._naming: dict[str, dict[str, PersistentVolume]] = {}  # By the claim in their claimRef.

    def earmarked(self, claim: Claim) -> PersistentVolume | None:
        """The volume that is the claim's already, though the controller has not yet bound the two."""
        for volume in self._naming.get(claim.key, {}).values():
            if volume.names(claim) and suits(self.cluster, volume, claim):
                return volume
        promise = self.promises.get(claim.key)
        return self.cluster.get(PersistentVolume, promise.volume) if promise else None

    def selected_node(self, claim: Claim) -> str:
        promise = self.promises.get(claim.key)
        return promise.node if promise else claim.annotations.get(SELECTED_NODE, "")

    def promise(self, claim: Claim, volume: PersistentVolume | None, node: str) -> None:
        self.promises[claim.key] = VolumePromise(volume.name, "") if volume else VolumePromise("", node)
        if volume:
            self._promised_to[volume.name] = claim.key
            self.free[volume.class_name].withhold(volume.name, True)

    def rely(self, pod: Pod, claim_key: str) -> None:
        if promise := self.promises.get(claim_key):
            promise.pods.add(pod.uid)

    def let_go(self, pod: Pod, claim_key: str) -> None:
        """The promise lasts while another pod that shares the claim relies on it."""
        if promise := self.promises.get(claim_key):
            promise.pods.discard(pod.uid)
            if not promise.pods:
                self._end(claim_key)

    def watches(self) -> Iterable[Watch[Any]]:
        yield storage_watch(PersistentVolume, self._volume_changed)
        yield storage_watch(Claim, self._claim_changed)
        yield storage_watch(StorageCapacity, self._capacity_changed)

    def _end(self, claim_key: str) -> PersistentVolume | None:
        """Returns the volume that is free again."""
        name = self.promises.pop(claim_key).volume
        self._promised_to.pop(name, None)
        volume = self.cluster.get(PersistentVolume, name)
        if volume is None or not volume.available or volume.class_name not in self.free:
            return None
        self.free[volume.class_name].withhold(name, False)
        return volume

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old:
            _drop(self.free, old.class_name, old.name)
            if old.name in self._promised_to and not (new and new.available):
                self._end(self._promised_to[old.name])
        if old and (reference := old.spec.claim_ref):
            del self._naming[reference.key][old.name]
            if not self._naming[reference.key]:
                del self._naming[reference.key]
        if new and (reference := new.spec.claim_ref):
            self._naming.setdefault(reference.key, {})[new.name] = new
        elif new and new.available:
            pool = _pool(self.cluster, self.free, new.class_name)
            pool.put(new.name, new.size, new.where, Traits.of(new))
            pool.withhold(new.name, new.name in self._promised_to)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old is None or old.key not in self.promises:
            return
        if new is not None and new.spec.volume_name and new.spec.volume_name == self.promises[old.key].volume:
            return  # The volume's own watch is behind, and would still show it free.
        if new is None or new.spec.volume_name or new.annotations.get(SELECTED_NODE):
            FREED_VOLUMES.note(old, new, [volume.name] if (volume := self._end(old.key)) else [])

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if old:
            _drop(self.capacities, old.storage_class_name, old.key)
        if new and new.node_topology is not None:
            _pool(self.cluster, self.capacities, new.storage_class_name).put(
                new.key, new.largest, new.node_topology.selector
            )


def _pool(cluster: Cluster, pools: dict[str, StoragePool], class_name: str) -> StoragePool:
    if class_name not in pools:
        pools[class_name] = StoragePool(cluster)
    return pools[class_name]


def _drop(pools: dict[str, StoragePool], class_name: str, name: str) -> None:
    if class_name in pools:
        pools[class_name].drop(name)
        if not pools[class_name]:
            del pools[class_name]
