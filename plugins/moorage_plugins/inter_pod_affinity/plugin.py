"""`podAffinity` and `podAntiAffinity`, both the pod's own and those of running pods that select it."""

from collections.abc import Hashable, Iterable
from functools import reduce
from operator import or_
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from moorage import (
    Change,
    Contention,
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
from moorage_plugins.inter_pod_affinity.terms import Namespace, Namespaces, Role, RunningTerms, Term, terms_of
from moorage_plugins.support.common import HOST, hostnames_are_unique
from moorage_plugins.support.lookup_keys import LookupKey, pod_keys, selector_keys, tagged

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
        running = self._running.about(pod)
        if not (running or terms_of(pod)):
            return
        attracting = _own(pod, Role.ATTRACTS)
        shunned = [(term, self._pods_of(term)) for term in _own(pod, Role.REPELS)]
        shunning = [each for each in running if each[0].role is Role.REPELS]
        refused = np.zeros(len(nodes), np.bool_)
        if attracting:
            refused = ~self._beside(pod, nodes, attracting)
            yield refused, APART
        for pairs, status in ((shunned, TOO_CLOSE), (shunning, UNWELCOME)):
            if pairs:
                near = reduce(or_, (_in_domain(nodes, term.key, tally) > 0 for term, tally in pairs))
                yield near & ~refused, status  # A node gives one reason.
                refused = refused | near

    def _beside(self, pod: Pod, nodes: Nodes, terms: list[Term]) -> Mask:
        """One pod must match all of the terms. If none runs, one that matches its own may be the first."""
        selector = self._namespaces.selector(*terms)
        tally, keys = self._counts.matching(selector), {term.key for term in terms}
        if selector.matches(pod) and not any(
            _in_domain(self.cluster.nodes, key, tally).any() for key in keys
        ):
            return np.asarray(np.all([~nodes.label(key).missing for key in keys], axis=0))
        return np.asarray(np.all([_in_domain(nodes, key, tally) for key in keys], axis=0))

    def contention(self, pod: Pod) -> Contention:
        """A pod takes its labels, and a ban on what its anti-affinity selects. It avoids the reverse."""
        labels, repelling = pod_keys(pod), _own(pod, Role.REPELS)
        by_host = _keys(term for term in repelling if term.key == HOST)
        by_other = _keys(term for term in repelling if term.key != HOST)
        takes = [*labels, *tagged("host ban", by_host), *tagged("ban", by_other)]
        on_host = [*by_host, *tagged("host ban", labels)]
        anywhere = [*by_other, *tagged("ban", labels)]
        attracting = _own(pod, Role.ATTRACTS)
        if all(term.labels is not None and term.labels.matches(pod.labels) for term in attracting):
            anywhere += _keys(attracting[:1])  # It may go anywhere only while it is the first of its kind.
        if hostnames_are_unique(self.cluster.nodes):
            return Contention(takes, on_host, anywhere)
        return Contention(takes, (), on_host + anywhere)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        own, running = terms_of(pod), self._running.about(pod)
        if not (own or running):
            return None
        pulls = [(term, self._pods_of(term), weight) for term, weight in own if term.role is Role.SWAYS]
        if pulls or not self.ignore_preferred_terms_of_existing_pods:
            worth = {Role.ATTRACTS: self.hard_pod_affinity_weight, Role.SWAYS: 1, Role.REPELS: 0}
            pulls += [(term, tally, worth[term.role]) for term, tally in running]
        parts = [
            _in_domain(nodes, term.key, tally) * weight for term, tally, weight in pulls if tally and weight
        ]
        if not parts:
            return None
        pull = sum(parts[1:], parts[0])
        least = pull.min()
        scores: Scores = np.floor(100 * ((pull - least) / ((pull.max() - least) or 1)))
        return scores

    def _pods_of(self, term: Term) -> Tally:
        return self._counts.matching(self._namespaces.selector(term))

    def likeness(self, pod: Pod) -> Hashable:
        return pod.namespace, tuple(pod.labels.items()), tuple(terms_of(pod))

    def events(self) -> Iterable[On[Any]]:
        yield On(Pod, Change.ADD | Change.DELETE | Change.LABELS, self._neighbour_changed)
        yield On(Node, Change.ADD | Change.DELETE | Change.LABELS, self._domain_changed)
        yield On(Namespace, Change.ADD | Change.DELETE | Change.LABELS, self._namespace_changed)

    def _neighbour_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        selects = self._namespaces.selects
        if attracting := _own(pod, Role.ATTRACTS):
            was, now, itself = (all(selects(term, each) for term in attracting) for each in (old, new, pod))
            # With the last one gone, a pod that its own terms select may be the first.
            if (now and not was) or (was and not now and itself):
                return True
        if any(selects(term, old) and not selects(term, new) for term in _own(pod, Role.REPELS)):
            return True
        return old is not None and new is None and any(selects(term, pod) for term in _own(old, Role.REPELS))

    def _domain_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if old is None:
            return True
        if new is None:
            return bool(self.cluster.pods_on(old.name))  # Its pods are in no domain any more.
        terms = [
            term for term, _ in (*terms_of(pod), *self._running.about(pod)) if term.role is not Role.SWAYS
        ]
        return any(old.labels.get(term.key) != new.labels.get(term.key) for term in terms)

    def _namespace_changed(self, pod: Pod, old: Namespace | None, new: Namespace | None) -> bool:
        if (new or old or pod).name == pod.namespace:
            return True  # Running pods' terms may select the pod by it.
        for selector in (term.namespace_selector for term, _ in terms_of(pod) if term.role is not Role.SWAYS):
            if (
                selector
                and len({each is not None and selector.matches(each.labels) for each in (old, new)}) > 1
            ):
                return True
        return False


def _own(pod: Pod, role: Role) -> list[Term]:
    return [term for term, _ in terms_of(pod) if term.role is role]


def _keys(terms: Iterable[Term]) -> list[LookupKey]:
    return [
        key
        for term in terms
        if term.labels is not None
        for key in selector_keys(term.labels, term.widest_scope)
    ]


def _in_domain(nodes: Nodes, key: str, tally: Tally) -> Scores:
    """Nodes that lack the key are in no domain, rather than in one together."""
    totals = nodes.domain_totals(tally, key)
    totals[0] = 0
    return totals.take(nodes.label(key).codes)
