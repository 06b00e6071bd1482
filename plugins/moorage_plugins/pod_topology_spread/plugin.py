"""`spec.topologySpreadConstraints`, and the spreading that pods without any get by default."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple

import numpy as np

from moorage import (
    Change,
    Contention,
    Finding,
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
    Scores,
    Selector,
    SpreadConstraint,
    Status,
    Tally,
)
from moorage_plugins.node_affinity import SELECTING, selected, selection_of, selection_size, selects
from moorage_plugins.pod_topology_spread.siblings import Siblings
from moorage_plugins.support.common import HOST, Floats, array_work, changed_keys, hostnames_are_unique
from moorage_plugins.support.crowding import CROWDING, by_domain, noun_of, worth_moving
from moorage_plugins.support.lookup_keys import KeyChooser, key_choices, keys_of_all, pod_keys
from moorage_plugins.support.wording import domain_text
from moorage_plugins.taint_toleration import forbidden, tolerates

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"
SYSTEM_DEFAULTS = (
    SpreadConstraint(topology_key=HOST, max_skew=3, when_unsatisfiable=SOFT),
    SpreadConstraint(topology_key="topology.kubernetes.io/zone", max_skew=5, when_unsatisfiable=SOFT),
)
SKEWED = Status.unschedulable("node(s) didn't match pod topology spread constraints")
UNLABELLED = Status.unresolvable(f"{SKEWED.reason} (missing required label)")
SPREADING = "its topology spread constraints"
TAINTS = ("taints",)  # The key of an event that changes them. As a tuple, it is no label's key.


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
        self._chooser = KeyChooser()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        spreads = self._spreads(pod, HARD)
        if not spreads:
            return
        everywhere, decided = self.cluster.nodes, np.zeros(len(nodes), np.bool_)
        self.cluster.spend(len(spreads) * array_work(everywhere, 25), SPREADING)
        labelled = _having_keys(everywhere, spreads)
        for spread in spreads:
            constraint = spread.constraint
            own, (pods, fewest) = (
                nodes.label(constraint.topology_key),
                self._counted_by(pod, spread, labelled),
            )
            too_full = pods > constraint.max_skew + fewest - spread.counts(pod)
            too_full[0] = False
            refusals = [] if labelled is None else [(own.missing, UNLABELLED)]
            for refused, status in (*refusals, (too_full.take(own.codes), SKEWED)):
                yield refused & ~decided, status  # The first constraint that it breaks gives a node's reason.
                decided |= refused

    def _counted_by(self, pod: Pod, spread: Spread, labelled: Mask | None) -> tuple[Floats, float]:
        """The pods in each domain, and the number that the skew is measured from."""
        constraint = spread.constraint
        eligible = self._eligible(pod, constraint, labelled)
        pods = self._by_domain(self._tally(spread), constraint, eligible)
        existing = pods[self.cluster.nodes.label(constraint.topology_key).totals(eligible) > 0]
        return pods, existing.min() if len(existing) >= max(constraint.min_domains, 1) else 0

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        spreads = self._spreads(pod, HARD)
        for spread in spreads:
            key, skew = spread.constraint.topology_key, spread.constraint.max_skew
            pods, fewest = self._counted_by(pod, spread, _having_keys(self.cluster.nodes, spreads))
            for node, there in zip(nodes, pods.take(nodes.label(key).codes).tolist(), strict=True):
                if key not in node.labels:
                    yield node.name, f"it spreads by {key}, which the node lacks"
                elif there > skew + fewest - spread.counts(pod):
                    counts = (
                        f"{domain_text(node, key)} has {there:.0f} of the pods, the emptiest {fewest:.0f}"
                    )
                    yield node.name, f"it spreads by {key} with maxSkew {skew}: {counts}"

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        pod, nodes = members[-1], self.cluster.nodes
        for kind in (HARD, SOFT) if pod.spec.topology_spread_constraints else ():
            for spread in (spreads := self._spreads(pod, kind)):
                key, skew = spread.constraint.topology_key, spread.constraint.max_skew
                self.cluster.spend(array_work(nodes, 40) + len(members), SPREADING)
                pods, fewest = self._counted_by(pod, spread, _having_keys(nodes, spreads))
                (codes,) = (pods[1:] > fewest + skew).nonzero()
                if not len(codes):
                    continue
                full = [
                    nodes.label(key).values[code]
                    for code in sorted((codes + 1).tolist(), key=lambda each: -pods[each])
                ]
                own = by_domain(self.cluster, filter(spread.counts, members), key)
                counts = f"{noun_of(key)} {full[0]} has {pods[1:].max():.0f} of the pods and the emptiest {fewest:.0f}"
                if at_fault := worth_moving(own[each] for each in full if each in own):
                    yield Finding(
                        "uneven",
                        f"It spreads by {key} with maxSkew {skew}, but {counts}.",
                        pods=at_fault,
                        keys=(key,),
                        excess=(float((pods[1:] ** 2).sum()),),
                        cause=CROWDING,
                        if_mendable=True,
                    )

    def contention(self, pod: Pod) -> Contention:
        """A pod is kept out of a domain by the pods there that its hard constraints count."""
        spreads = self._spreads(pod, HARD)
        if not spreads:
            return Contention(pod_keys(pod))
        by_node = HOST if hostnames_are_unique(self.cluster.nodes) else None
        on_node = _counting(each for each in spreads if each.constraint.topology_key == by_node)
        anywhere = _counting(each for each in spreads if each.constraint.topology_key != by_node)
        return Contention(pod_keys(pod), keys_of_all(on_node), keys_of_all(anywhere))

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float | None:
        spreads = self._spreads(pod, SOFT)
        if not spreads:
            return None
        self.cluster.spend(len(spreads) * array_work(self.cluster.nodes, 15), SPREADING)
        # The system's defaults still spread over hosts where there are no zones.
        lenient = self._defaults is SYSTEM_DEFAULTS and not pod.spec.topology_spread_constraints
        labelled = _having_keys(self.cluster.nodes, spreads)
        tallied = [(spread.constraint, self._tally(spread)) for spread in spreads]
        if labelled is None and not any(tally for _, tally in tallied):
            return 100  # No pod that it counts runs yet, so all nodes are equal.
        if labelled is None or lenient:
            return self._score(pod, nodes, tallied, None)
        scores, scored = np.zeros(len(nodes)), nodes.take(labelled)
        if scored.any():
            scores[scored] = self._score(pod, nodes.select(scored), tallied, labelled)
        return scores

    def _score(
        self, pod: Pod, nodes: Nodes, tallied: list[tuple[SpreadConstraint, Tally]], labelled: Mask | None
    ) -> Scores | float:
        crowding = self._crowding(pod, nodes, *tallied[0], labelled)
        for constraint, tally in tallied[1:]:
            crowding += self._crowding(pod, nodes, constraint, tally, labelled)
        least, most = (math.floor(crowding[at] + 0.5) for at in (crowding.argmin(), crowding.argmax()))
        if least == most:
            return 100
        scores: Scores = np.floor((most + least - np.floor(crowding + 0.5)) * 100 / most)
        return scores

    def _crowding(
        self, pod: Pod, nodes: Nodes, constraint: SpreadConstraint, tally: Tally, labelled: Mask | None
    ) -> Floats:
        """A pod weighs more where there are many domains, and a larger maxSkew waters the difference down."""
        key, allowance, everywhere = constraint.topology_key, constraint.max_skew - 1, self.cluster.nodes
        if key == HOST:
            crowding = nodes.counts(tally) * math.log(len(nodes) + 2) + allowance
            unnamed = everywhere.cached((Spread, HOST), lambda every: every.label(HOST).missing)
            return crowding * ~nodes.take(unnamed) if np.count_nonzero(unnamed) else crowding
        own = nodes.label(key)
        pods = self._by_domain(tally, constraint, self._eligible(pod, constraint, labelled))
        by_domain = pods * math.log(np.count_nonzero(own.totals()) + 2) + allowance
        by_domain[0] = 0
        return by_domain.take(own.codes, mode="clip")  # Codes are in range, and to check triples the time.

    def _by_domain(self, tally: Tally, constraint: SpreadConstraint, eligible: Mask | None) -> Floats:
        everywhere = self.cluster.nodes
        if eligible is None:
            return everywhere.domain_totals(tally, constraint.topology_key)
        return everywhere.label(constraint.topology_key).totals(everywhere.counts(tally) * eligible)

    def _eligible(self, pod: Pod, constraint: SpreadConstraint, labelled: Mask | None) -> Mask | None:
        """The nodes that make up the domains, and whose pods count. None stands for all."""
        if constraint.node_affinity_policy == "Honor":
            labelled = _both(labelled, selected(pod, self.cluster.nodes))
        if constraint.node_taints_policy == "Honor":
            labelled = _both(labelled, ~forbidden(self.cluster, pod, self.cluster.nodes))
        return labelled

    def _spreads(self, pod: Pod, kind: str) -> list[Spread]:
        if pod.spec.topology_spread_constraints:
            spreads, size = pod.derived(_own_spreads)
            self.cluster.spend(size, SPREADING)
            return [each for each in spreads if each.constraint.when_unsatisfiable == kind]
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

    def topology_keys(self, pod: Pod) -> Iterable[tuple[str, ...]]:
        return [(each.topology_key,) for each in pod.spec.topology_spread_constraints]

    def likeness(self, pod: Pod) -> Hashable:
        if not pod.spec.topology_spread_constraints:
            return None  # Its siblings may change while it waits.
        rules = [
            (selector, each.topology_key, each.node_affinity_policy, each.node_taints_policy)
            for each, selector in self._spreads(pod, HARD)
        ]
        self.cluster.spend(selection_size(pod) + len(pod.spec.tolerations) // 4, SELECTING)
        return (*rules, selection_of(pod), pod.spec.tolerations)

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Pod,
            Change.ADD | Change.DELETE | Change.LABELS | Change.TERMINATING,
            self._count_changed,
            awaits=self._counted,
            touches=pod_keys,
        )
        yield On(
            Node,
            Change.ADD | Change.DELETE | Change.LABELS | Change.TAINTS,
            self._domains_changed,
            awaits=self._read_of_nodes,
            touches=_changed_in,
        )
        if self._hard_defaults:
            for watch in (*self._siblings.watches(), *self.cluster.index(Groups).watches()):
                yield On(
                    watch.kind,
                    Change.ADD | Change.DELETE | Change.CONTENT,
                    _may_change_its_siblings,
                    awaits=lambda pod: [] if pod.spec.topology_spread_constraints else [pod.namespace],
                    touches=lambda old, new: [each.namespace for each in (old, new) if each],
                )

    def _counted(self, pod: Pod) -> Iterable[Hashable]:
        if not pod.spec.topology_spread_constraints:
            return key_choices(Selector(), [pod.namespace])[0]  # Its siblings may change while it waits.
        return keys_of_all(_counting(self._spreads(pod, HARD)), self._chooser.pick)

    def _read_of_nodes(self, pod: Pod) -> Iterable[Hashable]:
        """The keys of the labels that decide a node's part in its domains, and perhaps TAINTS."""
        for each in pod.spec.topology_spread_constraints or self._defaults:
            if each.when_unsatisfiable == HARD:
                yield each.topology_key
                if each.node_taints_policy == "Honor":
                    yield TAINTS
        self.cluster.spend(selection_size(pod), SELECTING)
        required = pod.spec.affinity.node_affinity.required
        yield from pod.spec.node_selector
        for term in required.terms if required else ():
            yield from (each.key for each in term.match_expressions)

    def _count_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return any(spread.counts(old) != spread.counts(new) for spread in self._spreads(pod, HARD))

    def _domains_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        constraints = [spread.constraint for spread in self._spreads(pod, HARD)]

        def part_played(node: Node | None) -> object:
            if node is None or not all(each.topology_key in node.labels for each in constraints):
                return None
            return [
                (node.labels[each.topology_key], self._is_eligible(pod, node, each)) for each in constraints
            ]

        return part_played(old) != part_played(new)

    def _is_eligible(self, pod: Pod, node: Node, constraint: SpreadConstraint) -> bool:
        self.cluster.spend(1 + selection_size(pod), SELECTING)
        return (constraint.node_affinity_policy != "Honor" or selects(pod, node)) and (
            constraint.node_taints_policy != "Honor" or tolerates(self.cluster, pod, node)
        )


def _counting(spreads: Iterable[Spread]) -> list[PodSelector]:
    """The selectors that count any pod."""
    return [selector for _, selector in spreads if selector is not None and selector.labels.requirements]


def _changed_in(old: Node | None, new: Node | None) -> Iterable[Hashable]:
    return [
        *changed_keys(old, new),
        *([TAINTS] if old and new and old.spec.taints != new.spec.taints else []),
    ]


def _own_spreads(pod: Pod) -> tuple[list[Spread], int]:
    """And the units of work that one pass over them takes."""
    spreads = [Spread(each, _selector(pod, each)) for each in pod.spec.topology_spread_constraints]
    return spreads, sum(each.selector.labels.size if each.selector else 1 for each in spreads)


def _selector(pod: Pod, constraint: SpreadConstraint) -> PodSelector | None:
    if constraint.label_selector is None:
        return None
    like_it = Selector.of({key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels})
    return PodSelector(constraint.label_selector.selector & like_it, frozenset([pod.namespace]))


def _having_keys(nodes: Nodes, spreads: list[Spread]) -> Mask | None:
    """None if all do."""
    keys = tuple([spread.constraint.topology_key for spread in spreads])
    having = nodes.cached((Spread, keys), lambda every: ~reduce(or_, (every.label(k).missing for k in keys)))
    return None if np.count_nonzero(having) == len(having) else having


def _both(one: Mask | None, other: Mask | None) -> Mask | None:
    return other if one is None else one if other is None else one & other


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
