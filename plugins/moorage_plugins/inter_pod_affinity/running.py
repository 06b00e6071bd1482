"""The affinity terms of the running pods, by the pods that they select.

Any tenant decides how many of these there are, and every pod of the cluster must heed them. So they are matched
as arrays, replicas share one copy, and a pod whose terms are known is added or removed at a fixed cost.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import numpy as np

from moorage import Index, Lru, Pod, PodAffinityTerm, Tally, Watch
from moorage_plugins.inter_pod_affinity.term_table import TermTable
from moorage_plugins.inter_pod_affinity.terms import Namespace, has_terms

RUNNING = "the affinity terms of running pods"
FULL_PAGE = 40_000  # In the units of `TermTable.size`.
TOLERATED_WASTE = 100  # How much a page may keep for pods that are gone, however few are left.
MAX_REMEMBERED = 32  # Answers for each page.
MAX_UNMERGED = 2  # Pulls with one key.


class Role(IntEnum):
    ATTRACTS = auto()  # Required affinity.
    REPELS = auto()  # Required anti-affinity.
    PREFERS = auto()  # Preferred, either way.


@dataclass(eq=False)
class _Replicas:
    """The pods that have exactly the terms of `example`."""

    example: Pod
    page: "_Page"
    size: int = 0
    nodes: Tally = field(default_factory=Tally)


class Pull(NamedTuple):
    """Terms with one topology key select a pod. They weigh `weight` for each count in `tally`."""

    key: str
    tally: Tally
    weight: float


@dataclass
class _Answer:
    """The terms of one page that select one kind of pod."""

    pulls: dict[Role, list[Pull]]
    merged: dict[Role, tuple[int, list[Pull]]] = field(default_factory=dict)  # With the page's version then.


class _Page:
    """A table of bounded size, so that one which is mostly out of use can be made anew in one step."""

    def __init__(self) -> None:
        self.table = TermTable()
        self.members: list[_Replicas] = []
        self.size_in_use = 0
        self.version = 0  # Rises when a pod of its members comes or goes.
        self.remembered: dict[Hashable, _Answer] = {}
        # A slot is one role and one topology key of one member.
        self._slots: list[tuple[Role, str, Tally]] = []
        self.slots_by_key: dict[str, list[int]] = {}
        self.roles: set[Role] = set()

    def add(self, replicas: _Replicas) -> None:
        before, namespace = self.table.size, replicas.example.namespace
        for role, terms in _terms_by_role(replicas.example):
            slots: dict[str, int] = {}
            for term, weight in terms:
                if (slot := slots.get(key := term.topology_key)) is None:
                    slot = slots[key] = len(self._slots)
                    self.roles.add(role)
                    self._slots.append((role, key, replicas.nodes))
                    self.slots_by_key.setdefault(key, []).append(slot)
                self.table.add(term, namespace, slot, weight)
        replicas.page, replicas.size = self, 1 + self.table.size - before
        self.members.append(replicas)
        self.remembered.clear()

    def pulls(self, features: Iterable[Any], keys: frozenset[str]) -> dict[Role, list[Pull]]:
        weights = self.table.weights_by_slot(features, len(self._slots))
        if len(keys) < len(self.slots_by_key):
            usable = np.array([slot for key in sorted(keys) for slot in self.slots_by_key[key]], np.intp)
            found = usable[weights[usable] != 0]
        else:
            found = np.flatnonzero(weights)
        pulls: dict[Role, list[Pull]] = {}
        for slot, weight in zip(found.tolist(), weights[found].tolist(), strict=True):
            role, key, tally = self._slots[slot]
            pulls.setdefault(role, []).append(Pull(key, tally, weight))
        return pulls

    @property
    def is_mostly_waste(self) -> bool:
        return self.table.size > 2 * self.size_in_use + TOLERATED_WASTE


class RunningTerms(Index):
    def __init__(self) -> None:
        self._replicas: dict[bytes, _Replicas] = {}
        self.pages: list[_Page] = []
        self._across_pages: Lru[tuple[object, list[Pull]]] = Lru(MAX_REMEMBERED)
        self._untidy = False  # A page may be mostly waste.

    def about(self, pod: Pod, role: Role) -> Sequence[Pull]:
        """The terms that select the pod, but for those whose topology key no node has."""
        by_page = []
        for page in self.pages:
            if page.size_in_use and role in page.roles and (pulls := self._on_page(page, pod, role)):
                by_page.append(pulls)
        if len(by_page) <= 1:
            return by_page[0] if by_page else []
        # A page gives the very same list until one of its pods comes or goes.
        key, missed = tuple(map(id, by_page)), list[Pull]()

        def merge() -> tuple[object, list[Pull]]:
            missed.extend(pull for pulls in by_page for pull in pulls)
            return by_page, _merged(missed)  # Keeping the lists keeps their identities from being reused.

        merged = self._across_pages.get(key, merge)[1]
        self.cluster.spend(_merging_work(missed), RUNNING, cached=True)
        return merged

    def _on_page(self, page: _Page, pod: Pod, role: Role) -> list[Pull]:
        answer = self._answer(page, pod)
        if role not in answer.pulls:
            return []
        version, merged = answer.merged.get(role, (-1, []))
        if version != page.version:
            merged = _merged(answer.pulls[role])
            answer.merged[role] = page.version, merged
            self.cluster.spend(_merging_work(answer.pulls[role]), RUNNING, cached=True)
        return merged

    def _answer(self, page: _Page, pod: Pod) -> _Answer:
        features = page.table.features(pod, self.cluster.get(Namespace, pod.namespace))
        keys = frozenset(page.slots_by_key.keys() & self.cluster.node_label_keys)
        self.cluster.spend(8 + len(features) + len(keys) // 4, RUNNING)
        if (answer := page.remembered.get((features, keys))) is None:
            if len(page.remembered) >= MAX_REMEMBERED:
                del page.remembered[next(iter(page.remembered))]
            answer = page.remembered[features, keys] = _Answer(page.pulls(features, keys))
            work = 20 + page.table.size // 200 + sum(map(len, answer.pulls.values()))
            self.cluster.spend(work, RUNNING, cached=True)
        return answer

    def add(self, pod: Pod) -> None:
        if not has_terms(pod):
            return
        if (replicas := self._replicas.get(digest := pod.derived(_digest))) is None:
            replicas = self._replicas[digest] = _Replicas(pod, self._open_page())
            replicas.page.add(replicas)
            self.cluster.spend(replicas.size, RUNNING, cached=True)
        if not replicas.nodes:
            replicas.page.size_in_use += replicas.size
        replicas.nodes.add(pod.node_name)
        replicas.page.version += 1

    def remove(self, pod: Pod) -> None:
        if not has_terms(pod):
            return
        replicas = self._replicas[pod.derived(_digest)]
        replicas.nodes.add(pod.node_name, -1)
        replicas.page.version += 1
        if not replicas.nodes:
            replicas.page.size_in_use -= replicas.size
            self._untidy |= replicas.page.is_mostly_waste

    def follow_status(self, old: Pod, new: Pod) -> None:
        """Its terms are the same."""

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._tidy)

    def _tidy(self, old: Pod | None, new: Pod | None) -> None:
        """One page at each change of a pod. `remove` cannot do it: a trial would soon add the pod again."""
        if not self._untidy:
            return
        page = next((each for each in self.pages if each.is_mostly_waste), None)
        if page is None:
            self._untidy = False
            return
        self.pages.remove(page)
        for replicas in page.members:
            if replicas.nodes:
                self._open_page().add(replicas)
                replicas.page.size_in_use += replicas.size
            else:
                del self._replicas[replicas.example.derived(_digest)]

    def _open_page(self) -> _Page:
        if not self.pages or self.pages[-1].table.size >= FULL_PAGE:
            self.pages.append(_Page())
        return self.pages[-1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunningTerms) and self._in_use() == other._in_use()

    def _in_use(self) -> tuple[dict[bytes, Tally], int]:
        tallies = {digest: each.nodes for digest, each in self._replicas.items() if each.nodes}
        return tallies, sum(page.size_in_use for page in self.pages)


def _merged(pulls: list[Pull]) -> list[Pull]:
    """One pull for each key that has many, since to add up tallies is cheaper than to make an array of each."""
    by_key: dict[str, list[Pull]] = {}
    for pull in pulls:
        if pull.tally:
            by_key.setdefault(pull.key, []).append(pull)
    return [
        pull for alike in by_key.values() for pull in (alike if len(alike) <= MAX_UNMERGED else [_sum(alike)])
    ]


def _sum(pulls: list[Pull]) -> Pull:
    total = Tally()
    for _, tally, weight in pulls:
        for node_name, count in tally.items():
            total.add(node_name, count * int(weight))
    return Pull(pulls[0].key, total, 1)


def _merging_work(pulls: list[Pull]) -> int:
    return sum([1 + len(pull.tally) // 2 for pull in pulls]) if len(pulls) > MAX_UNMERGED else 0


def _digest(pod: Pod) -> bytes:
    affinity = pod.spec.affinity
    text = msgspec.msgpack.encode((pod.namespace, affinity.pod_affinity, affinity.pod_anti_affinity))
    return blake2b(text, digest_size=32).digest()


def _terms_by_role(pod: Pod) -> Iterator[tuple[Role, Iterable[tuple[PodAffinityTerm, int]]]]:
    toward, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    yield Role.ATTRACTS, ((term, 1) for term in toward.required)
    yield Role.REPELS, ((term, 1) for term in away.required)
    yield Role.PREFERS, ((each.pod_affinity_term, each.weight) for each in toward.preferred)
    yield Role.PREFERS, ((each.pod_affinity_term, -each.weight) for each in away.preferred)
