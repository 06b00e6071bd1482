"""Volumes that give their zone or region in labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from moorage import Change, Claim, Node, Nodes, On, Plugin, Pod, Refusal, Status, Watch
from moorage_plugins.support.storage.claims import (
    READING,
    claim_keys,
    claims_of,
    is_its_claim,
    key_of_changed,
    names_volume,
    not_found,
    volumes_of,
)
from moorage_plugins.support.storage.objects import PersistentVolume
from moorage_plugins.support.storage.watches import storage_watch
from moorage_plugins.support.storage.zones import outside, zones_of

OTHER_ZONE = Status.unresolvable("node(s) had no available volume zone")


class VolumeZone(Plugin):
    """Keeps a pod in the zones of its volumes."""

    def cached_by_node(self, pod: Pod) -> bool:
        return not claim_keys(pod)

    def pre_filter(self, pod: Pod) -> Status | None:
        zoned = False
        for key in claim_keys(pod):
            self.cluster.spend(4, READING)
            claim = self.cluster.get(Claim, key)
            if claim is None:
                return Status.unresolvable(not_found(key))
            if name := claim.spec.volume_name:
                volume = self.cluster.get(PersistentVolume, name)
                if volume is None:
                    return Status.unresolvable(f'persistentvolume "{name}" not found')
                zoned = zoned or bool(zones_of(volume))
        return None if zoned else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if volumes := volumes_of(self.cluster, pod):
            distinct = {str(zones_of(volume)): volume for volume in volumes}.values()
            self.cluster.spend(3 * len(volumes) + len(distinct) * (30 + len(nodes) // 100), READING)
            yield np.logical_or.reduce([outside(volume, nodes) for volume in distinct]), OTHER_ZONE

    def contention(self, pod: Pod) -> None:
        """No other pod matters to this filter."""

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        for claim in claims_of(self.cluster, pod):
            if volume := self.cluster.get(PersistentVolume, claim.spec.volume_name):
                where = ",".join(f"{key}={'__'.join(values)}" for key, values in zones_of(volume).items())
                words = f"claim {claim.name} is bound to volume {volume.name}, which is in {where}"
                yield from ((node.name, words) for node in nodes.select(outside(volume, nodes)))

    def watches(self) -> Iterable[Watch[Any]]:
        return map(storage_watch, (Claim, PersistentVolume))

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Claim,
            Change.ADD | Change.CONTENT,
            is_its_claim,
            awaits=lambda pod: [*claim_keys(pod)],
            touches=key_of_changed,
        )
        yield On(
            PersistentVolume,
            Change.ADD | Change.LABELS,
            self._volume_moved,
            awaits=self._volume_names,
            touches=key_of_changed,
        )
        yield On(Node, Change.ADD | Change.LABELS, self._node_is_inside, node_local=True)

    def _volume_names(self, pod: Pod) -> list[str]:
        return [claim.spec.volume_name for claim in claims_of(self.cluster, pod)]

    def _volume_moved(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
        if new is None or (old and zones_of(old) == zones_of(new)):
            return False
        return names_volume(self.cluster, pod, new.name)

    def _node_is_inside(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if new is None or self.pre_filter(pod) is not None:
            return False
        return not any(mask.any() for mask, _ in self.filter_nodes(pod, self.cluster.only(new.name)))
