"""Pods by selector: which selectors match a pod, and how many pods on each node match a selector."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from moorage.cluster.cluster import Index
from moorage.cluster.tally import Tally
from moorage.model.pod import Pod
from moorage.model.selectors import Requirement, Selector

V = TypeVar("V", bound=Hashable)

MAX_SELECTORS = 8192
RECENT_SELECTORS = 512  # These are kept even if they match no pod.
_MANY_NAMESPACES = 8  # A selector over more is filed as if it were over all.
_Shelf = tuple[str | None, str | None, str | None]  # Namespace, label key, label value. None is any.


class PodSelector(NamedTuple):
    labels: Selector
    namespaces: frozenset[str] | None = None  # None stands for all.

    def matches(self, pod: Pod) -> bool:
        metadata, scope = pod.metadata, self.namespaces
        return (scope is None or metadata.namespace in scope) and self.labels.matches(metadata.labels)


class SelectorMap(Generic[V]):
    """Items that each select pods. Each is filed under a label that it demands, so a look-up tries few."""

    def __init__(self) -> None:
        self._shelves: dict[_Shelf, dict[V, PodSelector]] = {}
        self._filed: dict[V, list[_Shelf]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def put(self, item: V, selector: PodSelector) -> None:
        self.discard(item)
        scope = selector.namespaces
        namespaces = [None] if scope is None or len(scope) > _MANY_NAMESPACES else list(scope)
        choices: list[list[_Shelf]] = [
            [(namespace, each.key, value) for namespace in namespaces for value in set(each.values)]
            for each in _demands(selector)
        ]
        self._filed[item] = min(
            choices,
            key=lambda shelves: sum(len(self._shelves.get(shelf, ())) for shelf in shelves),
            default=[(namespace, None, None) for namespace in namespaces],
        )
        for shelf in self._filed[item]:
            self._shelves.setdefault(shelf, {})[item] = selector

    def discard(self, item: V) -> None:
        for shelf in self._filed.pop(item, ()):
            del self._shelves[shelf][item]
            if not self._shelves[shelf]:
                del self._shelves[shelf]

    def selecting(self, pod: Pod) -> list[V]:
        found: list[V] = []
        if self._shelves:
            labels = (*pod.labels.items(), (None, None))
            for namespace in (pod.namespace, None):
                for key, value in labels:
                    if shelf := self._shelves.get((namespace, key, value)):
                        found += [item for item, selector in shelf.items() if selector.matches(pod)]
        return found


class PodCounts(Index):
    """How many pods on each node match a selector. A count in use is kept up to date: ask in each attempt."""

    def __init__(self) -> None:
        self._tallies: OrderedDict[tuple[PodSelector, bool], Tally] = OrderedDict()
        self._selectors: SelectorMap[tuple[PodSelector, bool]] = SelectorMap()
        self._misses = 0
        # By key, value and pod, for the keys that selectors have demanded.
        self._by_label: dict[str, dict[str, dict[str, Pod]]] = {}

    def matching(self, selector: PodSelector, *, terminating: bool = True) -> Tally:
        """With `terminating` false, pods that are being deleted are left out."""
        key = (selector, terminating)
        tally = self._tallies.get(key)
        if tally is not None:
            self._tallies.move_to_end(key)
            return tally
        self._misses += 1
        if self._misses % RECENT_SELECTORS == 0:
            self._forget_idle()
        if len(self._tallies) >= MAX_SELECTORS:
            self._selectors.discard(self._tallies.popitem(last=False)[0])
        tally = self._tallies[key] = _count(self._likely(selector), *key)
        self._selectors.put(key, selector)
        return tally

    def add(self, pod: Pod) -> None:
        self._tally(pod, 1)
        for key in pod.labels.keys() & self._by_label.keys():
            self._by_label[key].setdefault(pod.labels[key], {})[pod.key] = pod

    def remove(self, pod: Pod) -> None:
        self._tally(pod, -1)
        for key in pod.labels.keys() & self._by_label.keys():
            by_value, value = self._by_label[key], pod.labels[key]
            del by_value[value][pod.key]
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._by_label[key]

    def __eq__(self, other: object) -> bool:
        """All of it is a cache, so it equals a fresh one when each count is right."""
        pods = self.cluster.pods.values()
        return all(tally == _count(pods, *key) for key, tally in self._tallies.items())

    def _forget_idle(self) -> None:
        """Workloads that are long gone would otherwise fill the cache, each perhaps with an array."""
        for key in list(self._tallies)[:-RECENT_SELECTORS]:
            if not self._tallies[key]:
                del self._tallies[key]
                self._selectors.discard(key)

    def _tally(self, pod: Pod, sign: int) -> None:
        for key in self._selectors.selecting(pod):
            if key[1] or not pod.terminating:
                self._tallies[key].add(pod.node_name, sign)

    def _likely(self, selector: PodSelector) -> Iterable[Pod]:
        """The fewest pods among which all matches must be."""
        choices = [
            [self._pods_by_value(each.key).get(value, {}) for value in set(each.values)]
            for each in _demands(selector)
        ]
        if not choices:
            return self.cluster.pods.values()
        return [pod for pods in min(choices, key=lambda each: sum(map(len, each))) for pod in pods.values()]

    def _pods_by_value(self, key: str) -> dict[str, dict[str, Pod]]:
        if key not in self._by_label:
            if len(self._by_label) >= MAX_SELECTORS:
                del self._by_label[next(iter(self._by_label))]
            by_value = self._by_label[key] = {}
            for pod_key, pod in self.cluster.pods.items():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], {})[pod_key] = pod
        return self._by_label[key]


def _demands(selector: PodSelector) -> list[Requirement]:
    return [each for each in selector.labels.requirements if each.operator == "In"]


def _count(pods: Iterable[Pod], selector: PodSelector, terminating: bool) -> Tally:
    tally = Tally()
    for pod in pods:
        if selector.matches(pod) and (terminating or not pod.terminating):
            tally.add(pod.node_name)
    return tally
