"""`moorage.dev/ha`: placing a group so that it survives the loss of a node, a rack or a zone."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from moorage import (
    Change,
    Finding,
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
from moorage_plugins.high_availability import prefixes
from moorage_plugins.high_availability.claim_ties import Absentee, ClaimTies
from moorage_plugins.high_availability.findings import quorum_at_risk, single_domain
from moorage_plugins.high_availability.set_ties import SetTies
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import (
    HA,
    HA_KEY,
    HA_REPLICAS,
    Malformed,
    read_count,
    read_ha,
    refusing_malformed,
)
from moorage_plugins.support.common import HOST, is_ready
from moorage_plugins.support.domains import (
    Cap,
    Members,
    cap_events,
    cap_exceeded,
    domain_counts,
    domain_totals,
    members_to_rank,
    over_cap,
    rollout_of,
    workload_events,
)
from moorage_plugins.support.high_availability import ranked_keys, rule_of, stated_key
from moorage_plugins.support.wording import count_text, domain_text

NO_CAP = 2**31
_COUNTING = "counting the members of its group"
_RISKS, _REVISION, _ALL = "the risks of a scale-down", "its revision", "all members"  # What a rank counts.


class HighAvailability(Plugin):
    """Caps a group's members in each domain, and among the allowed domains prefers the emptiest."""

    reads = (HA, HA_KEY, HA_REPLICAS)

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._set_ties, self._claim_ties = self.cluster.index(SetTies), self.cluster.index(ClaimTies)
        self._claim_ties.wake = self.scheduler.activate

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

    def cached_by_node(self, pod: Pod) -> bool:
        return rule_of(pod) is None

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        rule = rule_of(pod)
        if rule is None:
            return Status.skip()
        read_ha(rule)
        key = self._key(pod)
        if why := self._groups.why_unsettled(pod):
            return Status.unresolvable(why)
        if self._size(pod) is not None or self._is_tied(pod, key):
            return None
        needs = f"{HA} needs the size of {self._groups.of(pod)}: set {HA_REPLICAS}"
        if why := self._groups.why_unsized(pod):
            return Status.unresolvable(f"{needs}, since {why}")
        source = f"TidbCluster {tidb.cluster_key(pod)}" if _is_tidb(pod) else "a workload that Moorage knows"
        return Status.unresolvable(f"{needs}, or let {source} give it")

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
        for key, _, members in self._rankings(pod):
            yield domain_counts(nodes, members, key)

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        for (key, counted, _), rank in zip(self._rankings(pod), ranks, strict=False):
            if counted != _RISKS:
                yield count_text(node, key, rank, counted == _REVISION)
            elif rank:
                yield f"a scale-down could leave too many in {domain_text(node, key)}"

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        rankings, reasons = self._rankings(pod) if deciding else [], dict[str, str]()
        for key, counted, _ in map(rankings.__getitem__, deciding):
            is_fewest = counted != _RISKS or self._is_emptiest(pod, node, key)
            why = "had the fewest members" if is_fewest else "keeps the set safe through a scale-down"
            reasons.setdefault(key, f"{domain_text(node, key)} {why}")
        return ", ".join(reasons.values())

    def _is_emptiest(self, pod: Pod, node: Node, key: str) -> bool:
        members = self._members(pod, key)
        own = domain_counts(self.cluster.only(node.name), members, key)[0]
        return bool(own <= domain_counts(self.cluster.nodes, members, key).min())

    def topology_keys(self, pod: Pod) -> Iterable[tuple[str, ...]]:
        with suppress(Malformed):
            yield from ((key,) for key in (ranked_keys(self.cluster, pod) if rule_of(pod) else ()))

    def _rankings(self, pod: Pod) -> list[tuple[str, str, Members]]:
        """For each rank, its key, what it counts, and the counts. Safety by the cap's own key comes first."""
        keys = ranked_keys(self.cluster, pod)
        rankings = [(key, _RISKS, [risks]) for key in reversed(keys) if (risks := self._risks(pod, key))]
        for key in keys:
            *revision, every = members_to_rank(self._groups, pod, self._members(pod, key))
            rankings += [*((key, _REVISION, each) for each in revision), (key, _ALL, every)]
        return rankings

    def _risks(self, pod: Pod, key: str) -> Tally | None:
        """Of a scale-down, for a member of a StatefulSet that is a group by itself."""
        workload = self._groups.workload(pod)
        if not isinstance(workload, StatefulSet) or len(self._groups.workloads(pod)) > 1:
            return None
        wanted, ordinal, copies = (
            workload.ordinals,
            split_ordinal(pod.name)[1],
            read_ha(rule_of(pod) or "quorum"),
        )
        if ordinal is None or ordinal not in wanted or not prefixes.needs_care(len(wanted), copies):
            return None
        group, nodes = self._groups.of(pod), self.cluster.all(Node)
        placed, held = self._groups.members(group), self.scheduler.held_node
        tied = (
            self._set_ties.absent(workload, group, key).nodes if workload.spec.volume_claim_templates else {}
        )

        def place_of(position: int) -> tuple[str, str] | None:
            member = placed.get(name := f"{workload.key}-{wanted.start + position}")
            node = nodes.get(member.node_name if member else tied.get(wanted.start + position) or held(name))
            return (node.labels[key], node.name) if node and key in node.labels else None

        return prefixes.risks(ordinal - wanted.start, len(wanted), copies, place_of)

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        yield from single_domain(self.cluster, self._groups, members)
        if (pod := next(filter(rule_of, members), None)) is None:
            return
        try:
            key, voters = self._key(pod), self._staying(pod, members)
            size = self._size(pod) or len(voters)
            if read_ha(rule_of(pod) or "") is None:
                yield from quorum_at_risk(self.cluster, voters, key, size)
            if cap := self._cap(pod, key, self._members(pod, key), size):
                yield from cap_exceeded(self.cluster, cap, voters)
        except Malformed as error:
            if pod.spec.scheduler_name == self.scheduler.profile:
                yield Finding(
                    "rules-ignored", f"{error}. Its members are not judged, and a new one would wait."
                )

    def _staying(self, pod: Pod, members: Sequence[Pod]) -> list[Pod]:
        """Less those that are on their way out, and Jobs' pods beside the members that they prepare."""
        leaving = set(self._leaving(pod))
        staying = [each for each in members if each.key not in leaving]
        return [
            each for each in staying if not (each.controller and each.controller.kind == "Job")
        ] or staying

    def eviction_guards(self, victim: Pod) -> Iterable[Guard]:
        if rule_of(victim) is None or not (quorum := self._groups.quorum(victim)).needs_majority:
            return
        group, size = self._groups.of(victim), quorum.size
        members = self._groups.members(group).values()
        self.cluster.spend(5 + len(members) // 2, _COUNTING)
        with suppress(Malformed):
            size = self._size(victim)
        majority = (
            size // 2 + 1 if size else len(members)
        )  # With no size, any of them may be the last to spare.
        yield Guard(group, members, keep=majority)
        if is_ready(victim):  # One that is starting will have a vote, and has none yet.
            yield Guard((group, "ready"), [each for each in members if is_ready(each)], keep=majority)

    def reserve(self, pod: Pod, node: Node) -> None:
        if rule_of(pod) is None or not self._is_tied(pod, key := self._key(pod)):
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
        if self._is_tied(pod, key):  # A member is always let back in where its data is.
            yield Cap(key, NO_CAP, ""), [Tally()], None
            return
        members = self._members(pod, key)
        if cap := self._cap(pod, key, members):
            yield cap, members, None
        if (held := self._held(pod, key, members)) and (cap := self._cap(pod, key, [*members, held])):
            yield cap, [*members, held], held

    def _cap(self, pod: Pod, key: str, members: Members, size: int | None = None) -> Cap | None:
        size, rule = size or self._size(pod), rule_of(pod)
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
        return stated_key(self.cluster, pod) or HOST

    def _is_tied(self, pod: Pod, key: str) -> bool:
        return self._set_ties.is_tied(pod, key) or self._claim_ties.is_tied(pod, key)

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
        members, placed, corrections = [self._groups.others(pod)], self._groups.members(group), Tally()
        unwanted = self._unwanted(pod)
        for workload in self._groups.workloads(pod):
            if not isinstance(workload, StatefulSet):
                continue
            self.cluster.spend(2, _COUNTING)
            if (
                workload.spec.volume_claim_templates
                and (absent := self._set_ties.absent(workload, group, key)).nodes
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
        for absentee in self._absentees(pod, key):
            corrections.add(absentee.node_name)
        for member in filter(None, map(placed.get, self._leaving(pod))):
            corrections.add(member.node_name, -1)
        return [*members, corrections] if corrections else members

    def _absentees(self, pod: Pod, key: str) -> list[Absentee]:
        if not self._claim_ties.concerns(pod):
            return []
        return self._claim_ties.absent(pod, key, self._size(pod) or 0, self._unwanted(pod))

    def _unwanted(self, pod: Pod) -> Callable[[str], bool] | None:
        """Tells by name which members TiDB's operator is about to remove."""
        cluster = tidb.cluster_of(self.cluster, pod) if _is_tidb(pod) else None
        return cluster.unwanted(tidb.component_of(pod.labels)) if cluster else None

    def _leaving(self, pod: Pod) -> list[str]:
        """The keys of the placed members that are no longer desired."""
        if unwanted := self._unwanted(
            pod
        ):  # The operator decides who goes, and not the StatefulSet's ordinals.
            placed = self._groups.members(self._groups.of(pod))
            self.cluster.spend(2 * len(placed), _COUNTING)
            return [each.key for each in placed.values() if unwanted(each.name)]
        sets = (each for each in self._groups.workloads(pod) if isinstance(each, StatefulSet))
        # If the pod itself is past the set's end, the watch has yet to show a scale-up, and none is leaving.
        stem, ordinal = split_ordinal(pod.key)
        current = (each for each in sets if pod.node_name or each.key != stem or ordinal in each.ordinals)
        return [key for each in current for key in self._groups.surplus(each)]

    def _held(self, pod: Pod, key: str, members: Members) -> Tally:
        """The members that have a hold against the pod, less those that `members` counts for their volumes."""
        held = self.scheduler.held_members(pod)
        if not held or len(members) == 1:
            return held
        nodes, group, untied = self.cluster.nodes, self._groups.of(pod), Tally()
        counted = {each.name for each in self._absentees(pod, key)}
        for other in self.scheduler.held_against(pod, nodes.select(nodes.counts(held) > 0)):
            self.cluster.spend(8, _COUNTING)
            if self._groups.of(other) == group and not (
                other.name in counted or self._set_ties.is_counted(other, group, key)
            ):
                untied.add(other.node_name)
        return untied

    def watches(self) -> Iterable[Watch[Any]]:
        yield tidb.WATCH
        yield from (Watch(watch.kind, needed_by=watch.needed_by) for watch in self._set_ties.watches())

    def events(self) -> Iterable[On[Any]]:
        yield from cap_events(self._groups, self._sound_caps)
        yield from self._set_ties.events()
        yield from self._claim_ties.events()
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
