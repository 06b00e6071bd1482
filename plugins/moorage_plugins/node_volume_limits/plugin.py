"""How many volumes a node can attach."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import (
    Change,
    Claim,
    Clash,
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
from moorage_plugins.node_volume_limits.slots import FREED_DRIVERS, Disk, Slots
from moorage_plugins.support.storage.claims import MAX_INDEXED_VOLUMES
from moorage_plugins.support.storage.objects import (
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageClass,
    VolumeAttachment,
)
from moorage_plugins.support.storage.watches import has_storage, storage_watch

TOO_MANY = "node(s) exceed max volume count"
# A volume still attached this long after its last pod went is stuck. Kubernetes forces a detach after six minutes.
DETACH_SECONDS = 600
_COUNTING = "counting attach slots"
_SLOTS = ("attach slots",)  # One key for all drivers, since a pod alone does not say which it uses.


class NodeVolumeLimits(Plugin):
    """Keeps each CSI driver within the count in its node's CSINode."""

    def __init__(self) -> None:
        self._slots = self.cluster.index(Slots)

    def cached_by_node(self, pod: Pod) -> bool:
        return not has_storage(pod)

    def pre_filter(self, pod: Pod) -> Status | None:
        return None if has_storage(pod) and self._drivers(pod) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        slots, by_driver = self._slots, dict[str, set[Disk]]()
        for disk in slots.disks_of(pod):
            by_driver.setdefault(disk.driver, set()).add(disk)
        absent, full, hopeless = np.zeros((3, len(nodes)), np.bool_)
        for driver, disks in sorted(by_driver.items()):
            if self._is_required(driver):
                lacking = (nodes.counts(slots.installed[driver]) == 0) & ~absent
                yield lacking, Status.unresolvable(f"{driver} CSI driver is not installed on the node")
                absent |= lacking
            if driver in slots.limited:
                over = self._over_limit(pod, driver, disks, nodes) & (nodes.counts(slots.limited[driver]) > 0)
                full |= over
                hopeless |= over & (nodes.counts(slots.limits[driver]) < len(disks))
        yield full & ~hopeless & ~absent, Status.unschedulable(TOO_MANY)
        yield hopeless & ~absent, Status.unresolvable(TOO_MANY)

    def _over_limit(self, pod: Pod, driver: str, disks: set[Disk], nodes: Nodes) -> Mask:
        """A disk that is attached already needs no slot. Even so, the pods' disks alone must be within the limit:
        otherwise a victim's successor would take back the slot that is being freed for a preemptor.
        """
        slots, limits = self._slots, nodes.counts(self._slots.limits[driver])
        unused, unattached = np.full((2, len(nodes)), len(disks))
        for disk in disks:
            pods, attachments = slots.pods.get(disk, {}), slots.attachments.get(disk, {})
            if pods or attachments:
                self.cluster.spend(15 + len(nodes) // 500 + (len(pods) + len(attachments)) // 4, _COUNTING)
                unused -= nodes.named(pods)
                unattached -= nodes.named(pods | attachments)
        used = nodes.counts(slots.used[driver])
        if self.cluster.after_evictions:
            used = used + self._staying_idle(pod, driver, disks, nodes)
            over: Mask = (unused > 0) & (used + unused > limits)
        else:
            over = (unattached > 0) & (nodes.counts(slots.filled[driver]) + unattached > limits)
            over |= (unused > 0) & (used + unused > limits)
        return over | (nodes.counts(slots.uncounted) > 0) if slots.uncounted else over

    def _staying_idle(self, pod: Pod, driver: str, own: set[Disk], nodes: Nodes) -> NDArray[np.int64]:
        """On each node, the disks of others that no pod uses, and that cannot be expected to be detached."""
        slots, counts = self._slots, np.zeros(len(nodes), np.int64)
        nominated, overdue = self.scheduler.nominated_node(pod), self.scheduler.now - DETACH_SECONDS
        for index in np.flatnonzero(
            nodes.counts(slots.filled[driver]) > nodes.counts(slots.used[driver])
        ).tolist():
            name = nodes[index].name
            self.cluster.spend(3 + len(slots.idle.get(name, ())), _COUNTING)
            for disk, idle in slots.idle.get(name, {}).items():
                # After a restart, only the nomination tells that the disk is a victim's.
                leaving = idle.since > overdue and (idle.was_left or name == nominated)
                if disk.driver == driver and not (leaving or disk in own or name in slots.pods.get(disk, ())):
                    counts[index] += 1
        return counts

    def contention(self, pod: Pod) -> Contention | None:
        if not has_storage(pod):
            return None
        limited = any(driver in self._slots.limited for driver in self._drivers(pod))
        return Contention(takes=_SLOTS, avoids_on_node=_SLOTS if limited else ())

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        slots, node = self._slots, pod.node_name
        added = (
            disk
            for disk in (slots.disks_of(pod) if has_storage(pod) else ())
            if slots.pods.get(disk, {}).get(node) == 1 and node not in slots.attachments.get(disk, ())
        )
        for driver in sorted({disk.driver for disk in added}):
            if slots.limited[driver][node] and slots.filled[driver][node] > slots.limits[driver][node]:
                users = [each for each in self.cluster.pods_on(node) if driver in self._drivers(each)]
                yield Clash(f"node {node} is over its limit of attached {driver} volumes", users)

    def _drivers(self, pod: Pod) -> set[str]:
        return {disk.driver for disk in self._slots.disks_of(pod)}

    def _is_required(self, name: str) -> bool:
        driver = self.cluster.get(CsiDriver, name)
        return driver is not None and driver.spec.prevent_pod_scheduling_if_missing

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._note_idle)
        yield from (
            storage_watch(kind, self._note_idle) for kind in (VolumeAttachment, Claim, PersistentVolume)
        )
        yield from (storage_watch(CsiNode), storage_watch(CsiDriver), storage_watch(StorageClass))

    def _note_idle(self, old: Object | None, new: Object | None) -> None:
        self._slots.note_idle(self.scheduler.now)

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD)
        yield On(CsiNode, Change.ADD | Change.DELETE | Change.CONTENT, self._limit_rose)
        yield On(CsiDriver, Change.DELETE | Change.CONTENT, self._no_longer_required)
        for holder in (Pod, VolumeAttachment):
            yield On(
                holder,
                Change.ADD | Change.DELETE,
                self._holder_moved,
                awaits=self._disks_and_drivers,
                touches=self._brought_or_freed,
            )
        for kind in (Claim, PersistentVolume, StorageClass):
            yield On(
                kind,
                Change.ADD | Change.DELETE | Change.CONTENT,
                self._recounted,
                awaits=self._read_and_drivers,
                touches=_changed_and_freed,
            )

    def _disks_and_drivers(self, pod: Pod) -> list[Hashable]:
        return [key for disk in self._slots.disks_of(pod) for key in (disk, disk.driver)]

    def _read_and_drivers(self, pod: Pod) -> list[Hashable]:
        return [*self._slots.read_for(pod), *self._drivers(pod)]

    def _brought_or_freed(self, old: Any, new: Any) -> set[Hashable]:
        """A holder that leaves may free a slot of its drivers. One that comes spares others a slot for its disks."""
        if isinstance(either := new or old, Pod) and len(either.spec.volumes) > MAX_INDEXED_VOLUMES:
            return set() if new else set(self._slots.limited)
        return {disk if new else disk.driver for disk in self._slots.disks_of(new or old)}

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
        return not self._brought_or_freed(old, new).isdisjoint(self._disks_and_drivers(pod))

    def _recounted(self, pod: Pod, old: Object | None, new: Object | None) -> bool:
        return not _changed_and_freed(old, new).isdisjoint(self._read_and_drivers(pod))


def _changed_and_freed(old: Object | None, new: Object | None) -> set[Hashable]:
    return {*((type(each), each.key) for each in (old, new) if each), *FREED_DRIVERS.by(old, new)}
