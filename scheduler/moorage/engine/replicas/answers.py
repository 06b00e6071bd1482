"""Kept answers, which stand in a profile in the place of the plugin that gave them."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, cast

import numpy as np

from moorage.cluster.nodes import Nodes
from moorage.cluster.state import ClusterState
from moorage.engine.calls import REFUSING, Raised, call_for_each
from moorage.framework.plugin import Plugin, Refusal, Scores
from moorage.framework.status import Status
from moorage.model.pod import Pod

MAX_REASONS = 32  # Of one plugin. With more, it is asked node by node.
FAILED = Status.error("")  # Stands for any answer that is neither agreement nor a refusal.


class Kept:
    """An array plugin's refusals among all nodes, and its score if that is the same for every node."""

    def __init__(self, plugin: Plugin) -> None:
        self.name, self.normalize_score = plugin.name, plugin.normalize_score
        self.refusals: list[Refusal] = []
        self.score: Any = None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        return [(nodes.take(mask), status) for mask, status in self.refusals]

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float | None:
        return nodes.take(self.score) if isinstance(self.score, np.ndarray) else self.score

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kept):
            return False
        mine, theirs = ({status: mask.tobytes() for mask, status in each.refusals} for each in (self, other))
        return mine == theirs and np.array_equal(self.score, other.score)


class KeptByNode(Kept):
    """A per-node plugin's answers for all nodes. It is asked again only about those that have changed."""

    def __init__(
        self, plugin: Plugin, cluster: ClusterState, filters: bool, scores: bool, by_load: bool
    ) -> None:
        super().__init__(plugin)
        self._plugin, self._cluster = plugin, cluster
        self._filters, self._scores, self._by_load = filters, scores, by_load
        self._answers: list[Status | None] = [None]  # By code.
        self._code_of: dict[Status | None, int] = {None: 0}
        self._codes, self.score = np.zeros(0, np.intp), np.zeros(0)
        self._versions = (0, 0)
        self.is_usable = True  # False while the plugin fails on some node, or has too many reasons.

    def catch_up(self, pod: Pod) -> None:
        cluster = self._cluster
        versions = cluster.node_version, cluster.load_version if self._by_load else 0
        if versions == self._versions:
            return
        rows = cluster.rows_changed_since(self._versions[0], self._versions[1] if self._by_load else None)
        nodes, size = cluster.nodes.select(rows), len(cluster.nodes)
        codes, scores = np.resize(self._codes, size), np.resize(self.score, size)
        answers = call_for_each(self._plugin.filter, pod, nodes) if self._filters else [None] * len(rows)
        codes[rows] = [0 if each is None else self._code(each) for each in answers]
        if self._scores:
            passed = [row for row, answer in zip(rows, answers, strict=True) if answer is None]
            scores[rows] = 0
            scores[passed] = list(
                map(_number, call_for_each(self._plugin.score, pod, cluster.nodes.select(passed)))
            )
        self._codes, self.score, self._versions = codes, scores, versions
        self._sort_by_reason()
        cluster.spend(10 + 2 * len(rows) + size // 200, f"the filter of {self.name}", cached=True)

    def _sort_by_reason(self) -> None:
        """Only the reasons that nodes give now count, so that the past has no say in a decision."""
        given = np.flatnonzero(np.bincount(self._codes)[1:]) + 1
        few = {cast(Status, self._answers[code]): code for code in given[:MAX_REASONS].tolist()}
        self.is_usable = len(few) == len(given) and FAILED not in few and not np.isnan(self.score).any()
        self.refusals = [(self._codes == few[each], each) for each in sorted(few, key=attrgetter("reason"))]
        if len(self._answers) > 2 * len(given) + MAX_REASONS:
            self._answers = [None, *map(self._answers.__getitem__, given.tolist())]
            self._code_of = {answer: code for code, answer in enumerate(self._answers)}
            self._codes = np.searchsorted(given, self._codes, "right")

    def _code(self, answer: object) -> int:
        status = answer if isinstance(answer, Status) and answer.code in REFUSING else FAILED
        code = self._code_of.setdefault(status, len(self._answers))
        if code == len(self._answers):
            self._answers.append(status)
        return code


def _number(answer: Any) -> float:
    try:
        return float("nan") if isinstance(answer, Raised) else float(answer)
    except (TypeError, ValueError):
        return float("nan")
