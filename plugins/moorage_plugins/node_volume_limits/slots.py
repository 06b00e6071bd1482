"""The attach slots of each CSI driver on each node, and which volumes fill them."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from moorage import Claim, DiskSources, Index, Object, Pod, Tallies, Tally, Watch
from moorage_plugins.support.freed import Freed
from moorage_plugins.support.storage.claims import MAX_INDEXED_VOLUMES, READING, claim_keys
from moorage_plugins.support.storage.objects import CsiNode, PersistentVolume, StorageClass, VolumeAttachment
from moorage_plugins.support.storage.watches import has_storage, storage_watch

_EBS, _AZURE, _CINDER = "ebs.csi.aws.com", "disk.csi.azure.com", "cinder.csi.openstack.org"
_GCE, _PORTWORX = "pd.csi.storage.gke.io", "pxd.portworx.com"
# The drivers that have taken over from in-tree provisioners.
_MIGRATED = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/azure-disk": _AZURE,
    "kubernetes.io/cinder": _CINDER,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/portworx-volume": _PORTWORX,
}

Subject = tuple[type[Object], str]
ByNode = dict[str, int]

FREED_DRIVERS: Freed[str] = Freed(
    "drivers"
)  # Those that got a slot back when a volume turned out to be another.


class Disk(NamedTuple):
    driver: str
    handle: str


@dataclass(slots=True)
class _Source:
    """A claim that placed pods use, or a volume that VolumeAttachments name. Which disk it is may change."""

    disk: Disk | None
    read: tuple[Subject, ...]  # The objects on which that depends, whether they exist or not.
    holders: ByNode


class Idle(NamedTuple):
    """A disk that is attached to a node, where no pod uses it."""

    since: float
    was_left: bool  # Its last pod was seen to go, so it is about to be detached.


class Slots(Index):
    """A volume fills one slot of a node, however many pods and VolumeAttachments hold it there."""

    def __init__(self) -> None:
        self.installed: Tallies[str] = Tallies()  # By driver, as are the next four.
        self.limited: Tallies[str] = Tallies()
        self.limits: Tallies[str] = Tallies()
        self.filled: Tallies[str] = Tallies()
        self.used: Tallies[str] = Tallies()  # The part of `filled` that pods use.
        self.uncounted = Tally()  # Pods with too many volumes to count. Each is taken to fill every slot.
        self.pods: dict[Disk, ByNode] = {}
        self.attachments: dict[Disk, ByNode] = {}
        self.idle: dict[str, dict[Disk, Idle]] = {}  # By node, as `note_idle` last saw them.
        self._unnoted: dict[
            tuple[Disk, str], bool
        ] = {}  # Attached disks that changed, and whether a pod left.
        self._sources: dict[Subject, _Source] = {}
        self._readers: dict[Subject, set[Subject]] = {}

    def disks_of(self, holder: Pod | VolumeAttachment) -> set[Disk]:
        if isinstance(holder, VolumeAttachment):
            return set(filter(None, [self._resolve(_source_of(holder))[0]]))
        self.cluster.spend(3 * len(holder.spec.volumes), READING)
        disks = [self._resolve((Claim, key))[0] for key in claim_keys(holder)]
        return set(filter(None, [*disks, *map(_migrated, holder.spec.volumes)]))

    def read_for(self, pod: Pod) -> set[Subject]:
        """The objects that say which disks its claims are."""
        self.cluster.spend(3 * len(pod.spec.volumes), READING)
        return {each for key in claim_keys(pod) for each in self._resolve((Claim, key))[1]}

    def note_idle(self, now: float) -> None:
        """Call it outside trials, in which a disk may look idle that is not."""
        while self._unnoted:
            (disk, node), was_left = self._unnoted.popitem()
            if node in self.attachments.get(disk, ()) and node not in self.pods.get(disk, ()):
                self.idle.setdefault(node, {}).setdefault(disk, Idle(now, was_left))
            elif self.idle.get(node, {}).pop(disk, None) and not self.idle[node]:
                del self.idle[node]

    def add(self, pod: Pod, sign: int = 1) -> None:
        if not has_storage(pod):
            return
        if len(pod.spec.volumes) > MAX_INDEXED_VOLUMES:
            self.uncounted.add(pod.node_name, sign)
        else:
            self.cluster.spend(6 * len(pod.spec.volumes), "the volumes of the pods in its way")
            for key in claim_keys(pod):
                self._hold((Claim, key), pod.node_name, sign)
            for disk in filter(None, map(_migrated, pod.spec.volumes)):
                self._count(self.pods, disk, pod.node_name, sign)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)

    def follow_status(self, old: Pod, new: Pod) -> None:
        """Its volumes are the same."""

    def watches(self) -> Iterable[Watch[Any]]:
        yield storage_watch(CsiNode, self._limits_changed)
        yield storage_watch(VolumeAttachment, self._attachment_changed)
        yield from (
            storage_watch(kind, self._source_changed) for kind in (Claim, PersistentVolume, StorageClass)
        )

    def __eq__(self, other: object) -> bool:
        of_pods = attrgetter("pods", "used", "uncounted")
        return isinstance(other, Slots) and of_pods(self) == of_pods(other)

    def _resolve(self, subject: Subject) -> tuple[Disk | None, tuple[Subject, ...]]:
        """Its disk, and what was read. Until its volume is known, a claim stands for a disk of its class's driver."""
        kind, key = subject
        if kind is PersistentVolume:
            volume = self.cluster.get(PersistentVolume, key)
            return _of_volume(volume) if volume else None, (subject,)
        if (claim := self.cluster.get(Claim, key)) is None:
            return None, (subject,)
        read = (subject, (PersistentVolume, claim.spec.volume_name))
        if volume := self.cluster.get(PersistentVolume, claim.spec.volume_name):
            return _of_volume(volume), read
        found = self.cluster.get(StorageClass, claim.class_name)
        disk = Disk(_MIGRATED.get(found.provisioner, found.provisioner), f"claim {key}") if found else None
        return disk, (*read, (StorageClass, claim.class_name))

    def _hold(self, subject: Subject, node: str, amount: int) -> None:
        if (source := self._sources.get(subject)) is None:
            source = self._sources[subject] = _Source(*self._resolve(subject), {})
            for each in source.read:
                self._readers.setdefault(each, set()).add(subject)
        _add(source.holders, node, amount)
        if source.disk:
            self._count(self.pods if subject[0] is Claim else self.attachments, source.disk, node, amount)
        if not source.holders:
            del self._sources[subject]
            for each in source.read:
                self._readers[each].remove(subject)
                if not self._readers[each]:
                    del self._readers[each]

    def _count(self, holders: dict[Disk, ByNode], disk: Disk, node: str, amount: int) -> None:
        by_pods = holders is self.pods
        change = _add(holders.setdefault(disk, {}), node, amount)
        if not holders[disk]:
            del holders[disk]
        if not change:
            return
        held_otherwise = node in (self.attachments if by_pods else self.pods).get(disk, ())
        if not held_otherwise:
            self.filled.add(disk.driver, node, change)
        if by_pods:
            self.used.add(disk.driver, node, change)
        if held_otherwise or not by_pods:
            self._unnoted[disk, node] = by_pods

    def _source_changed(self, old: Object | None, new: Object | None) -> None:
        either = new or old
        assert either is not None
        for subject in list(self._readers.get((type(either), either.key), ())):
            source = self._sources[subject]
            if (source.disk, source.read) != self._resolve(subject):
                FREED_DRIVERS.note(old, new, self._recount(subject, source))

    def _recount(self, subject: Subject, source: _Source) -> list[str]:
        """Count its holders under the disk that it now is. Returns the driver that got a slot back, if any."""
        holders, driver = dict(source.holders), source.disk.driver if source.disk else ""
        before = {node: self.filled[driver][node] for node in holders}
        for sign in (-1, 1):
            for node, count in holders.items():
                self._hold(subject, node, sign * count)
        return [driver] if any(self.filled[driver][node] < count for node, count in before.items()) else []

    def _attachment_changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        for each, sign in ((new, 1), (old, -1)):
            if each is not None:
                self._hold(_source_of(each), each.spec.node_name, sign)

    def _limits_changed(self, old: CsiNode | None, new: CsiNode | None) -> None:
        for node, sign in ((old, -1), (new, 1)):
            if node is None:
                continue
            for driver, limit in node.limits.items():
                self.installed.add(driver, node.name, sign)
                if limit is not None:
                    self.limited.add(driver, node.name, sign)
                if limit:
                    self.limits.add(driver, node.name, sign * limit)


def _add(counts: ByNode, node: str, amount: int) -> int:
    """Returns 1 if the node has its first holder now, -1 if it has lost its last, and otherwise 0."""
    before = counts.pop(node, 0)
    if before + amount:
        counts[node] = before + amount
    return bool(before + amount) - bool(before)


def _source_of(attachment: VolumeAttachment) -> Subject:
    return PersistentVolume, attachment.spec.source.persistent_volume_name


def _of_volume(volume: PersistentVolume) -> Disk | None:
    csi = volume.spec.csi
    return Disk(csi.driver, csi.volume_handle) if csi else _migrated(volume.spec)


def _migrated(source: DiskSources) -> Disk | None:
    if ebs := source.aws_elastic_block_store:
        return Disk(_EBS, ebs.volume_id.rpartition("/")[2])  # It may be written aws://zone/id.
    if azure := source.azure_disk:
        return Disk(_AZURE, azure.disk_uri)
    if cinder := source.cinder:
        return Disk(_CINDER, cinder.volume_id)
    if gce := source.gce_persistent_disk:
        return Disk(_GCE, gce.pd_name)
    if portworx := source.portworx_volume:
        return Disk(_PORTWORX, portworx.volume_id)
    return None
