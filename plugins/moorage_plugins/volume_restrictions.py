"""Volumes that cannot be shared: ReadWriteOncePod claims, and disks that pods name inline."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from moorage import Change, Contention, Index, Node, Nodes, On, Plugin, Pod, Refusal, Status, Tallies, Watch
from moorage_plugins.support.storage.claims import claim_keys, claims_of, is_its_claim, not_found
from moorage_plugins.support.storage.objects import Claim
from moorage_plugins.support.storage.watches import storage_watch

Mount = tuple[tuple[str, ...], bool]  # A disk, and whether the pod may write to it.
DISK_IN_USE = Status.unschedulable("node(s) had no available disk")
CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class VolumesInUse(Index):
    def __init__(self) -> None:
        self.claims: Tallies[str] = Tallies()
        self.mounts: Tallies[Mount] = Tallies()

    def add(self, pod: Pod, sign: int = 1) -> None:
        if pod.spec.volumes:
            for key in claim_keys(pod):
                self.claims.add(key, pod.node_name, sign)
            for mount in _mounts(pod):
                self.mounts.add(mount, pod.node_name, sign)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)


class VolumeRestrictions(Plugin):
    """Gives a ReadWriteOncePod claim to one pod in the cluster, and an inline disk to one writer on a node."""

    def pre_filter(self, pod: Pod) -> Status | None:
        if not pod.spec.volumes:
            return Status.skip()
        for key, ephemeral in claim_keys(pod).items():
            if not ephemeral and self.cluster.get(Claim, key) is None:
                return Status.unresolvable(not_found(key))
        return None if _rivals(pod) or self._exclusive(pod) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        in_use = self.cluster.index(VolumesInUse)
        clash = np.zeros(len(nodes), np.bool_)
        for rival in _rivals(pod):
            clash |= nodes.counts(in_use.mounts[rival]) > 0
        yield clash, DISK_IN_USE
        if users := {name for key in self._exclusive(pod) for name, _ in in_use.claims[key].items()}:
            # Victims come from one node, so evictions help only on a node that holds all the users.
            here = nodes.named(users if len(users) == 1 else ())
            yield here & ~clash, Status.unschedulable(CLAIM_IN_USE)
            yield ~here & ~clash, Status.unresolvable(CLAIM_IN_USE)

    def contention(self, pod: Pod) -> Contention | None:
        if not pod.spec.volumes or not (takes := (*claim_keys(pod), *_mounts(pod))):
            return None
        return Contention(takes, avoids_on_node=_rivals(pod), avoids_anywhere=self._exclusive(pod))

    def _exclusive(self, pod: Pod) -> set[str]:
        claims = claims_of(self.cluster, pod)
        return {claim.key for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes}

    def watches(self) -> Iterable[Watch[Any]]:
        yield storage_watch(Claim)

    def events(self) -> Iterable[On[Any]]:
        yield On(Pod, Change.DELETE, self._user_left)
        yield On(Claim, Change.ADD, is_its_claim)
        yield On(Node, Change.ADD, lambda pod, old, new: bool(_rivals(pod)))

    def _user_left(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None or not old.spec.volumes:
            return False
        return bool(self._exclusive(pod) & claim_keys(old).keys() or _rivals(pod) & set(_mounts(old)))


def _mounts(pod: Pod) -> Iterator[Mount]:
    for volume in pod.spec.volumes:
        if gce := volume.gce_persistent_disk:
            yield ("gce", gce.pd_name), not gce.read_only
        elif ebs := volume.aws_elastic_block_store:
            yield ("ebs", ebs.volume_id), True  # Not even readers can share one.
        elif iscsi := volume.iscsi:
            yield ("iscsi", iscsi.iqn), not iscsi.read_only
        elif rbd := volume.rbd:
            # One monitor in common means the same Ceph cluster.
            yield from (
                (("rbd", each, rbd.pool, rbd.image), not rbd.read_only) for each in rbd.monitors or ()
            )


def _rivals(pod: Pod) -> set[Mount]:
    """Each of its disks with a writer, and with a reader too if the pod writes."""
    return {(disk, other) for disk, writes in _mounts(pod) for other in (True, not writes)}
