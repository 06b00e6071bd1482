"""Pods by selector: which selectors match a pod, and how many pods on each node match a selector."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from moorage.cluster.cluster import Index
from moorage.cluster.tally import Tally
from moorage.model.pod import Pod
from moorage.model.selectors import Requirement, Selector

V = TypeVar("V", bound=Hashable)

MAX_SELECTORS = 8192
RECENT_SELECTORS = 512  # These are kept even if they match no pod.
MAX_UPKEEP = 200  # Units of work to bring the counts up to date with one pod. Counts past it are dropped.
COUNT_AT_ONCE = 5000  # Units of work. A larger count is made in parts, and goes on where a try was cut off.
MAX_UNFINISHED = 16
COUNTING = "counting the pods that its selectors match"

# These bound the shelves that one selector is filed on. It is still matched in full.
_MOST_NAMESPACES, _MOST_VALUES, _MOST_DEMANDS = 8, 64, 8
_Address = tuple[str | None, str | None, str | None]  # Namespace, label key, label value. None is any.


class PodSelector(NamedTuple):
    labels: Selector
    namespaces: frozenset[str] | None = None  # None stands for all.

    def matches(self, pod: Pod) -> bool:
        metadata, scope = pod.metadata, self.namespaces
        return (scope is None or metadata.namespace in scope) and self.labels.matches(metadata.labels)


class _Shelf(dict[V, PodSelector]):
    work = 0  # To match all of its selectors against one pod.


_WORK = attrgetter("work")


class SelectorMap(Generic[V]):
    """Items that each select pods. Each is filed under a label that it demands, so a look-up tries few."""

    def __init__(self) -> None:
        self._shelves: dict[_Address, _Shelf[V]] = {}
        self._filed: dict[V, list[_Address]] = {}
        self._label_keys: Counter[str | None] = Counter()  # Of the shelves.

    def __len__(self) -> int:
        return len(self._filed)

    def put(self, item: V, selector: PodSelector) -> None:
        self.discard(item)
        scope = selector.namespaces
        namespaces = [None] if scope is None or len(scope) > _MOST_NAMESPACES else list(scope)
        choices: list[list[_Address]] = [
            [(namespace, each.key, value) for namespace in namespaces for value in set(each.values)]
            for each in islice(_demands(selector, _MOST_VALUES), _MOST_DEMANDS)
        ]
        addresses = self._filed[item] = min(
            choices,
            key=lambda choice: sum(len(self._shelves.get(address, ())) for address in choice),
            default=[(namespace, None, None) for namespace in namespaces],
        )
        for address in addresses:
            if (shelf := self._shelves.get(address)) is None:
                shelf = self._shelves[address] = _Shelf()
                self._label_keys[address[1]] += 1
            shelf[item] = selector
            shelf.work += _match_work(selector)

    def discard(self, item: V) -> None:
        for address in self._filed.pop(item, ()):
            shelf = self._shelves[address]
            shelf.work -= _match_work(shelf.pop(item))
            if not shelf:
                del self._shelves[address]
                self._label_keys[address[1]] -= 1
                if not self._label_keys[address[1]]:
                    del self._label_keys[address[1]]

    def selecting(self, pod: Pod, spend: Callable[[int], None] | None = None) -> list[V]:
        """`spend` is first told how many units of work that will take."""
        if not (self._shelves and (shelves := self._shelves_for(pod))):
            return []
        if spend:
            spend(sum(map(_WORK, shelves)))
        return [item for shelf in shelves for item, selector in shelf.items() if selector.matches(pod)]

    def _shelves_for(self, pod: Pod) -> list[_Shelf[V]]:
        shelves, own = [], pod.metadata.namespace
        for key, value in chain(pod.metadata.labels.items(), [(None, None)]):
            if key in self._label_keys:
                for namespace in (own, None):
                    if shelf := self._shelves.get((namespace, key, value)):
                        shelves.append(shelf)
        return shelves


@dataclass(slots=True, eq=False)
class _Count:
    selector: PodSelector
    terminating: bool
    tally: Tally
    uncounted: dict[str, Pod]  # Pods that may match, and are yet to be looked at.
    used_at: int = 0

    def add(self, pod: Pod, sign: int = 1) -> None:
        if self.terminating or not pod.terminating:
            self.tally.add(pod.node_name, sign)


class PodCounts(Index):
    """How many pods on each node match a selector. A count in use is kept up to date: ask in each attempt."""

    def __init__(self) -> None:
        self._counts: dict[tuple[PodSelector, bool], _Count] = {}
        self._selectors: SelectorMap[_Count] = SelectorMap()
        self._uses = self._misses = 0
        self._unfinished: dict[_Count, None] = {}
        # By key, value and pod, for the keys that selectors have demanded.
        self._by_label: dict[str, dict[str, dict[str, Pod]]] = {}

    def matching(self, selector: PodSelector, *, terminating: bool = True) -> Tally:
        """With `terminating` false, pods that are being deleted are left out."""
        self._uses += 1
        count = self._counts.get((selector, terminating)) or self._begin(selector, terminating)
        count.used_at = self._uses
        if count.uncounted:
            self._finish(count)
        return count.tally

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

    def follow_status(self, old: Pod, new: Pod) -> None:
        if self._unfinished:
            super().follow_status(old, new)
            return
        labels = new.metadata.labels
        for key in labels.keys() & self._by_label.keys():
            self._by_label[key][labels[key]][new.key] = new

    def __eq__(self, other: object) -> bool:
        """All of it is a cache, so it equals a fresh one when each count is right."""
        pods = self.cluster.pods.values()
        return all(
            count.tally == _count(pods, *key) for key, count in self._counts.items() if not count.uncounted
        )

    def _begin(self, selector: PodSelector, terminating: bool) -> _Count:
        self._misses += 1
        if self._misses % RECENT_SELECTORS == 0:
            self._forget_idle()
        pods = self._likely(selector)
        work = 25 + len(pods) * 2 // 3
        if (scope := selector.namespaces) is not None:
            pods = {key: pod for key, pod in pods.items() if pod.metadata.namespace in scope}
        count = self._counts[selector, terminating] = _Count(selector, terminating, Tally(), pods, self._uses)
        self._selectors.put(count, selector)
        if pods:
            self._unfinished[count] = None
            if len(self._unfinished) > MAX_UNFINISHED:  # Each may refer to every pod of the cluster.
                self._forget(next(iter(self._unfinished)))
        self.cluster.spend(work, COUNTING, cached=True)
        return count

    def _finish(self, count: _Count) -> None:
        work_each = 1 + _match_work(count.selector)
        while count.uncounted:
            batch = min(len(count.uncounted), 1 + COUNT_AT_ONCE // work_each)
            for _ in range(batch):
                if count.selector.matches(pod := count.uncounted.popitem()[1]):
                    count.add(pod)
            if not count.uncounted:
                count.uncounted = {}  # An emptied dictionary keeps its memory.
                del self._unfinished[count]
            self.cluster.spend(batch * work_each, COUNTING, cached=True)

    def _forget_idle(self) -> None:
        """Workloads that are long gone would otherwise fill the cache, each perhaps with an array."""
        idle = sorted(self._counts.values(), key=attrgetter("used_at"))[:-RECENT_SELECTORS]
        excess = len(self._counts) + RECENT_SELECTORS - MAX_SELECTORS
        for position, count in enumerate(idle):
            if position < excess or not count.tally:
                self._forget(count)

    def _forget(self, count: _Count) -> None:
        del self._counts[count.selector, count.terminating]
        self._selectors.discard(count)
        self._unfinished.pop(count, None)

    def _tally(self, pod: Pod, sign: int) -> None:
        if not self._counts:
            return
        for count in self._selectors.selecting(pod, partial(self._limit_upkeep, pod)):
            if sign < 0 and count.uncounted and count.uncounted.get(pod.key) is pod:
                del count.uncounted[pod.key]
            else:
                count.add(pod, sign)

    def _limit_upkeep(self, pod: Pod, work: int) -> None:
        """Anyone can leave thousands of counts that every pod must be matched against.

        Those of the pod's own namespace are kept first, and then those that were used last.
        """
        if work <= MAX_UPKEEP:
            return
        counts = [count for shelf in self._selectors._shelves_for(pod) for count in shelf]
        own, left = frozenset([pod.namespace]), MAX_UPKEEP
        for count in sorted(counts, key=lambda each: (each.selector.namespaces != own, -each.used_at)):
            if _match_work(count.selector) <= left:
                left -= _match_work(count.selector)
            else:
                self._forget(count)

    def _likely(self, selector: PodSelector) -> dict[str, Pod]:
        """Few pods, among which all matches are."""
        fewest: list[dict[str, Pod]] | None = None
        for demand in islice(_demands(selector), _MOST_DEMANDS):
            by_value = self._pods_by_value(demand.key)
            choice = [by_value[value] for value in set(demand.values) if value in by_value]
            if fewest is None or sum(map(len, choice)) < sum(map(len, fewest)):
                fewest = choice
            if not fewest:
                break
        if fewest is None:
            return dict(self.cluster.pods)
        return {key: pod for some in fewest for key, pod in some.items()}

    def _pods_by_value(self, key: str) -> dict[str, dict[str, Pod]]:
        if key not in self._by_label:
            if len(self._by_label) >= MAX_SELECTORS:
                del self._by_label[next(iter(self._by_label))]
            by_value = self._by_label[key] = {}
            for pod_key, pod in self.cluster.pods.items():
                if (value := pod.metadata.labels.get(key)) is not None:
                    by_value.setdefault(value, {})[pod_key] = pod
            self.cluster.spend(len(self.cluster.pods) * 2 // 3, COUNTING, cached=True)
        return self._by_label[key]


def _demands(selector: PodSelector, most_values: float = float("inf")) -> Iterable[Requirement]:
    return (
        each
        for each in selector.labels.requirements
        if each.operator == "In" and len(each.values) <= most_values
    )


def _match_work(selector: PodSelector) -> int:
    return 1 + len(selector.labels.requirements) // 4


def _count(pods: Iterable[Pod], selector: PodSelector, terminating: bool) -> Tally:
    tally = Tally()
    for pod in pods:
        if selector.matches(pod) and (terminating or not pod.terminating):
            tally.add(pod.node_name)
    return tally
