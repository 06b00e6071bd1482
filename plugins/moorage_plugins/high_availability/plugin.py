"""`moorage.dev/ha`: placing a group so that it survives the loss of a node, a rack or a zone."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from moorage import (
    Change,
    Groups,
    Guard,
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
    split_ordinal,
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
from moorage_plugins.support.common import HOST, ZONE, is_ready
from moorage_plugins.support.domains import (
    Cap,
    Members,
    cap_events,
    domain_counts,
    domain_totals,
    members_to_rank,
    over_cap,
    rollout_of,
    workload_events,
)
from moorage_plugins.support.wording import count_text, domain_text

NO_CAP = 2**31
_COUNTING = "counting the members of its group"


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
        refused = None
        for cap, members, held in self._caps(pod):
            for mask, status in over_cap(
                cap, nodes, members, rollout_of(self._groups, pod, *filter(None, [held]))
            ):
                yield mask if refused is None else mask & ~refused, status  # One reason for each node.
                refused = mask if refused is None else mask | refused

    def contention(self, pod: Pod) -> None:
        """Evicting a member gains nothing, and members that have a hold are counted through `held_members`."""

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        for key in self._ranked_keys(pod):
            for members in members_to_rank(self._groups, pod, self._members(pod, key)):
                yield domain_counts(nodes, members, key)

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        for (key, of_revision), rank in zip(self._ranked_by(pod), ranks, strict=False):
            yield count_text(node, key, rank, of_revision)

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        ranked_by = self._ranked_by(pod) if deciding else []
        keys = dict.fromkeys(ranked_by[at][0] for at in deciding)
        return ", ".join(f"{domain_text(node, key)} had the fewest members" for key in keys)

    def topology_keys(self, pod: Pod) -> Iterable[tuple[str, ...]]:
        with suppress(Malformed):
            yield from ((key,) for key in (self._ranked_keys(pod) if rule_of(pod) else ()))

    def _ranked_keys(self, pod: Pod) -> list[str]:
        """With no key the cap is by node, so that a cluster of one zone will do. Zones then rank first."""
        stated = self._stated_key(pod)
        return [stated] if stated else [ZONE, HOST] if ZONE in self.cluster.node_label_keys else [HOST]

    def _ranked_by(self, pod: Pod) -> list[tuple[str, bool]]:
        """For each rank, its key and whether it counts only the pod's own revision."""
        counted = {
            key: members_to_rank(self._groups, pod, self._members(pod, key)) for key in self._ranked_keys(pod)
        }
        return [(key, each is not members[-1]) for key, members in counted.items() for each in members]

    def eviction_guards(self, victim: Pod) -> Iterable[Guard]:
        if rule_of(victim) is None or not (quorum := self._groups.quorum(victim)).needs_majority:
            return
        group, size = self._groups.of(victim), quorum.size
        members = self._groups.members(group).values()
        self.cluster.spend(5 + len(members) // 2, _COUNTING)
        with suppress(Malformed):
            size = self._size(victim)
        majority = (size or len(members)) // 2 + 1
        yield Guard(group, members, keep=majority)
        if is_ready(victim):  # One that is starting will have a vote, and has none yet.
            yield Guard((group, "ready"), [each for each in members if is_ready(each)], keep=majority)

    def reserve(self, pod: Pod, node: Node) -> None:
        if rule_of(pod) is None or not self._ties.is_tied(pod, key := self._key(pod)):
            return
        members = self._members(pod, key)
        count = domain_counts(self.cluster.only(node.name), members, key)[0]
        if (cap := self._cap(pod, key, members)) and count > cap.most:
            domain = f"{key}={node.labels.get(key)}"
            note = f"Its volume is in {domain}, which now holds {count:.0f}{cap.of} members; {cap.rule}"
            self.scheduler.warn(pod, "HighAvailabilityCapExceeded", note)

    def _caps(self, pod: Pod) -> Iterator[tuple[Cap, Members, Tally | None]]:
        """The cap with the members that it counts, and then again with those that have a hold among them.

        The pod must pass both, since under `copies` a held member may also raise the cap, and may never come.
        """
        key = self._key(pod)
        if self._ties.is_tied(pod, key):  # A member is always let back in where its data is.
            yield Cap(key, NO_CAP, ""), [Tally()], None
            return
        members = self._members(pod, key)
        if cap := self._cap(pod, key, members):
            yield cap, members, None
        if (held := self._held(pod, key, members)) and (cap := self._cap(pod, key, [*members, held])):
            yield cap, [*members, held], held

    def _cap(self, pod: Pod, key: str, members: Members) -> Cap | None:
        size, rule = self._size(pod), rule_of(pod)
        if size is None or rule is None:
            return None
        copies = read_ha(rule)
        if copies is None:
            most = max(1, (size - 1) // 2)
            why = f"quorum allows {most}"
        elif size < copies:
            most, why = NO_CAP, ""
        elif np.count_nonzero(domain_totals(self.cluster.nodes, members, key)[1:]) < copies:
            most, why = 1, f"copies={copies} allows 1 until {copies} domains hold a member"
        else:
            most = math.ceil(size / copies)
            why = f"copies={copies} allows {most}"
        return Cap(key, most, why, of=f" of {size}")

    def _key(self, pod: Pod) -> str:
        return self._stated_key(pod) or HOST

    def _stated_key(self, pod: Pod) -> str | None:
        if HA_KEY in pod.annotations:
            return read_key(HA_KEY, pod.annotations[HA_KEY])
        cluster = tidb.cluster_of(self.cluster, pod)
        if cluster and cluster.annotations.get(tidb.HA_KEY):
            return read_key(tidb.HA_KEY, cluster.annotations[tidb.HA_KEY])
        return None

    def _size(self, pod: Pod) -> int | None:
        if stated := _stated_size(pod, self._groups.workloads(pod)):
            return stated
        if _is_tidb(pod):
            cluster = tidb.cluster_of(self.cluster, pod)
            return cluster.desired(tidb.component_of(pod.labels)) if cluster else None
        return self._groups.desired(pod)

    def _members(self, pod: Pod, key: str) -> Members:
        """The group's placed members, less those on their way out, plus the absent ones that a volume ties."""
        group = self._groups.of(pod)
        members, placed, corrections = [self._groups.counts(group)], self._groups.members(group), Tally()
        cluster = tidb.cluster_of(self.cluster, pod) if _is_tidb(pod) else None
        unwanted = cluster and cluster.unwanted(tidb.component_of(pod.labels))
        leaving: list[str] = []
        for workload in self._groups.workloads(pod):
            if not isinstance(workload, StatefulSet):
                continue
            self.cluster.spend(2, _COUNTING)
            leaving += self._groups.surplus(workload)
            if (
                workload.spec.volume_claim_templates
                and (absent := self._ties.absent(workload, group, key)).nodes
            ):
                self.cluster.spend(10 + len(self.cluster.nodes) // 500, _COUNTING)
                members.append(absent.tally)
                stem, ordinal = split_ordinal(pod.key)
                left_out = {ordinal} if stem == workload.key else set()
                if unwanted:
                    self.cluster.spend(2 * len(absent.nodes), _COUNTING)
                    left_out.update(each for each in absent.nodes if unwanted(f"{workload.name}-{each}"))
                for each in absent.nodes.keys() & left_out:
                    corrections.add(absent.nodes[each], -1)
        if unwanted:  # The operator decides who goes, and not the StatefulSet's ordinals.
            self.cluster.spend(2 * len(placed), _COUNTING)
            leaving = [each.key for each in placed.values() if unwanted(each.name)]
        for member in filter(None, map(placed.get, leaving)):
            corrections.add(member.node_name, -1)
        return [*members, corrections] if corrections else members

    def _held(self, pod: Pod, key: str, members: Members) -> Tally:
        """The members that have a hold against the pod, less those that `members` counts for their volumes."""
        held = self.scheduler.held_members(pod)
        if not held or len(members) == 1:
            return held
        nodes, group, untied = self.cluster.nodes, self._groups.of(pod), Tally()
        for other in self.scheduler.held_against(pod, nodes.select(nodes.counts(held) > 0)):
            self.cluster.spend(8, _COUNTING)
            if self._groups.of(other) == group and not self._ties.is_counted(other, group, key):
                untied.add(other.node_name)
        return untied

    def watches(self) -> Iterable[Watch[Any]]:
        yield tidb.WATCH
        yield from (Watch(watch.kind, needed_by=watch.needed_by) for watch in self._ties.watches())

    def events(self) -> Iterable[On[Any]]:
        yield from cap_events(self._groups, self._sound_caps)
        yield from self._ties.events()
        yield On(
            Pod,
            Change.ADD | Change.LABELS | Change.OWNER,
            self._may_lift_the_first_cap,
            awaits=lambda pod: [self._groups.of(pod)],
            touches=lambda old, new: [self._groups.of(new)] if new else [],
        )
        yield tidb.on_change(self._tidb_resized)
        yield from workload_events(self._groups, Change.CONTENT | Change.ANNOTATIONS, self._resized)

    def _sound_caps(self, pod: Pod) -> list[tuple[Cap, Members]]:
        """There are none for a pod with a malformed annotation, which `pre_filter` has refused."""
        try:
            return [(cap, members) for cap, members, _ in self._caps(pod)]
        except Malformed:
            return []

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
        if new is None or not tidb.component_of(pod.labels) or new.key != tidb.cluster_key(pod):
            return False
        self.cluster.spend(
            sum(len(each.failed) + len(each.skipped) for each in new.sizing.components.values()) // 16,
            _COUNTING,
        )
        return old is None or old.sizing != new.sizing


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
    templates = workload.spec.volume_claim_templates if isinstance(workload, StatefulSet) else ()
    return wanted, workload.annotations.get(HA_REPLICAS), templates
