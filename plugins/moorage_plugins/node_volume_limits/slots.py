"""The attach slots of each CSI driver on each node, and which volumes fill them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from moorage import DiskSources, Index, Object, Pod, Tallies, Watch
from moorage_plugins.support.storage.claims import claim_keys
from moorage_plugins.support.storage.objects import (
    Claim,
    CsiNode,
    PersistentVolume,
    StorageClass,
    VolumeAttachment,
)
from moorage_plugins.support.storage.watches import storage_watch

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


class Disk(NamedTuple):
    driver: str
    handle: str


class Needs(NamedTuple):
    disks: frozenset[Disk]
    read: frozenset[Subject]  # The objects on which that depends, whether they exist or not.


class Slots(Index):
    """A volume fills one slot of a node, however many pods and VolumeAttachments hold it there."""

    def __init__(self) -> None:
        self.installed: Tallies[str] = Tallies()  # By driver, as are the next four.
        self.limited: Tallies[str] = Tallies()
        self.limits: Tallies[str] = Tallies()
        self.filled: Tallies[str] = Tallies()
        self.attached: Tallies[str] = Tallies()  # The part of `filled` that outlasts the pods.
        self.holders: Tallies[Disk] = Tallies()
        self.eased: set[str] = set()  # Drivers that got a slot back by the latest change of a storage object.
        self._held: dict[Subject, tuple[Pod | VolumeAttachment, Needs]] = {}
        self._readers: dict[Subject, set[Subject]] = {}

    def needs(self, holder: Pod | VolumeAttachment) -> Needs:
        read: set[Subject] = set()
        if isinstance(holder, Pod):
            disks = [self._of_claim(key, read) for key in claim_keys(holder)]
            disks += map(_migrated, holder.spec.volumes)
        else:
            name = holder.spec.source.persistent_volume_name
            read.add((PersistentVolume, name))
            volume = self.cluster.get(PersistentVolume, name)
            disks = [_of_volume(volume) if volume else None]
        return Needs(frozenset(filter(None, disks)), frozenset(read))

    def add(self, pod: Pod) -> None:
        if pod.spec.volumes:
            self._hold(pod)

    def remove(self, pod: Pod) -> None:
        if pod.spec.volumes:
            self._release((Pod, pod.key))

    def watches(self) -> Iterable[Watch[Any]]:
        yield storage_watch(CsiNode, self._limits_changed)
        yield storage_watch(VolumeAttachment, self._attachment_changed)
        yield from (
            storage_watch(kind, self._source_changed) for kind in (Claim, PersistentVolume, StorageClass)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slots) and self._of_pods() == other._of_pods()

    def _of_pods(self) -> dict[Subject, object]:
        return {subject: held for subject, held in self._held.items() if subject[0] is Pod}

    def _of_claim(self, key: str, read: set[Subject]) -> Disk | None:
        """Until its volume is known, a claim stands for one of its class's driver."""
        read.add((Claim, key))
        claim = self.cluster.get(Claim, key)
        if claim is None:
            return None
        read.add((PersistentVolume, claim.spec.volume_name))
        if volume := self.cluster.get(PersistentVolume, claim.spec.volume_name):
            return _of_volume(volume)
        read.add((StorageClass, claim.class_name))
        if storage_class := self.cluster.get(StorageClass, claim.class_name):
            return Disk(_MIGRATED.get(storage_class.provisioner, storage_class.provisioner), f"claim {key}")
        return None

    def _hold(self, holder: Pod | VolumeAttachment) -> None:
        subject, needs = (type(holder), holder.key), self.needs(holder)
        if needs.disks or needs.read:
            self._held[subject] = (holder, needs)
            self._count(holder, needs, 1)
            for source in needs.read:
                self._readers.setdefault(source, set()).add(subject)

    def _release(self, subject: Subject) -> None:
        if subject in self._held:
            holder, needs = self._held.pop(subject)
            self._count(holder, needs, -1)
            for source in needs.read:
                self._readers[source].remove(subject)
                if not self._readers[source]:
                    del self._readers[source]

    def _count(self, holder: Pod | VolumeAttachment, needs: Needs, sign: int) -> None:
        node = holder.spec.node_name
        for disk in needs.disks:
            before = self.holders[disk][node]
            self.holders.add(disk, node, sign)
            if not (before and before + sign):
                self.filled.add(disk.driver, node, sign)
            if isinstance(holder, VolumeAttachment):
                self.attached.add(disk.driver, node, sign)

    def _recount(self, subject: Subject, holder: Pod | VolumeAttachment | None) -> None:
        before = {}
        if subject in self._held:
            former, needs = self._held[subject]
            node = former.spec.node_name
            before = {(disk.driver, node): self.filled[disk.driver][node] for disk in needs.disks}
        self._release(subject)
        if holder:
            self._hold(holder)
        self.eased |= {
            driver for (driver, node), count in before.items() if self.filled[driver][node] < count
        }

    def _source_changed(self, old: Object | None, new: Object | None) -> None:
        self.eased = set()
        if either := new or old:
            for subject in list(self._readers.get((type(either), either.key), ())):
                self._recount(subject, self._held[subject][0])

    def _attachment_changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        self.eased = set()
        if either := new or old:
            self._recount((VolumeAttachment, either.key), new)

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
