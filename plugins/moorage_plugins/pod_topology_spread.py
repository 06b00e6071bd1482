"""`spec.topologySpreadConstraints`, and the spreading that pods without any get by default."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from moorage import (
    Change,
    Column,
    Groups,
    Mask,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    PodCounts,
    PodSelector,
    Refusal,
    Requirement,
    Scores,
    Selector,
    SpreadConstraint,
    Status,
    Tally,
)
from moorage_plugins.node_affinity import selected, selects
from moorage_plugins.support.siblings import Siblings
from moorage_plugins.taint_toleration import forbidden, tolerates

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"
HOST = "kubernetes.io/hostname"
SYSTEM_DEFAULTS = (
    SpreadConstraint(topology_key=HOST, max_skew=3, when_unsatisfiable=SOFT),
    SpreadConstraint(topology_key="topology.kubernetes.io/zone", max_skew=5, when_unsatisfiable=SOFT),
)
SKEWED = Status.unschedulable("node(s) didn't match pod topology spread constraints")
UNLABELLED = Status.unresolvable(f"{SKEWED.reason} (missing required label)")


class Spread(NamedTuple):
    constraint: SpreadConstraint
    selector: PodSelector | None  # None selects no pod.

    def counts(self, pod: Pod | None) -> bool:
        return bool(pod and self.selector and not pod.terminating and self.selector.matches(pod))


class PodTopologySpread(Plugin):
    """Limits, or discourages, the difference between the fullest and the emptiest domain."""

    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[SpreadConstraint, ...] = ()

    def __init__(self) -> None:
        if self.defaulting_type == "System" and self.default_constraints:
            raise ValueError("defaultConstraints need defaultingType: List")
        _check(self.default_constraints)
        self._defaults = SYSTEM_DEFAULTS if self.defaulting_type == "System" else self.default_constraints
        self._hard_defaults = any(each.when_unsatisfiable == HARD for each in self._defaults)
        self._counts, self._siblings = self.cluster.index(PodCounts), self.cluster.index(Siblings)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        spreads = self._spreads(pod, HARD)
        if not spreads:
            return
        everywhere, undecided = self.cluster.nodes, np.ones(len(nodes), np.bool_)
        labelled = _having_keys(everywhere, spreads)
        for spread in spreads:
            constraint = spread.constraint
            domains, own = everywhere.label(constraint.topology_key), nodes.label(constraint.topology_key)
            eligible = _eligible(pod, everywhere, constraint, labelled)
            pods = self._by_domain(self._tally(spread), constraint, eligible)
            existing = pods[_in_use(domains, eligible)]
            fewest = existing.min() if len(existing) >= max(constraint.min_domains, 1) else 0
            skewed = (pods + spread.counts(pod) - fewest > constraint.max_skew)[own.codes] & ~own.missing
            yield own.missing & undecided, UNLABELLED
            yield skewed & undecided, SKEWED
            undecided &= ~(own.missing | skewed)  # The first constraint that it breaks gives a node's reason.

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        spreads = self._spreads(pod, SOFT)
        if not spreads:
            return None
        # The system's defaults still spread over hosts where there are no zones.
        lenient = self._defaults is SYSTEM_DEFAULTS and not pod.spec.topology_spread_constraints
        labelled = _having_keys(self.cluster.nodes, [] if lenient else spreads)
        scored = nodes.take(labelled)
        if not scored.any():
            return np.zeros(len(nodes))
        crowding = np.floor(sum(self._crowding(pod, nodes, each, labelled, scored) for each in spreads) + 0.5)
        compared = crowding[scored]
        least, most = compared.min(), compared.max()
        scores: Scores = np.floor((most + least - crowding) * 100 / most) * scored if most else 100 * scored
        return scores

    def _crowding(self, pod: Pod, nodes: Nodes, spread: Spread, labelled: Mask, scored: Mask) -> Scores:
        """A pod weighs more where there are many domains, and a larger maxSkew waters the difference down."""
        constraint, tally = spread.constraint, self._tally(spread)
        own = nodes.label(constraint.topology_key)
        if constraint.topology_key == HOST:
            weight = math.log(np.count_nonzero(scored) + 2)
            crowding: Scores = (nodes.counts(tally) * weight + (constraint.max_skew - 1)) * ~own.missing
            return crowding
        pods = self._by_domain(tally, constraint, _eligible(pod, self.cluster.nodes, constraint, labelled))
        by_domain = pods * math.log(np.count_nonzero(_in_use(own, scored)) + 2) + (constraint.max_skew - 1)
        by_domain[0] = 0
        return by_domain.take(own.codes)

    def _by_domain(self, tally: Tally, constraint: SpreadConstraint, eligible: Mask) -> Scores:
        everywhere = self.cluster.nodes
        if np.count_nonzero(eligible) == len(eligible):
            return everywhere.domain_totals(tally, constraint.topology_key)
        return everywhere.label(constraint.topology_key).totals(everywhere.counts(tally) * eligible)

    def _spreads(self, pod: Pod, kind: str) -> list[Spread]:
        if own := pod.spec.topology_spread_constraints:
            return [Spread(each, _selector(pod, each)) for each in own if each.when_unsatisfiable == kind]
        if kind == HARD and not self._hard_defaults:
            return []
        siblings = self._siblings.selector(pod)
        if not siblings.requirements:
            return []
        selector = PodSelector(siblings, frozenset([pod.namespace]))
        return [Spread(each, selector) for each in self._defaults if each.when_unsatisfiable == kind]

    def _tally(self, spread: Spread) -> Tally:
        if spread.selector is None or not spread.selector.labels.requirements:
            return Tally()  # As in kube-scheduler, an empty selector counts no pod.
        return self._counts.matching(spread.selector, terminating=False)

    def events(self) -> Iterable[On[Any]]:
        yield On(Pod, Change.ADD | Change.DELETE | Change.LABELS | Change.TERMINATING, self._count_changed)
        yield On(Node, Change.ADD | Change.DELETE | Change.LABELS | Change.TAINTS, self._domains_changed)
        if self._hard_defaults:
            for watch in (*self._siblings.watches(), *self.cluster.index(Groups).watches()):
                yield On(watch.kind, Change.ADD | Change.DELETE | Change.CONTENT, _may_change_its_siblings)

    def _count_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return any(spread.counts(old) != spread.counts(new) for spread in self._spreads(pod, HARD))

    def _domains_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        constraints = [spread.constraint for spread in self._spreads(pod, HARD)]

        def part_played(node: Node | None) -> object:
            if node is None or not all(each.topology_key in node.labels for each in constraints):
                return None
            return [(node.labels[each.topology_key], _is_eligible(pod, node, each)) for each in constraints]

        return part_played(old) != part_played(new)


def _selector(pod: Pod, constraint: SpreadConstraint) -> PodSelector | None:
    if constraint.label_selector is None:
        return None
    like_it = Selector.of({key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels})
    return PodSelector(constraint.label_selector.selector & like_it, frozenset([pod.namespace]))


def _having_keys(nodes: Nodes, spreads: list[Spread]) -> Mask:
    keys = {spread.constraint.topology_key for spread in spreads}
    return nodes.matching(Selector(tuple(Requirement(key=key, operator="Exists") for key in sorted(keys))))


def _in_use(domains: Column, among: Mask) -> Mask:
    """By code."""
    in_use = np.zeros(len(domains.values), np.bool_)
    in_use[domains.codes[among]] = True
    return in_use


def _eligible(pod: Pod, nodes: Nodes, constraint: SpreadConstraint, labelled: Mask) -> Mask:
    """The nodes that make up the domains, and whose pods count."""
    if constraint.node_affinity_policy == "Honor" and (allowed := selected(pod, nodes)) is not None:
        labelled = labelled & allowed
    return labelled & ~forbidden(pod, nodes) if constraint.node_taints_policy == "Honor" else labelled


def _is_eligible(pod: Pod, node: Node, constraint: SpreadConstraint) -> bool:
    return (constraint.node_affinity_policy != "Honor" or selects(pod, node)) and (
        constraint.node_taints_policy != "Honor" or tolerates(pod, node)
    )


def _may_change_its_siblings(pod: Pod, old: Any, new: Any) -> bool:
    return not pod.spec.topology_spread_constraints and (new or old).namespace == pod.namespace


def _check(constraints: tuple[SpreadConstraint, ...]) -> None:
    for each in constraints:
        if each.max_skew < 1 or not each.topology_key or each.when_unsatisfiable not in (HARD, SOFT):
            raise ValueError(
                f"defaultConstraints: each needs a maxSkew above 0, a topologyKey, and {HARD} or {SOFT}"
            )
        if each.label_selector is not None:
            raise ValueError("defaultConstraints: leave out labelSelector, which is worked out for each pod")
    if len({(each.topology_key, each.when_unsatisfiable) for each in constraints}) < len(constraints):
        raise ValueError("defaultConstraints: two have the same topologyKey and whenUnsatisfiable")
