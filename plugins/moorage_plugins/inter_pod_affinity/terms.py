"""A pod's own affinity terms, and the pods that each selects."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from moorage import (
    Cluster,
    Index,
    Kind,
    Lru,
    Object,
    Pod,
    PodAffinityTerm,
    PodSelector,
    Requirement,
    Selector,
    Watch,
)
from moorage_plugins.support.common import HOST
from moorage_plugins.support.lookup_keys import EVERY_OBJECT, MAX_SELECTORS, LookupKey, keys_of_all

TERMS = "its pod affinity terms"
READING_WORK = 8  # For each term.
MAX_CACHED_SELECTIONS = 1024


class Namespace(Object):
    kind: ClassVar[Kind] = Kind("v1", "Namespace", "namespaces", namespaced=False)


class Term(NamedTuple):
    key: str
    labels: Selector | None  # None selects no pod.
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    @property
    def size(self) -> int:
        """About the units of work that it takes to look the term up, or to match it against a pod."""
        selectors = (self.labels, self.namespace_selector)
        return len(self.namespaces) // 16 + sum([each.size for each in selectors if each])


def has_terms(pod: Pod) -> bool:
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    return bool(toward.required or toward.preferred or away.required or away.preferred)


def required_terms(cluster: Cluster, pod: Pod) -> tuple[list[Term], list[Term]]:
    """Those that attract and those that repel. It pays for one pass over them."""
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    if not (toward.required or away.required):
        return [], []
    cluster.spend(READING_WORK * (len(toward.required) + len(away.required)), TERMS)
    attracting, repelling, size = pod.derived(_read_required)
    cluster.spend(size, TERMS)
    return attracting, repelling


def preferred_terms(cluster: Cluster, pod: Pod) -> Mapping[Term, int]:
    """Each with its weight, which is below 0 for anti-affinity. It pays for one pass over them."""
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    if not (toward.preferred or away.preferred):
        return {}
    cluster.spend(READING_WORK * (len(toward.preferred) + len(away.preferred)), TERMS)
    weights, size = pod.derived(_read_preferred)
    cluster.spend(size, TERMS)
    return weights


def _read_required(pod: Pod) -> tuple[list[Term], list[Term], int]:
    attracting, repelling = (
        list(dict.fromkeys(_term(pod, each) for each in terms.required))
        for terms in (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity)
    )
    return attracting, repelling, sum(term.size for term in attracting + repelling)


def _read_preferred(pod: Pod) -> tuple[Mapping[Term, int], int]:
    weights: Counter[Term] = Counter()
    for sign, terms in ((1, pod.spec.affinity.pod_affinity), (-1, pod.spec.affinity.pod_anti_affinity)):
        for each in terms.preferred:
            weights[_term(pod, each.pod_affinity_term)] += sign * each.weight
    return weights, sum(term.size for term in weights)


def _term(pod: Pod, term: PodAffinityTerm) -> Term:
    labels, by_namespace = term.label_selector, term.namespace_selector
    namespaces = term.namespaces or (() if by_namespace else (pod.namespace,))
    selectors = (labels.selector if labels else None, by_namespace.selector if by_namespace else None)
    return Term(term.topology_key, selectors[0], frozenset(namespaces), selectors[1])


def widest(terms: Iterable[Term]) -> list[PodSelector]:
    """What each may select, whatever labels the namespaces have."""
    return [
        PodSelector(term.labels, term.namespaces if term.namespace_selector is None else None)
        for term in terms
        if term.labels is not None
    ]


def first_attracting(pod: Pod) -> Term | None:
    return pod.derived(_read_first_attracting) if pod.spec.affinity.pod_affinity.required else None


def _read_first_attracting(pod: Pod) -> Term:
    return _term(pod, pod.spec.affinity.pod_affinity.required[0])


def bans(pod: Pod) -> tuple[list[LookupKey], list[LookupKey]]:
    """Keys for the pods that its required anti-affinity may select: by hostname, and by any other topology."""
    required = pod.spec.affinity.pod_anti_affinity.required
    if not required:
        return [], []
    return ([], [EVERY_OBJECT]) if len(required) > MAX_SELECTORS else pod.derived(_read_bans)


def _read_bans(pod: Pod) -> tuple[list[LookupKey], list[LookupKey]]:
    terms = [_term(pod, each) for each in pod.spec.affinity.pod_anti_affinity.required]
    by_host = keys_of_all(widest(term for term in terms if term.key == HOST))
    return by_host, keys_of_all(widest(term for term in terms if term.key != HOST))


class Namespaces(Index):
    """Resolves terms against the namespaces as they are now."""

    def __init__(self) -> None:
        self._selected: Lru[frozenset[str]] = Lru(MAX_CACHED_SELECTIONS)

    def selector(self, *terms: Term) -> PodSelector:
        """For the pods that all of the terms select."""
        requirements: dict[Requirement, None] = {}
        scope = None
        for term in terms:
            if term.labels is None:
                return PodSelector(Selector(), frozenset())
            requirements.update(dict.fromkeys(term.labels.requirements))
            if (more := self._scope(term)) is not None:
                self.cluster.spend(len(more) // 16, TERMS)
                scope = more if scope is None else scope & more
        return PodSelector(Selector(tuple(requirements)), scope)

    def selects(self, term: Term, pod: Pod | None) -> bool:
        if pod is None or term.labels is None or not term.labels.matches(pod.labels):
            return False
        if pod.namespace in term.namespaces or (selector := term.namespace_selector) is None:
            return pod.namespace in term.namespaces
        namespace = self.cluster.get(Namespace, pod.namespace)
        return not selector.requirements or (namespace is not None and selector.matches(namespace.labels))

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Namespace, self._changed)

    def _changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if old is None or new is None or old.labels != new.labels:
            self._selected.clear()

    def _scope(self, term: Term) -> frozenset[str] | None:
        selector = term.namespace_selector
        if selector is None:
            return term.namespaces
        if not selector.requirements:
            return None
        selected = self._selected.get(selector, lambda: self._select(selector))
        return term.namespaces | selected if term.namespaces else selected

    def _select(self, selector: Selector) -> frozenset[str]:
        known = self.cluster.all(Namespace)
        self.cluster.spend(20 + len(known) * (2 + len(selector.requirements)) // 4, TERMS)
        return frozenset(name for name, each in known.items() if selector.matches(each.labels))
