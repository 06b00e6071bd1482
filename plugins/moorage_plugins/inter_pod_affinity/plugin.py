"""`podAffinity` and `podAntiAffinity`, both the pod's own and those of running pods that select it."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from operator import iadd
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from moorage import (
    Clash,
    Contention,
    Finding,
    Mask,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    PodCounts,
    Refusal,
    Scores,
    Status,
    Tally,
)
from moorage_plugins.inter_pod_affinity.hints import Hints
from moorage_plugins.inter_pod_affinity.running import RUNNING, Pull, Role, RunningTerms
from moorage_plugins.inter_pod_affinity.terms import (
    TERMS,
    Namespaces,
    Term,
    bans,
    first_attracting,
    has_terms,
    preferred_terms,
    required_terms,
    widest,
)
from moorage_plugins.support.common import Floats, array_work, hostnames_are_unique
from moorage_plugins.support.crowding import CROWDING
from moorage_plugins.support.lookup_keys import keys_of_all, pod_keys, tagged
from moorage_plugins.support.wording import all_of, domain_text, listed

APART = Status.unresolvable("node(s) didn't match pod affinity rules")
TOO_CLOSE = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
UNWELCOME = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")


class InterPodAffinity(Plugin):
    """Keeps pods beside, or away from, the pods that their terms select."""

    # What a running pod's required affinity for this one is worth in the score.
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def __init__(self) -> None:
        self._counts = self.cluster.index(PodCounts)
        self._namespaces = self.cluster.index(Namespaces)
        self._running = self.cluster.index(RunningTerms)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        banning = self._running.about(pod, Role.REPELS)
        if not (banning or has_terms(pod)):
            return
        attracting, repelling = required_terms(self.cluster, pod)
        refused = np.zeros(len(nodes), np.bool_)
        if attracting:
            refused = ~self._beside(pod, nodes, attracting)
            yield refused, APART
        avoided = self._pulls((term, 1) for term in repelling)
        for pulls, what, status in ((avoided, TERMS, TOO_CLOSE), (banning, RUNNING, UNWELCOME)):
            if pulls:
                near = _sum(self._paid_for(pulls, what), nodes) > 0
                yield near & ~refused, status  # A node gives one reason.
                refused = refused | near

    def _beside(self, pod: Pod, nodes: Nodes, terms: list[Term]) -> Mask:
        """One pod must match all of the terms. If none runs, one that matches its own may be the first."""
        keys, everywhere = {term.key for term in terms}, self.cluster.nodes
        if not keys <= self.cluster.node_label_keys:
            return np.zeros(len(nodes), np.bool_)
        self.cluster.spend(len(keys) * array_work(everywhere, 10), TERMS)
        selector = self._namespaces.selector(*terms)
        tally = self._counts.matching(selector)
        if selector.matches(pod) and not any(_in_domain(everywhere, key, tally).any() for key in keys):
            return np.asarray(np.all([~nodes.label(key).missing for key in keys], axis=0))
        return np.asarray(np.all([_in_domain(nodes, key, tally) > 0 for key in keys], axis=0))

    def contention(self, pod: Pod) -> Contention:
        """A pod takes its labels, and a ban on what its anti-affinity selects. It avoids the reverse."""
        labels, (by_host, by_other) = pod_keys(pod), bans(pod)
        takes = [*labels, *tagged("host ban", by_host), *tagged("ban", by_other)]
        on_host = [*by_host, *tagged("host ban", labels)]
        anywhere = [*by_other, *tagged("ban", labels)]
        # If it matches its own affinity, it may go anywhere only while no other pod does.
        if (term := first_attracting(pod)) and term.labels and term.labels.matches(pod.labels):
            anywhere += keys_of_all(widest([term]))
        if hostnames_are_unique(self.cluster.nodes):
            return Contention(takes, on_host, anywhere)
        return Contention(takes, (), on_host + anywhere)

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        repelling = required_terms(self.cluster, pod)[1]
        pulls = [*self._pulls((term, 1) for term in repelling), *self._running.about(pod, Role.REPELS)]
        if not pulls or (node := self.cluster.get(Node, pod.node_name)) is None:
            return
        everywhere, here = self.cluster.nodes, self.cluster.only(node.name)
        self.cluster.spend(len(pulls) * array_work(everywhere, 8), TERMS)
        near = np.zeros(len(everywhere), np.bool_)
        for key, tally, _ in pulls:
            if key in node.labels:
                near |= (everywhere.counts(tally) > 0) & (
                    everywhere.label(key).codes == here.label(key).codes
                )
        for there in everywhere.select(near):
            shared = {key for key, _ in node.labels.items() & there.labels.items()}
            self.cluster.spend(5 + len(self.cluster.pods_on(there.name)), TERMS)
            others = [
                other
                for other in self.cluster.pods_on(there.name)
                if other.key != pod.key
                and (self._repels(pod, other, shared) or self._repels(other, pod, shared))
            ]
            if others:
                yield Clash("a required pod anti-affinity is broken", others)

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        attracting, _ = required_terms(self.cluster, pod)
        if attracting:
            wanted = [
                f"{all_of(term.labels.requirements if term.labels else ())} in the same {term.key}"
                for term in attracting
            ]
            words = f"its affinity needs a pod with {listed(wanted, ' and ')}"
            yield from ((node.name, words) for node in nodes.select(~self._beside(pod, nodes, attracting)))
        by_domain = self._repelling_pods(pod)
        for node in nodes if by_domain else ():
            yield from ((node.name, by_domain[each]) for each in node.labels.items() if each in by_domain)

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        broken = [(pod, *why) for pod in members if has_terms(pod) and (why := self._broken_term(pod))]
        for pod, key, others, words in broken[:1]:
            yield Finding(
                "constraint-violated",
                f"{len(broken)} of its pods break a required term: {pod.name} {words}.",
                pods=[*(each[0] for each in reversed(broken)), *others],
                keys=(key,),
                excess=(len(broken),),
                cause=CROWDING if others else "",
            )

    def _broken_term(self, pod: Pod) -> tuple[str, list[Pod], str] | None:
        """Its topology key, the pod that is too close if one is, and what is wrong in words."""
        attracting, repelling = required_terms(self.cluster, pod)
        node, here = self.cluster.get(Node, pod.node_name), self.cluster.only(pod.node_name)
        for term in (*attracting, *repelling) if node else ():
            assert node is not None
            self.cluster.spend(30, TERMS)
            selector = self._namespaces.selector(term)
            tally, itself = self._counts.matching(selector, terminating=False), selector.matches(pod)
            near = _in_domain(here, term.key, tally)[0] - itself
            if term in attracting and near < 1 and not (itself and tally.total == 1):
                return term.key, [], f"has no pod that its affinity needs in {domain_text(node, term.key)}"
            if term in repelling and near > 0:
                other = self._neighbour(pod, node, term, tally)
                return (
                    term.key,
                    [other],
                    f"shares {domain_text(node, term.key)} with {_named(other, pod)}, against its anti-affinity",
                )
        return None

    def _neighbour(self, pod: Pod, node: Node, term: Term, tally: Tally) -> Pod:
        nodes = self.cluster.nodes
        near = nodes.select((nodes.counts(tally) > 0) & nodes.label(term.key).isin([node.labels[term.key]]))
        others = (each for there in near for each in self.cluster.pods_on(there.name) if each.key != pod.key)
        return next(each for each in others if self._namespaces.selects(term, each))

    def _repelling_pods(self, pod: Pod) -> dict[tuple[str, str], str]:
        """By the label and the value of each domain that the pod must keep out of, one pod that is the cause."""
        repelling, found = required_terms(self.cluster, pod)[1], dict[tuple[str, str], str]()
        pulls = [*self._pulls((term, 1) for term in repelling), *self._running.about(pod, Role.REPELS)]
        everywhere = self.cluster.nodes
        for key, tally, _ in pulls:
            for there in everywhere.select((everywhere.counts(tally) > 0) & ~everywhere.label(key).missing):
                domain, where = (key, there.labels[key]), domain_text(there, key)
                for other in () if domain in found else self.cluster.pods_on(there.name):
                    if self._repels(pod, other, {key}):
                        found[domain] = f"its anti-affinity keeps it from pod {other.key} in {where}"
                    elif self._repels(other, pod, {key}):
                        found[domain] = f"the anti-affinity of pod {other.key} keeps it out of {where}"
        return found

    def _repels(self, pod: Pod, other: Pod, shared_keys: set[str]) -> bool:
        terms = required_terms(self.cluster, pod)[1]
        return any(term.key in shared_keys and self._namespaces.selects(term, other) for term in terms)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        if not (self._running.pages or has_terms(pod)):
            return None
        preferred = preferred_terms(self.cluster, pod)
        own, others = self._pulls(preferred.items()) if preferred else [], list[Pull]()
        if preferred or not self.ignore_preferred_terms_of_existing_pods:
            others += self._running.about(pod, Role.PREFERS)
            for key, tally, weight in self._running.about(pod, Role.ATTRACTS):
                others.append(Pull(key, tally, weight * self.hard_pod_affinity_weight))
        if not (own or others):
            return None
        pull = _sum([*self._paid_for(own, TERMS), *self._paid_for(others, RUNNING)], nodes)
        pull -= pull[pull.argmin()]
        pull /= pull[pull.argmax()] or 1
        pull *= 100
        return np.floor(pull, out=pull)

    def _pulls(self, terms: Iterable[tuple[Term, int]]) -> list[Pull]:
        """Of the pod's own terms, those that select a running pod and whose topology key some node has."""
        return [
            Pull(term.key, tally, weight)
            for term, weight in terms
            if term.key in self.cluster.node_label_keys
            and (tally := self._counts.matching(self._namespaces.selector(term)))
        ]

    def _paid_for(self, pulls: Sequence[Pull], what: str) -> Sequence[Pull]:
        self.cluster.spend(len(pulls) * array_work(self.cluster.nodes, 8), what)
        return pulls

    def likeness(self, pod: Pod) -> Hashable:
        self.cluster.spend(len(pod.labels) // 4, "its labels")
        return pod.namespace, tuple(pod.labels.items()), *map(tuple, required_terms(self.cluster, pod))

    def events(self) -> Iterable[On[Any]]:
        return Hints(self.cluster).events()


def _named(other: Pod, reader: Pod) -> str:
    """A finding may become an event, whose readers must learn no name of another namespace."""
    return f"pod {other.name}" if other.namespace == reader.namespace else "a pod of another namespace"


def _sum(pulls: Sequence[Pull], nodes: Nodes) -> Floats:
    """Of one or more. Weights are whole numbers, so the order of adding makes no difference."""
    each = (_in_domain(nodes, key, tally, weight) for key, tally, weight in pulls)
    return reduce(iadd, each)


def _in_domain(nodes: Nodes, key: str, tally: Tally, weight: float = 1) -> Floats:
    """Nodes that lack the key are in no domain, rather than in one together."""
    totals = nodes.domain_totals(tally, key)
    totals[0] = 0
    if weight != 1:
        totals *= weight
    return totals.take(nodes.label(key).codes, mode="clip")  # Codes are in range, and to check is slow.
