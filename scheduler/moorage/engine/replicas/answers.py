"""Kept answers, which stand in a profile in the place of the plugin that gave them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from moorage.cluster.nodes import Nodes
from moorage.cluster.state import ClusterState
from moorage.engine.calls import REFUSING, Raised, call_for_each
from moorage.framework.plugin import Plugin, Refusal, Scores
from moorage.framework.status import Status
from moorage.model.pod import Pod

MAX_REASONS = 32  # Of one plugin. With more, it is asked node by node.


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
        self._reasons: dict[Status | None, int] = {None: 0}
        self._codes, self.score = np.zeros(0, np.intp), np.zeros(0)
        self._versions, self._has_failed = (0, 0), False

    @property
    def is_usable(self) -> bool:
        """False while the plugin fails on some node, or has too many reasons."""
        return len(self._reasons) <= MAX_REASONS and not self._has_failed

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
        self._has_failed = bool((codes < 0).any() or np.isnan(scores).any())
        masks = (
            (codes == code, status)
            for status, code in self._reasons.items()
            if status and code <= MAX_REASONS
        )
        self.refusals = [(mask, status) for mask, status in masks if mask.any()]
        self._codes, self.score, self._versions = codes, scores, versions
        cluster.spend(10 + 2 * len(rows) + size // 200, f"the filter of {self.name}", cached=True)

    def _code(self, answer: object) -> int:
        if not (isinstance(answer, Status) and answer.code in REFUSING) or len(self._reasons) > MAX_REASONS:
            return -1
        return self._reasons.setdefault(answer, len(self._reasons))


def _number(answer: Any) -> float:
    try:
        return float("nan") if isinstance(answer, Raised) else float(answer)
    except (TypeError, ValueError):
        return float("nan")
