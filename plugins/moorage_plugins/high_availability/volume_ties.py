"""StatefulSet members whose bound volumes tie them to one domain, whether or not they run."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from moorage import Change, Groups, Index, Node, On, Pod, StatefulSet, Watch, split_ordinal
from moorage_plugins.support.storage.objects import Claim, PersistentVolume
from moorage_plugins.support.storage.zones import outside, zones_of


class VolumeTies(Index):
    """Only the claims from `volumeClaimTemplates` tie a member: any other is shared by the whole set."""

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._bound: dict[str, dict[int, str]] = {}  # Names of volumes, by their claim's stem and ordinal.

    def is_tied(self, pod: Pod, key: str) -> bool:
        workload = self._groups.workload(pod)
        if not (isinstance(workload, StatefulSet) and workload.spec.volume_claim_templates):
            return False
        ordinal = split_ordinal(pod.name)[1]
        return ordinal is not None and self._anchor(self._volumes(workload, ordinal), key) is not None

    def absent(self, workload: StatefulSet, members: Container[str], key: str) -> dict[str, str]:
        """By name, its pods that are tied but not among `members`, each with a node of its domain."""
        if not workload.spec.volume_claim_templates:
            return {}
        unplaced = self._unplaced(workload, members)
        return {name: node for name, volumes in unplaced if (node := self._anchor(volumes, key))}

    def events(self) -> Iterator[On[Any]]:
        """What may tie the refused pod, or untie a member that is in its way."""
        yield On(Claim, Change.ANY, self._rebound)
        yield On(PersistentVolume, Change.ANY, self._volume_moved)
        yield On(Node, Change.ADD | Change.DELETE | Change.LABELS, self._reach_changed)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Claim, self._claim_changed, needed_by=self._may_have_ties)
        yield Watch(PersistentVolume, needed_by=self._may_have_ties)

    def _may_have_ties(self, pod: Pod) -> bool:
        return any(each.spec.volume_claim_templates for each in self._sets(pod))

    def _sets(self, pod: Pod) -> list[StatefulSet]:
        return [each for each in self._groups.workloads(pod) if isinstance(each, StatefulSet)]

    def _unplaced(
        self, workload: StatefulSet, members: Container[str]
    ) -> Iterator[tuple[str, list[PersistentVolume]]]:
        wanted = workload.ordinals
        for ordinal in set().union(*(self._bound.get(stem, ()) for stem in _stems(workload))):
            if f"{workload.key}-{ordinal}" not in members and ordinal in wanted:
                yield f"{workload.name}-{ordinal}", self._volumes(workload, ordinal)

    def _volumes(self, workload: StatefulSet, ordinal: int) -> list[PersistentVolume]:
        names = (self._bound.get(stem, {}).get(ordinal, "") for stem in _stems(workload))
        return [volume for name in names if (volume := self.cluster.get(PersistentVolume, name))]

    def _anchor(self, volumes: list[PersistentVolume], key: str) -> str | None:
        """A node that can use all the volumes, if all such nodes are in one domain."""
        confining = [each for each in volumes if each.spec.node_affinity.required or zones_of(each)]
        if not confining:
            return None
        nodes = self.cluster.nodes
        domains = nodes.label(key)
        usable = ~domains.missing
        for volume in confining:
            usable &= nodes.matching(volume.where) & ~outside(volume, nodes)
        codes = domains.codes[usable]
        return nodes[int(np.argmax(usable))].name if len(codes) and codes.min() == codes.max() else None

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old and old.bound and (split := split_ordinal(old.key))[1] is not None:
            del self._bound[split[0]][split[1]]
            if not self._bound[split[0]]:
                del self._bound[split[0]]
        if new and new.bound and (split := split_ordinal(new.key))[1] is not None:
            self._bound.setdefault(split[0], {})[split[1]] = new.spec.volume_name

    def _rebound(self, pod: Pod, old: Claim | None, new: Claim | None) -> bool:
        claim = new or old
        if claim is None or bool(old and old.bound) == bool(new and new.bound):
            return False
        stem, ordinal = split_ordinal(claim.key)
        concerned = new is None or not new.bound or ordinal == split_ordinal(pod.name)[1]
        return concerned and any(stem in _stems(workload) for workload in self._sets(pod))

    def _volume_moved(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
        volume = new or old
        if volume is None or (old and new and (old.where, old.labels) == (new.where, new.labels)):
            return False
        stems = (stem for workload in self._sets(pod) for stem in _stems(workload))
        return any(volume.name in self._bound.get(stem, {}).values() for stem in stems)

    def _reach_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        nodes, members = [each for each in (old, new) if each], self._groups.members(self._groups.of(pod))
        unplaced = (each for workload in self._sets(pod) for each in self._unplaced(workload, members))
        return any(volume.reaches(node) for _, volumes in unplaced for volume in volumes for node in nodes)


def _stems(workload: StatefulSet) -> list[str]:
    """A member's claims have these keys, followed by its ordinal."""
    templates = workload.spec.volume_claim_templates
    return [f"{workload.namespace}/{each.metadata.name}-{workload.name}" for each in templates]
