"""How many volumes a node can attach."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from moorage import Change, Contention, Node, Nodes, Object, On, Plugin, Pod, Refusal, Status, Watch
from moorage_plugins.node_volume_limits.slots import Slots
from moorage_plugins.support.storage.objects import (
    Claim,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageClass,
    VolumeAttachment,
)
from moorage_plugins.support.storage.watches import has_storage, storage_watch

TOO_MANY = "node(s) exceed max volume count"
_SLOTS = ("attach slots",)  # One key for all drivers, since a pod alone does not say which it uses.


class NodeVolumeLimits(Plugin):
    """Keeps each CSI driver within the count in its node's CSINode."""

    def __init__(self) -> None:
        self._slots = self.cluster.index(Slots)

    def pre_filter(self, pod: Pod) -> Status | None:
        return None if has_storage(pod) and self._drivers(pod) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        slots, disks = self._slots, self._slots.needs(pod).disks
        absent, full, hopeless = np.zeros((3, len(nodes)), np.bool_)
        for driver in sorted({disk.driver for disk in disks}):
            if self._is_required(driver):
                lacking = (nodes.counts(slots.installed[driver]) == 0) & ~absent
                yield lacking, Status.unresolvable(f"{driver} CSI driver is not installed on the node")
                absent |= lacking
            if driver in slots.limited:
                new = np.sum(
                    [nodes.counts(slots.holders[d]) == 0 for d in disks if d.driver == driver], axis=0
                )
                spare = nodes.counts(slots.limits[driver]) - new
                over = (nodes.counts(slots.filled[driver]) > spare) & (new > 0)
                over &= nodes.counts(slots.limited[driver]) > 0
                full |= over
                hopeless |= over & (nodes.counts(slots.attached[driver]) > spare)
        yield full & ~hopeless & ~absent, Status.unschedulable(TOO_MANY)
        yield hopeless & ~absent, Status.unresolvable(TOO_MANY)

    def contention(self, pod: Pod) -> Contention | None:
        if not has_storage(pod):
            return None
        limited = any(driver in self._slots.limited for driver in self._drivers(pod))
        return Contention(takes=_SLOTS, avoids_on_node=_SLOTS if limited else ())

    def _drivers(self, pod: Pod) -> set[str]:
        return {disk.driver for disk in self._slots.needs(pod).disks}

    def _is_required(self, name: str) -> bool:
        driver = self.cluster.get(CsiDriver, name)
        return driver is not None and driver.spec.prevent_pod_scheduling_if_missing

    def watches(self) -> Iterable[Watch[Any]]:
        return map(
            storage_watch, (CsiNode, CsiDriver, VolumeAttachment, Claim, PersistentVolume, StorageClass)
        )

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD)
        yield On(CsiNode, Change.ADD | Change.DELETE | Change.CONTENT, self._limit_rose)
        yield On(CsiDriver, Change.DELETE | Change.CONTENT, self._no_longer_required)
        yield On(Pod, Change.ADD | Change.DELETE, self._holder_moved)
        yield On(VolumeAttachment, Change.ADD | Change.DELETE, self._holder_moved)
        for kind in (Claim, PersistentVolume, StorageClass):
            yield On(kind, Change.ADD | Change.DELETE | Change.CONTENT, self._recounted)

    def _limit_rose(self, pod: Pod, old: CsiNode | None, new: CsiNode | None) -> bool:
        def room(node: CsiNode | None, driver: str) -> float:
            if node is None or driver not in node.limits:
                return -1 if self._is_required(driver) else np.inf
            limit = node.limits[driver]
            return np.inf if limit is None else limit

        return any(room(new, driver) > room(old, driver) for driver in self._drivers(pod))

    def _no_longer_required(self, pod: Pod, old: CsiDriver | None, new: CsiDriver | None) -> bool:
        if old is None or not old.spec.prevent_pod_scheduling_if_missing:
            return False
        return not self._is_required(old.name) and old.name in self._drivers(pod)

    def _holder_moved(self, pod: Pod, old: Any, new: Any) -> bool:
        """One that leaves may free a slot. One that brings the pod's own volume spares it the need for one."""
        theirs = self._slots.needs(new or old).disks
        if not theirs:
            return False
        if new is None:
            return not self._drivers(pod).isdisjoint(disk.driver for disk in theirs)
        return not theirs.isdisjoint(self._slots.needs(pod).disks)

    def _recounted(self, pod: Pod, old: Object | None, new: Object | None) -> bool:
        either, needs = new or old, self._slots.needs(pod)
        its_own = either is not None and (type(either), either.key) in needs.read
        return its_own or any(disk.driver in self._slots.eased for disk in needs.disks)
