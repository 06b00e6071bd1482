"""StatefulSet members whose volumes, bound or being made, tie them to one domain, whether or not they run."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from moorage import (
    Change,
    Claim,
    Group,
    Groups,
    Index,
    Node,
    On,
    Pod,
    StatefulSet,
    Tally,
    Watch,
    split_ordinal,
)
from moorage_plugins.high_availability.anchors import TYING, anchor, bound_volumes, tie_of
from moorage_plugins.support.storage.objects import PersistentVolume

_KEPT_FOR_A_SET = 4  # Pods of one set differ in their group or topology key only during a rollout.


class Absentees:
    """The members of one StatefulSet that are tied but not placed, each counted on a node of its domain."""

    def __init__(self, node_changes: int, unsure: set[int]) -> None:
        self.node_changes = node_changes  # How often any node's labels had changed when this was begun.
        self.tally = Tally()
        self.nodes: dict[int, str] = {}  # By ordinal.
        self.unsure = unsure  # The ordinals to look at again before this is read.

    def settle(self, ordinal: int, node_name: str | None) -> None:
        if former := self.nodes.pop(ordinal, None):
            self.tally.add(former, -1)
        if node_name:
            self.nodes[ordinal] = node_name
            self.tally.add(node_name)
        self.unsure.discard(ordinal)


class SetTies(Index):
    """Only the claims from `volumeClaimTemplates` tie a member: any other is shared by the whole set.

    A member's claims are named by a stem, which is the template's name and the set's, followed by its ordinal.
    """

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._tying: dict[str, dict[int, Claim]] = {}  # Claims, by their stem and ordinal.
        self._claims: dict[
            str, set[tuple[str, int]]
        ] = {}  # The same stems and ordinals, by their volume's name.
        self._absentees: dict[str, dict[tuple[Group, str], Absentees]] = {}  # By set, group and topology key.
        self._node_changes = 0

    def is_tied(self, pod: Pod, key: str) -> bool:
        workload = self._groups.workload(pod)
        if not (isinstance(workload, StatefulSet) and workload.spec.volume_claim_templates):
            return False
        ordinal = split_ordinal(pod.name)[1]
        return ordinal is not None and self._anchor(workload, ordinal, key) is not None

    def absent(self, workload: StatefulSet, group: Group, key: str) -> Absentees:
        """Only the members whose pods or volumes have changed since the last call are looked at."""
        absentees, members = self._kept(workload, group, key), self._groups.members(group)
        for ordinal in list(absentees.unsure):
            away = f"{workload.key}-{ordinal}" not in members and ordinal in workload.ordinals
            absentees.settle(ordinal, self._anchor(workload, ordinal, key) if away else None)
            claims = len(workload.spec.volume_claim_templates) * away
            self.cluster.spend(1 + claims * (30 + len(self.cluster.nodes) // 100), TYING, cached=True)
        return absentees

    def is_counted(self, pod: Pod, group: Group, key: str) -> bool:
        """Whether the last answer of `absent` had it."""
        set_key, ordinal = split_ordinal(pod.key)
        absentees = self._absentees.get(set_key, {}).get((group, key))
        return absentees is not None and ordinal in absentees.nodes

    def add(self, pod: Pod) -> None:
        if self._absentees and (kept := self._absentees.get(pod.key.rpartition("-")[0])):
            _doubt(kept.values(), split_ordinal(pod.key)[1])

    remove = add

    def events(self) -> Iterator[On[Any]]:
        """What may tie the refused pod, or untie a member that is in its way."""
        yield On(Claim, Change.ANY, self._rebound, awaits=self._stems_of_group, touches=_stem_if_rebound)
        yield On(
            PersistentVolume,
            Change.ANY,
            self._volume_moved,
            awaits=self._stems_of_group,
            touches=self._stems_if_moved,
        )
        yield On(Node, Change.ADD | Change.DELETE | Change.LABELS, self._reach_changed)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Claim, self._claim_changed, needed_by=self._may_have_ties)
        yield Watch(PersistentVolume, self._volume_changed, needed_by=self._may_have_ties)
        yield Watch(StatefulSet, self._set_changed)
        yield Watch(Node, self._node_changed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SetTies)  # Pods change only a cache.

    def _kept(self, workload: StatefulSet, group: Group, key: str) -> Absentees:
        kept = self._absentees.setdefault(workload.key, {})
        absentees = kept.get((group, key))
        if absentees is None or absentees.node_changes != self._node_changes:
            absentees = kept[group, key] = Absentees(self._node_changes, self._ordinals(workload))
            if len(kept) > _KEPT_FOR_A_SET:
                del kept[next(iter(kept))]
        return absentees

    def _may_have_ties(self, pod: Pod) -> bool:
        return any(each.spec.volume_claim_templates for each in self._sets(pod))

    def _sets(self, pod: Pod) -> list[StatefulSet]:
        return [each for each in self._groups.workloads(pod) if isinstance(each, StatefulSet)]

    def _stems(self, workload: StatefulSet) -> list[str]:
        templates = workload.spec.volume_claim_templates
        self.cluster.spend(len(templates), TYING)
        return [f"{workload.namespace}/{each.metadata.name}-{workload.name}" for each in templates]

    def _ordinals(self, workload: StatefulSet) -> set[int]:
        """Those that have a tying claim. A set may ask for two billion replicas, so its own range is no guide."""
        bound = [self._tying.get(stem, {}) for stem in self._stems(workload)]
        self.cluster.spend(sum(map(len, bound)) // 16, TYING)
        return set().union(*bound)

    def _claims_of(self, workload: StatefulSet, ordinal: int) -> list[Claim]:
        return [claim for stem in self._stems(workload) if (claim := self._tying.get(stem, {}).get(ordinal))]

    def _anchor(self, workload: StatefulSet, ordinal: int, key: str) -> str | None:
        return anchor(self.cluster, self._claims_of(workload, ordinal), key)

    # Following the cluster.

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old and (numbered := _numbered(old)):
            stem, ordinal = numbered
            del self._tying[stem][ordinal]
            if not self._tying[stem]:
                del self._tying[stem]
            self._claims[old.spec.volume_name].remove(numbered)
            if not self._claims[old.spec.volume_name]:
                del self._claims[old.spec.volume_name]
            self._doubt_owners(stem, ordinal)
        if new and (numbered := _numbered(new)):
            stem, ordinal = numbered
            self._tying.setdefault(stem, {})[ordinal] = new
            self._claims.setdefault(new.spec.volume_name, set()).add(numbered)
            self._doubt_owners(stem, ordinal)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for stem, ordinal in self._claims_if_moved(old, new):
            self._doubt_owners(stem, ordinal)

    def _set_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        if old and not (new and _layout(old) == _layout(new)):
            self._absentees.pop(old.key, None)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._node_changes += not (old and new and old.labels == new.labels)

    def _doubt_owners(self, stem: str, ordinal: int) -> None:
        """The set's name may begin after any dash of the stem."""
        namespace, _, name = stem.partition("/")
        while self._absentees and (name := name.partition("-")[2]):
            _doubt(self._absentees.get(f"{namespace}/{name}", {}).values(), ordinal)

    def _claims_if_moved(
        self, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> set[tuple[str, int]]:
        volume = new or old
        if volume is None or (old and new and (old.where, old.labels) == (new.where, new.labels)):
            return set()
        return self._claims.get(volume.name, set())

    # Hints.

    def _stems_of_group(self, pod: Pod) -> list[str]:
        return [stem for workload in self._sets(pod) for stem in self._stems(workload)]

    def _stems_if_moved(self, old: PersistentVolume | None, new: PersistentVolume | None) -> Iterator[str]:
        return (stem for stem, _ in self._claims_if_moved(old, new))

    def _rebound(self, pod: Pod, old: Claim | None, new: Claim | None) -> bool:
        """Another member's claim can only get in the pod's way by being bound, unless it was being made."""
        numbered = new and _numbered(new)
        if numbered and numbered[1] != split_ordinal(pod.name)[1] and not (old and old.being_made_on):
            return False
        return not set(_stem_if_rebound(old, new)).isdisjoint(self._stems_of_group(pod))

    def _volume_moved(self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
        return not set(self._stems_of_group(pod)).isdisjoint(self._stems_if_moved(old, new))

    def _reach_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        nodes, members = [each for each in (old, new) if each], self._groups.members(self._groups.of(pod))
        for workload in self._sets(pod):
            for ordinal in self._ordinals(workload):
                away = f"{workload.key}-{ordinal}" not in members and ordinal in workload.ordinals
                volumes = bound_volumes(self.cluster, self._claims_of(workload, ordinal)) if away else []
                self.cluster.spend(1 + 4 * len(volumes), TYING)
                made_on = (
                    {claim.being_made_on for claim in self._claims_of(workload, ordinal)} if away else ()
                )
                if any(node.name in made_on or any(each.reaches(node) for each in volumes) for node in nodes):
                    return True
        return False


def _doubt(kept: Iterable[Absentees], ordinal: int | None) -> None:
    if ordinal is not None:
        for absentees in kept:
            absentees.unsure.add(ordinal)


def _numbered(claim: Claim) -> tuple[str, int] | None:
    """The stem and ordinal of a claim that is bound or being made, and whose name ends in a number."""
    stem, ordinal = split_ordinal(claim.key) if claim.bound or claim.being_made_on else ("", None)
    return None if ordinal is None else (stem, ordinal)


def _stem_if_rebound(old: Claim | None, new: Claim | None) -> list[str]:
    before, after = old and _numbered(old), new and _numbered(new)
    return [each[0] for each in (before, after) if each] if tie_of(old) != tie_of(new) else []


def _layout(workload: StatefulSet) -> Hashable:
    return workload.ordinals, tuple(each.metadata.name for each in workload.spec.volume_claim_templates)
