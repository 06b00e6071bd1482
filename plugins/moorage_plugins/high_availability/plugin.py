"""`moorage.dev/ha`: placing a group so that it survives the loss of a node, a rack or a zone."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from moorage import (
    Change,
    Contention,
    Groups,
    Metadata,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Quorum,
    Refusal,
    Scores,
    StatefulSet,
    Status,
    Tally,
    Watch,
    Workload,
)
from moorage_plugins.high_availability.volume_ties import VolumeTies
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import (
    HA,
    HA_KEY,
    HA_REPLICAS,
    Malformed,
    is_off,
    read_count,
    read_ha,
    read_key,
    refusing_malformed,
)
from moorage_plugins.support.domains import Cap, cap_events, over_cap, own_revision, tallies_to_rank

NO_CAP = 2**31


class HighAvailability(Plugin):
    """Caps a group's members in each domain, and among the allowed domains prefers the emptiest."""

    reads = (HA, HA_KEY, HA_REPLICAS)

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._ties = self.cluster.index(VolumeTies)

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        return None if rule_of(pod) is None else HA

    @classmethod
    def group_named_by(cls, metadata: Metadata) -> tuple[str, str] | None:
        return ("label", name) if (name := tidb.group_name(metadata.labels)) else None

    @classmethod
    def group_quorum_of(cls, pod: Pod, workloads: Sequence[Workload]) -> Quorum | None:
        size, rule, needs_majority = None, rule_of(pod), False
        with suppress(Malformed):
            size = _stated_size(pod, workloads)
        with suppress(Malformed):
            needs_majority = rule is not None and read_ha(rule) is None
        return Quorum(size, needs_majority) if size or rule else None

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        rule = rule_of(pod)
        if rule is None:
            return Status.skip()
        read_ha(rule)
        self._key(pod)
        if self._size(pod) is None:
            source = (
                f"TidbCluster {tidb.cluster_key(pod)}" if _is_tidb(pod) else "a workload that Moorage knows"
            )
            group = self._groups.of(pod)
            return Status.unresolvable(
                f"{HA} needs the size of {group}: set {HA_REPLICAS}, or let {source} give it"
            )
        return None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        for cap, members in self._caps(pod):
            yield from over_cap(cap, nodes, members, own_revision(self._groups, pod, members))

    def contention(self, pod: Pod) -> Contention | None:
        group = (self._groups.of(pod),)
        return Contention(group, avoids_anywhere=group if self.requirement(pod) else ())

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        key = self._key(pod)
        for members in tallies_to_rank(self._groups, pod, self._members(pod, key)):
            yield nodes.domain_counts(members, key)

    def reserve(self, pod: Pod, node: Node) -> None:
        if rule_of(pod) is None or not self._ties.is_tied(pod, self._key(pod)):
            return
        for cap, members in self._rule_caps(pod):
            held = self.cluster.only(node.name).domain_counts(members, cap.key)[0]
            if held > cap.most:
                domain = f"{cap.key}={node.labels.get(cap.key)}"
                note = f"Its volume is in {domain}, which now holds {held:.0f}{cap.of} members; {cap.rule}"
                self.scheduler.warn(pod, "HighAvailabilityCapExceeded", note)

    def _caps(self, pod: Pod) -> Iterable[tuple[Cap, Tally]]:
        """A member is always let back in where its data is."""
        for cap, members in self._rule_caps(pod):
            tied = self._ties.is_tied(pod, cap.key)
            yield (cap._replace(most=NO_CAP) if tied else cap), members

    def _rule_caps(self, pod: Pod) -> Iterable[tuple[Cap, Tally]]:
        size, rule = self._size(pod), rule_of(pod)
        if size is None or rule is None:
            return
        copies, key = read_ha(rule), self._key(pod)
        members = self._members(pod, key)
        if copies is None:
            most = max(1, (size - 1) // 2)
            why = f"quorum allows {most}"
        elif size < copies:
            most, why = NO_CAP, ""
        elif self._domains_in_use(members, key) < copies:
            most, why = 1, f"copies={copies} allows 1 until {copies} domains hold a member"
        else:
            most = math.ceil(size / copies)
            why = f"copies={copies} allows {most}"
        yield Cap(key, most, why, of=f" of {size}"), members

    def _domains_in_use(self, members: Tally, key: str) -> int:
        return int(np.count_nonzero(self.cluster.nodes.domain_totals(members, key)[1:]))

    def _key(self, pod: Pod) -> str:
        if HA_KEY in pod.annotations:
            return read_key(HA_KEY, pod.annotations[HA_KEY])
        cluster = tidb.cluster_of(self.cluster, pod)
        if cluster and cluster.annotations.get(tidb.HA_KEY):
            return read_key(tidb.HA_KEY, cluster.annotations[tidb.HA_KEY])
        return "kubernetes.io/hostname"

    def _size(self, pod: Pod) -> int | None:
        if stated := _stated_size(pod, self._groups.workloads(pod)):
            return stated
        if _is_tidb(pod):
            cluster = tidb.cluster_of(self.cluster, pod)
            return cluster.desired(tidb.component_of(pod.labels)) if cluster else None
        return self._groups.desired(pod)

    def _members(self, pod: Pod, key: str) -> Tally:
        """The group's members on each node, less those on their way out, plus those that a volume ties."""
        group = self._groups.of(pod)
        counts, members = self._groups.counts(group), self._groups.members(group)
        leaving: list[str] = []
        absent: dict[str, str] = {}
        for workload in self._groups.workloads(pod):
            if isinstance(workload, StatefulSet):
                leaving += self._groups.surplus(workload)
                absent |= self._ties.absent(workload, members, key)
        absent.pop(pod.name, None)
        if _is_tidb(pod) and (cluster := tidb.cluster_of(self.cluster, pod)):
            names = [*absent, *(each.name for each in members.values())]
            unwanted = cluster.unwanted(tidb.component_of(pod.labels), names)
            leaving = [f"{pod.namespace}/{name}" for name in unwanted]
            absent = {name: node_name for name, node_name in absent.items() if name not in unwanted}
        if leaving or absent:
            counts = counts.copy()
            for member in filter(None, map(members.get, leaving)):
                counts.add(member.node_name, -1)
            for node_name in absent.values():
                counts.add(node_name)
        return counts

    def watches(self) -> Iterable[Watch[Any]]:
        yield tidb.WATCH
        yield from (Watch(watch.kind, needed_by=watch.needed_by) for watch in self._ties.watches())

    def events(self) -> Iterable[On[Any]]:
        yield from cap_events(self._groups, self._sound_caps)
        yield from self._ties.events()
        yield On(Pod, Change.ADD | Change.LABELS | Change.OWNER, self._may_lift_the_first_cap)
        yield On(tidb.TidbCluster, Change.ANY, self._tidb_resized)
        for watch in self._groups.watches():
            yield On(watch.kind, Change.CONTENT | Change.ANNOTATIONS, self._resized)

    def _sound_caps(self, pod: Pod) -> Iterable[tuple[Cap, Tally]]:
        try:
            return list(self._caps(pod))
        except Malformed:
            return ()

    def _may_lift_the_first_cap(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """With `copies`, a member that settles in the Kth domain raises the cap of all."""
        group = self._groups.of(pod)
        joined = (
            new is not None and self._groups.of(new) == group and not (old and self._groups.of(old) == group)
        )
        return joined and any(
            cap.rule.startswith("copies") and cap.most > 1 for cap, _ in self._sound_caps(pod)
        )

    def _resized(self, pod: Pod, old: Workload | None, new: Workload | None) -> bool:
        if old is None or new is None:
            return False
        before, after = ((self._groups.of_workload(each), *_sizing(each)) for each in (old, new))
        concerned = self._groups.of(pod) in (before[0], after[0]) or new is self._groups.workload(pod)
        return concerned and before != after

    def _tidb_resized(self, pod: Pod, old: tidb.TidbCluster | None, new: tidb.TidbCluster | None) -> bool:
        before, after = (
            (each and (each.spec, each.status.pd, each.status.tikv, each.annotations)) for each in (old, new)
        )
        return new is not None and new is tidb.cluster_of(self.cluster, pod) and before != after


def rule_of(pod: Pod) -> str | None:
    rule = pod.annotations.get(HA, tidb.HA_RULES.get(tidb.component_of(pod.labels)))
    return None if rule is None or is_off(rule) else rule


def _stated_size(pod: Pod, workloads: Sequence[Workload]) -> int | None:
    """A workload's own annotation wins, since it can be changed without a rollout."""
    for each in (*workloads, pod):
        if HA_REPLICAS in each.annotations:
            return read_count(HA_REPLICAS, each.annotations[HA_REPLICAS])
    return None


def _is_tidb(pod: Pod) -> bool:
    return tidb.component_of(pod.labels) in tidb.HA_RULES


def _sizing(workload: Workload) -> tuple[object, ...]:
    wanted = workload.ordinals if isinstance(workload, StatefulSet) else workload.desired
    return wanted, workload.annotations.get(HA_REPLICAS)
