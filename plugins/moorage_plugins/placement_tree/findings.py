"""Where a group's members are off what its tree would give them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from moorage import Cluster, Finding, Node, Nodes, Pod, Tally
from moorage_plugins.support.annotations import Level
from moorage_plugins.support.common import Floats, array_work
from moorage_plugins.support.crowding import CROWDING, counts_text, noun_of, worth_moving


class _Branches:
    """Of one level, as arrays by the code of its path."""

    def __init__(self, level: Level, nodes: Nodes, members: Tally) -> None:
        column = nodes.label(*level.path)
        self.values, self.exists = column.values, column.totals() > 0
        self.counts = nodes.domain_totals(members, *level.path)
        self.parents: NDArray[np.intp] = np.zeros(len(self.counts), np.intp)
        if len(level.path) > 1:
            self.parents[column.codes] = nodes.label(*level.path[:-1]).codes
        self._level, self._weights = level, np.ones(len(self.counts))
        if level.weights:
            self._weights[column.codes] = nodes.label(level.path[-1]).map(
                lambda each: level.weights.get(each, 1), float
            )

    @property
    def badness(self) -> float:
        """Each choice of the level's rank keeps this as low as it can be."""
        squares = round(float((self.counts**2 / self._weights).sum()), 6)
        return -squares if self._level.pack else squares

    def gains(self) -> Floats:
        """How much each branch's last member would gain by going to the best sibling. Above 0, it is out of place."""
        best = np.full(int(self.parents.max()) + 1, np.inf)
        if self._level.pack:
            order = self.counts + np.arange(len(self.counts)) / len(
                self.counts
            )  # Of equals, one is the fullest.
            np.minimum.at(best, self.parents, -order)
            gains = -order - best[self.parents]
        else:
            np.minimum.at(best, self.parents[self.exists], ((self.counts + 0.5) / self._weights)[self.exists])
            gains = (self.counts - 0.5) / self._weights - best[self.parents]
        found: Floats = np.where(self.counts > 0, gains, 0)
        return found

    def siblings_text(self, code: int) -> str:
        (codes,) = (self.exists & (self.parents == self.parents[code])).nonzero()
        codes = codes[np.argsort(-self.counts[codes], kind="stable")]
        shown = codes if len(codes) <= 4 else codes[[0, 1, -2, -1, 2]]
        return counts_text((self._name(each), self.counts[each]) for each in shown.tolist())

    def _name(self, code: int) -> object:
        value = self.values[code]
        return (value[-1] if isinstance(value, tuple) else value) or "nodes with no such label"


def uneven(
    cluster: Cluster, levels: Sequence[Level], pods: Sequence[Pod], members: Tally
) -> Iterator[Finding]:
    nodes = cluster.nodes
    cluster.spend(len(levels) * (array_work(nodes, 60) + len(pods)), "judging its placement tree")
    tree = [_Branches(level, nodes, members) for level in levels]
    message, misplaced = "", list[list[Pod]]()
    for level, branches in zip(levels, tree, strict=True):
        gains = branches.gains()
        codes = [
            code for code in np.argsort(-gains, kind="stable")[: len(pods)].tolist() if gains[code] > 1e-9
        ]
        if codes:
            inside = _by_branch(cluster, level, pods)
            misplaced += [inside[branches.values[code]] for code in codes if branches.values[code] in inside]
            how = f"{'packed' if level.pack else 'spread'} by {noun_of(level.path[-1])}"
            message = message or f"It asks to be {how}, and has {branches.siblings_text(codes[0])}."
    if message:
        yield Finding(
            "uneven",
            message,
            pods=worth_moving(misplaced),
            keys=levels[-1].path,
            excess=tuple(each.badness for each in tree),
            cause=CROWDING,
            if_mendable=True,
        )


def _by_branch(cluster: Cluster, level: Level, pods: Sequence[Pod]) -> dict[object, list[Pod]]:
    found: dict[object, list[Pod]] = {}
    for pod in pods:
        if node := cluster.get(Node, pod.node_name):
            values = tuple(map(node.labels.get, level.path))
            found.setdefault(values if len(values) > 1 else values[0], []).append(pod)
    return found
