"""Which events may lift a refusal for pod affinity or anti-affinity."""

from collections.abc import Hashable, Iterable
from typing import Any

from moorage import Change, Cluster, Node, On, Pod, PodCounts
from moorage_plugins.inter_pod_affinity.running import Role, RunningTerms
from moorage_plugins.inter_pod_affinity.terms import Namespace, Namespaces, Term, bans, required_terms, widest
from moorage_plugins.support.common import changed_keys
from moorage_plugins.support.lookup_keys import KeyChooser, keys_of_all, label_keys, pod_keys, tagged

CAME_OR_WENT = ("node",)  # The key of a node's arrival or deletion. As a tuple, it is no label's key.
PRESENCE_OR_LABELS = Change.ADD | Change.DELETE | Change.LABELS


class Hints:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._namespaces, self._running = cluster.index(Namespaces), cluster.index(RunningTerms)
        self._chooser = KeyChooser()

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Pod, PRESENCE_OR_LABELS, self._neighbour_changed, awaits=self._neighbours, touches=_as_neighbour
        )
        yield On(Node, PRESENCE_OR_LABELS, self._domain_changed, awaits=self._domains, touches=_of_domains)
        yield On(
            Namespace, PRESENCE_OR_LABELS, self._namespace_changed, awaits=self._scopes, touches=_of_namespace
        )

    def _neighbours(self, pod: Pod) -> Iterable[Hashable]:
        attracting, repelling = required_terms(self._cluster, pod)
        if attracting:  # One pod must match all of them, so any one will do.
            yield from keys_of_all(widest(attracting[:1]), self._chooser.pick)
        yield from tagged("left", keys_of_all(widest(repelling), self._chooser.pick))
        yield from tagged("ban ended", pod_keys(pod))

    def _neighbour_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        selects = self._namespaces.selects
        attracting, repelling = required_terms(self._cluster, pod)
        if attracting:
            was, now, itself = (all(selects(term, each) for term in attracting) for each in (old, new, pod))
            # With the last one gone, a pod that its own terms select may be the first.
            if (now and not was) or (was and not now and itself):
                return True
        if any(selects(term, old) and not selects(term, new) for term in repelling):
            return True
        if old is None or new is not None:
            return False
        return any(selects(term, pod) for term in required_terms(self._cluster, old)[1])

    def _domains(self, pod: Pod) -> Iterable[Hashable]:
        """Nothing while it lacks a partner: it is woken, and parked anew, when one comes."""
        attracting, repelling = required_terms(self._cluster, pod)
        if attracting and self._lacks_a_partner(pod, attracting):
            return []
        banning = self._running.about(pod, Role.REPELS)
        return {CAME_OR_WENT, *(each.key for each in attracting + repelling), *(each.key for each in banning)}

    def _lacks_a_partner(self, pod: Pod, attracting: list[Term]) -> bool:
        selector = self._namespaces.selector(*attracting)
        return not (selector.matches(pod) or self._cluster.index(PodCounts).matching(selector))

    def _domain_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if old is None:
            return True
        if new is None:
            return bool(self._cluster.pods_on(old.name))  # Its pods are in no domain any more.
        changed = changed_keys(old, new)
        # `about` leaves out a key that no node has, as when this was the last node to have it.
        return not (changed <= self._cluster.node_label_keys and changed.isdisjoint(self._domains(pod)))

    def _scopes(self, pod: Pod) -> Iterable[Hashable]:
        yield pod.namespace
        attracting, repelling = required_terms(self._cluster, pod)
        for term in attracting + repelling:
            if term.namespace_selector and term.namespace_selector.requirements:
                yield from self._chooser.pick(term.namespace_selector)

    def _namespace_changed(self, pod: Pod, old: Namespace | None, new: Namespace | None) -> bool:
        if (new or old or pod).name == pod.namespace:
            return True  # Running pods' terms may select the pod by it.
        attracting, repelling = required_terms(self._cluster, pod)
        return any(
            len({each is not None and selector.matches(each.labels) for each in (old, new)}) > 1
            for term in attracting + repelling
            if (selector := term.namespace_selector)
        )


def _as_neighbour(old: Pod | None, new: Pod | None) -> Iterable[Hashable]:
    yield from pod_keys(old, new)
    yield from tagged("left", pod_keys(old))
    if old is not None and new is None:
        yield from tagged("ban ended", [key for keys in bans(old) for key in keys])


def _of_domains(old: Node | None, new: Node | None) -> Iterable[Hashable]:
    return changed_keys(old, new) if old and new else [CAME_OR_WENT]


def _of_namespace(old: Namespace | None, new: Namespace | None) -> Iterable[Hashable]:
    return [key for each in (old, new) if each for key in (each.name, *label_keys(each.labels))]
