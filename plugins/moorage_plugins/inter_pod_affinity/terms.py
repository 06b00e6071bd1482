"""Pod affinity terms: whom each selects, and where the running pods that have them are."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from moorage import (
    Index,
    Kind,
    Object,
    Pod,
    PodAffinityTerm,
    PodSelector,
    Selector,
    SelectorMap,
    Tallies,
    Tally,
    Watch,
)

MAX_CACHED_SELECTIONS = 1024


class Namespace(Object):
    kind: ClassVar[Kind] = Kind("v1", "Namespace", "namespaces", namespaced=False)


class Role(Enum):
    ATTRACTS = auto()  # Required affinity.
    REPELS = auto()  # Required anti-affinity.
    SWAYS = auto()  # Preferred, either way.


class Term(NamedTuple):
    role: Role
    key: str
    labels: Selector | None  # None selects no pod.
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    @property
    def widest_scope(self) -> frozenset[str] | None:
        """The namespaces that it may select, whatever their labels. None stands for all."""
        return self.namespaces if self.namespace_selector is None else None


def terms_of(pod: Pod) -> list[tuple[Term, int]]:
    """Each with its weight, which is below 0 for preferred anti-affinity and 1 for a required term."""
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    if not (toward.required or toward.preferred or away.required or away.preferred):
        return []
    return pod.derived(_read_terms)


def _read_terms(pod: Pod) -> list[tuple[Term, int]]:
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    return [
        *((_term(pod, Role.ATTRACTS, each), 1) for each in toward.required),
        *((_term(pod, Role.REPELS, each), 1) for each in away.required),
        *((_term(pod, Role.SWAYS, each.pod_affinity_term), each.weight) for each in toward.preferred),
        *((_term(pod, Role.SWAYS, each.pod_affinity_term), -each.weight) for each in away.preferred),
    ]


def _term(pod: Pod, role: Role, term: PodAffinityTerm) -> Term:
    labels, by_namespace = term.label_selector, term.namespace_selector
    namespaces = term.namespaces or (() if by_namespace else (pod.namespace,))
    selectors = (labels.selector if labels else None, by_namespace.selector if by_namespace else None)
    return Term(role, term.topology_key, selectors[0], frozenset(namespaces), selectors[1])


class Namespaces(Index):
    """Resolves terms against the namespaces as they are now."""

    def __init__(self) -> None:
        self._selected: dict[Selector, frozenset[str]] = {}

    def selector(self, *terms: Term) -> PodSelector:
        """For the pods that all of the terms select."""
        labels, scope = Selector(), None
        for term in terms:
            if term.labels is None:
                return PodSelector(Selector(), frozenset())
            labels &= term.labels
            if (more := self._scope(term)) is not None:
                scope = more if scope is None else scope & more
        return PodSelector(labels, scope)

    def selects(self, term: Term, pod: Pod | None) -> bool:
        return pod is not None and self.selector(term).matches(pod)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Namespace, lambda old, new: self._selected.clear())

    def _scope(self, term: Term) -> frozenset[str] | None:
        selector = term.namespace_selector
        if selector is None:
            return term.namespaces
        if not selector.requirements:
            return None
        if selector not in self._selected:
            if len(self._selected) >= MAX_CACHED_SELECTIONS:
                self._selected.clear()
            known = self.cluster.all(Namespace)
            self._selected[selector] = frozenset(
                name for name in known if selector.matches(known[name].labels)
            )
        return term.namespaces | self._selected[selector] if term.namespaces else self._selected[selector]


class RunningTerms(Index):
    """For each distinct term among the running pods, the sum of its weights on each node."""

    def __init__(self) -> None:
        self._namespaces = self.cluster.index(Namespaces)
        self._weights: Tallies[Term] = Tallies()
        self._terms: SelectorMap[Term] = SelectorMap()

    def about(self, pod: Pod) -> list[tuple[Term, Tally]]:
        """Those that select the pod."""
        return [
            (term, self._weights[term])
            for term in self._terms.selecting(pod)
            if term.namespace_selector is None or self._namespaces.selects(term, pod)
        ]

    def add(self, pod: Pod, sign: int = 1) -> None:
        for term, weight in terms_of(pod):
            if term.labels is not None:
                known = term in self._weights
                self._weights.add(term, pod.node_name, sign * weight)
                if term not in self._weights:
                    self._terms.discard(term)
                elif not known:
                    self._terms.put(term, PodSelector(term.labels, term.widest_scope))

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunningTerms) and (self._weights, len(self._terms)) == (
            other._weights,
            len(other._terms),
        )
