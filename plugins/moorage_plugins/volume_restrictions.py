"""Volumes that cannot be shared: ReadWriteOncePod claims, and disks that pods name inline."""

from collections.abc import Hashable, Iterable, Set
from typing import Any

from moorage import (
    Change,
    Claim,
    Contention,
    Index,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Status,
    Tallies,
    Watch,
)
from moorage_plugins.support.storage.claims import (
    MAX_INDEXED_VOLUMES,
    READING,
    claim_keys,
    claims_of,
    from_volumes,
    is_its_claim,
    key_of_changed,
    not_found,
)
from moorage_plugins.support.storage.watches import storage_watch

Mount = tuple[tuple[str, ...], bool]  # A disk, and whether the pod may write to it.
DISK_IN_USE = Status.unschedulable("node(s) had no available disk")
CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


# With more Ceph monitors than this, a pod's RBD images are taken to be in every Ceph cluster.
MAX_MONITORS = 256
# Every RBD image is "somewhere", and those of such a pod are "anywhere". Each of the two conflicts with the other.
_OPPOSITE = {"rbd anywhere": "rbd somewhere", "rbd somewhere": "rbd anywhere"}


class VolumesInUse(Index):
    def __init__(self) -> None:
        self.claims: Tallies[str] = Tallies()
        self.mounts: Tallies[Mount] = Tallies()
        self.unfiled: dict[
            str, tuple[str, set[Hashable]]
        ] = {}  # By pod with too many volumes: its node, and all it takes.

    def add(self, pod: Pod, sign: int = 1) -> None:
        if len(pod.spec.volumes) > MAX_INDEXED_VOLUMES:
            if sign > 0:
                self.unfiled[pod.key] = pod.node_name, pod.derived(_taken_as_set)
            else:
                del self.unfiled[pod.key]
        elif pod.spec.volumes:
            self.cluster.spend(2 * len(pod.spec.volumes), "the volumes of the pods in its way")
            for key in claim_keys(pod):
                self.claims.add(key, pod.node_name, sign)
            for mount in _mounts(pod):
                self.mounts.add(mount, pod.node_name, sign)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)

    def follow_status(self, old: Pod, new: Pod) -> None:
        """Its volumes are the same."""


class VolumeRestrictions(Plugin):
    """Gives a ReadWriteOncePod claim to one pod in the cluster, and an inline disk to one writer on a node."""

    def __init__(self) -> None:
        self._in_use = self.cluster.index(VolumesInUse)

    def cached_by_node(self, pod: Pod) -> bool:
        return not (claim_keys(pod) or _mounts(pod))

    def pre_filter(self, pod: Pod) -> Status | None:
        if not (claim_keys(pod) or _mounts(pod)):
            return Status.skip()
        self.cluster.spend(2 * len(pod.spec.volumes), READING)
        for key, ephemeral in claim_keys(pod).items():
            if not ephemeral and self.cluster.get(Claim, key) is None:
                return Status.unresolvable(not_found(key))
        return None if _mounts(pod) or self._exclusive(pod) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        clash = nodes.named(self._nodes_of(self._in_use.mounts, _rivals(pod)))
        yield clash, DISK_IN_USE
        if users := self._nodes_of(self._in_use.claims, self._exclusive(pod)):
            # Victims come from one node, so evictions help only on a node that holds all the users.
            here = nodes.named(users if len(users) == 1 else ())
            yield here & ~clash, Status.unschedulable(CLAIM_IN_USE)
            yield ~here & ~clash, Status.unresolvable(CLAIM_IN_USE)

    def contention(self, pod: Pod) -> Contention | None:
        if not (takes := _taken(pod)):
            return None
        return Contention(takes, avoids_on_node=_rivals(pod), avoids_anywhere=self._exclusive(pod))

    def _nodes_of(self, tallies: Tallies[Any], keys: Set[Hashable]) -> set[str]:
        self.cluster.spend(len(self._in_use.unfiled) * (1 + len(keys) // 16), READING)
        names = {node for node, taken in self._in_use.unfiled.values() if not taken.isdisjoint(keys)}
        for key in keys:
            self.cluster.spend(2 + len(tally := tallies[key]) // 8, READING)
            names.update(name for name, _ in tally.items())
        return names

    def _exclusive(self, pod: Pod) -> set[str]:
        claims = claims_of(self.cluster, pod)
        self.cluster.spend(sum(len(claim.spec.access_modes) for claim in claims) // 32, READING)
        return {claim.key for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes}

    def watches(self) -> Iterable[Watch[Any]]:
        yield storage_watch(Claim)

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Pod,
            Change.DELETE,
            self._user_left,
            awaits=lambda pod: [*claim_keys(pod), *_rivals(pod)],
            touches=lambda old, new: _taken(old) if old else (),
        )
        yield On(
            Claim, Change.ADD, is_its_claim, awaits=lambda pod: [*claim_keys(pod)], touches=key_of_changed
        )
        yield On(Node, Change.ADD, lambda pod, old, new: bool(_mounts(pod)))

    def _user_left(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None or not old.spec.volumes:
            return False
        self.cluster.spend(len(old.spec.volumes) + len(pod.spec.volumes), READING)
        return not (self._exclusive(pod) | _rivals(pod)).isdisjoint(_taken(old))


def _taken(pod: Pod) -> tuple[Hashable, ...]:
    return (*claim_keys(pod), *_mounts(pod)) if pod.spec.volumes else ()


def _taken_as_set(pod: Pod) -> set[Hashable]:
    return set(_taken(pod))


def _mounts(pod: Pod) -> list[Mount]:
    return from_volumes(pod, _read_mounts) if pod.spec.volumes else []


def _read_mounts(pod: Pod) -> list[Mount]:
    mounts: list[Mount] = []
    images = []
    for volume in pod.spec.volumes:
        if gce := volume.gce_persistent_disk:
            mounts.append((("gce", gce.pd_name), not gce.read_only))
        elif ebs := volume.aws_elastic_block_store:
            mounts.append((("ebs", ebs.volume_id), True))  # Not even readers can share one.
        elif iscsi := volume.iscsi:
            mounts.append((("iscsi", iscsi.iqn), not iscsi.read_only))
        elif volume.rbd:
            images.append(volume.rbd)
    too_many = images and sum(len(rbd.monitors or ()) for rbd in images) > MAX_MONITORS
    for rbd in images:
        # Two images of one name are the same if they have a monitor in common.
        disks: list[tuple[str, ...]] = (
            [("rbd anywhere",)] if too_many else [("rbd", each) for each in rbd.monitors or ()]
        )
        mounts += (((*disk, rbd.pool, rbd.image), not rbd.read_only) for disk in (*disks, ("rbd somewhere",)))
    return mounts


def _rivals(pod: Pod) -> set[Mount]:
    """The mounts that keep the pod off a node: a writer of any of its disks, or a reader of one that it writes."""
    return {
        ((_OPPOSITE.get(kind, kind), *name), other)
        for (kind, *name), writes in _mounts(pod)
        for other in (True, not writes)
    }
