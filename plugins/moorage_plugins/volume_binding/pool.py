"""Thousands of things that each have a size and serve some nodes, searched for all nodes at once.

Nearly every affinity lists values of a few labels. Those labels cut the cluster into cells, each node lying
in one, so a search finds the best item of each cell and hands it to that cell's nodes. Any other affinity is
a cut of its own, with a single cell.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage import Cluster, Lru, Mask, Nodes, NodeSelector, Selector
from moorage_plugins.support.storage.objects import Where

Numbers = NDArray[np.int64]
NOTHING = -1
MATCHING = "matching its persistentvolumeclaims to volumes"
_MAX_CELLS = 64  # For one term. Beyond that, a mask is cheaper.
_KEPT_TESTS = 1024
_HOSTNAME = "kubernetes.io/hostname"


class _Labels(NamedTuple):
    keys: tuple[str, ...]


_Cut = _Labels | Where


class _Item(NamedTuple):
    name: str
    size: int
    where: Where
    traits: Hashable


class StoragePool:
    """Items are numbered as they come. A dropped one keeps its number until half of all are dropped."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._clear()

    def __len__(self) -> int:
        return len(self._number_of)

    @property
    def is_local(self) -> bool:
        """Whether each item serves one node at most."""
        return not self._shared

    def put(self, name: str, size: int, where: Where, traits: Hashable = None) -> None:
        self.drop(name)
        number = self._number_of[name] = len(self._items)
        self._items.append(_Item(name, size, where, traits))
        self._present.append(True)
        code = self._traits.setdefault(traits, len(self._traits))
        self._distinct_traits[code : code + 1] = [traits]
        cells = _cells(where)
        if len(cells) != 1 or not all(isinstance(cut, _Labels) and _HOSTNAME in cut.keys for cut, _ in cells):
            self._shared.add(name)
        self._has_overlaps |= len(cells) > 1
        for cut, value in cells:
            self._entries.append((size, number, code, self._cell(cut, value)))

    def drop(self, name: str) -> None:
        if name not in self._number_of:
            return
        self._present[self._number_of.pop(name)] = False
        self._shared.discard(name)
        self._withheld.discard(name)
        if len(self._items) > 2 * len(self) + 64:
            kept = [self._items[number] for number in self._number_of.values()]
            withheld = self._withheld
            self._clear()
            for item in kept:
                self.put(*item)
                self.withhold(item.name, item.name in withheld)

    def withhold(self, name: str, withheld: bool) -> None:
        """Leave the item out of searches, or let it in again. Unlike `drop` and `put`, this keeps its place."""
        if name in self._number_of:
            self._present[self._number_of[name]] = not withheld
            (self._withheld.add if withheld else self._withheld.discard)(name)

    def name(self, number: int) -> str:
        return self._items[number].name

    def smallest(
        self,
        nodes: Nodes,
        size: int,
        test: Callable[[Any], bool] | None = None,
        taken: Sequence[Numbers] = (),
        test_work: int = 1,
    ) -> Numbers:
        """For each node, the number of its smallest item of at least `size`, or NOTHING.

        `test` judges an item's traits, and its answers are kept under it. `taken` are earlier results,
        whose items are not given to the same node again.
        """
        sizes, numbers, traits, cells = self._by_size()
        self._cluster.spend(20 + len(sizes) // 50 + len(taken) * (2 + len(nodes) // 300), MATCHING)
        present = np.frombuffer(bytes(self._present), np.bool_).copy()
        if len(self._cuts) == 1 and not self._has_overlaps:
            # All nodes that reach an item have made the same choices, so what one took is gone for all.
            for earlier in taken:
                present[earlier[earlier != NOTHING]] = False
            taken = ()
        fits = (sizes >= size) & present[numbers]
        if test is not None:
            fits &= self._passing(test, test_work)[traits]
        numbers, cells = np.append(numbers[fits], NOTHING), cells[fits]
        last = len(cells)
        ranks, best = np.arange(last), np.full(len(nodes), last)
        work = last // 100 + len(self._cuts) * (8 + len(nodes) // 200 + len(taken) * (2 + len(nodes) // 1000))
        # With k items taken, the one to give is among the k + 1 smallest of its cell.
        for _ in range(len(taken) + 1):
            self._cluster.spend(work, MATCHING)
            firsts = np.full(self._cell_count + 1, last)  # The extra cell is for nodes that lie in none.
            np.minimum.at(firsts, cells, ranks)
            for cut in self._cuts:
                offered = firsts[self._cell_of(nodes, cut)]
                items = numbers[offered]
                for earlier in taken:
                    offered[items == earlier] = last
                np.minimum(best, offered, out=best)
            ranks[firsts[firsts < last]] = last
        return np.take(numbers, best)

    def _clear(self) -> None:
        self._items: list[_Item] = []
        self._number_of: dict[str, int] = {}
        self._present = bytearray()
        self._withheld: set[str] = set()
        self._shared: set[str] = set()  # The items that may serve several nodes.
        self._traits: dict[Hashable, int] = {}
        self._distinct_traits: list[Hashable] = []  # By code.
        self._answers: Lru[bytearray] = Lru(_KEPT_TESTS)  # By test, and then by code.
        self._has_overlaps = False  # Whether any item lies in several cells.
        self._cuts: dict[_Cut, dict[Hashable, int]] = {}
        self._cell_count = 0
        self._layout = object()  # Stands for the present cells in the nodes' cache.
        self._entries: list[tuple[int, int, int, int]] = []  # Those not yet in `_sorted`.
        self._sorted: Numbers = np.zeros((4, 0), np.int64)

    def _cell(self, cut: _Cut, value: Hashable) -> int:
        cells = self._cuts.setdefault(cut, {})
        if value not in cells:
            cells[value] = self._cell_count
            self._cell_count += 1
            self._layout = object()
        return cells[value]

    def _cell_of(self, nodes: Nodes, cut: _Cut) -> Numbers:
        cells = self._cuts[cut]

        def build(every: Nodes) -> Numbers:
            if isinstance(cut, _Labels):
                return every.label(*cut.keys).map(lambda value: cells.get(value, NOTHING), np.int64)
            return np.where(every.matching(cut), cells[None], NOTHING)

        return nodes.cached((self._layout, cut), build)

    def _by_size(self) -> Numbers:
        if self._entries:
            table = np.concatenate([self._sorted, np.array(self._entries, np.int64).T], axis=1)
            self._sorted = np.ascontiguousarray(table[:, np.argsort(table[0], kind="stable")])
            self._entries = []
        return self._sorted

    def _passing(self, test: Callable[[Any], bool], work: int) -> Mask:
        """Which distinct traits pass the test. Each is judged once, even if the attempt is cut short."""
        answers = self._answers.get(test, bytearray)
        for traits in self._distinct_traits[len(answers) :]:
            answers.append(test(traits))
            self._cluster.spend(work, MATCHING, cached=True)
        return np.frombuffer(bytes(answers), np.bool_)


def _cells(where: Where) -> set[tuple[_Cut, Hashable]]:
    if not isinstance(where, NodeSelector):
        terms = [where]
    elif any(term.match_fields for term in where.terms):
        return {(where, None)}
    else:
        terms = [Selector(term.match_expressions) for term in where.terms if term.match_expressions]
    return {cell for term in terms for cell in _cells_of_term(term)}


def _cells_of_term(term: Selector) -> list[tuple[_Cut, Hashable]]:
    lists = [each.values for each in term.requirements if each.operator == "In"]
    if not lists or len(lists) < len(term.requirements) or math.prod(map(len, lists)) > _MAX_CELLS:
        return [(term, None)]
    cut = _Labels(tuple(each.key for each in term.requirements))
    return [(cut, value) for value in (product(*lists) if len(lists) > 1 else lists[0])]
