"""The `score` step, applied to one pod."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Nodes, rows_of
from moorage.engine.calls import EndAttempt, Raised, call, call_for_each, checked, failure
from moorage.engine.cycle.filters import Filters
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod

Weighted = dict[str, NDArray[Any] | float]


class Scorers:
    """Making one runs `pre_score`."""

    def __init__(self, profile: Profile, pod: Pod) -> None:
        self._profile, self._pod = profile, pod
        skipped = set()
        for plugin in profile.pre_score:
            if (answer := call(plugin, plugin.pre_score, pod)) is not None:
                checked(plugin, "pre_score", answer, Code.SKIP)
                skipped.add(plugin.name)
        self._arrays = [plugin for plugin in profile.score_nodes if plugin.name not in skipped]
        self.per_node = [plugin for plugin in profile.score if plugin.name not in skipped]
        self._taken: list[NDArray[np.float64]] = []  # For each batch, a row for each per-node plugin.

    def take(self, nodes: Nodes, filters: Filters) -> Nodes:
        """Ask the per-node plugins. Returns the nodes less those on which one raised, which refuses them."""
        scores, sound = np.zeros((len(self.per_node), len(nodes))), np.ones(len(nodes), np.bool_)
        for plugin, own in zip(self.per_node, scores, strict=True):
            answers = call_for_each(plugin.score, self._pod, nodes)
            try:
                own[:] = list(map(float, answers))
            except Exception:  # Rare, so only now is it worth looking for the nodes.
                for index, row in enumerate(rows_of(nodes).tolist()):
                    try:
                        own[index] = _number(answers[index])
                    except Exception as error:
                        filters.blame(plugin, "score", error, row)
                        sound[index] = False
        self._taken.append(scores[:, sound])
        return nodes.select(sound)

    def weigh(self, nodes: Nodes) -> Weighted:
        """Each plugin's weighted scores. With per-node plugins, `nodes` are those taken, in that order."""
        size, weighted = len(nodes), {}
        for plugin in self._arrays:
            if (scores := call(plugin, plugin.score_nodes, self._pod, nodes)) is not None:
                weighted[plugin.name] = self._finish(plugin, scores, size)
        if self.per_node:
            for plugin, scores in zip(self.per_node, np.hstack(self._taken), strict=True):
                weighted[plugin.name] = self._finish(plugin, scores, size)
        return weighted

    def _finish(self, plugin: Plugin, scores: Any, size: int) -> NDArray[Any] | float:
        weight = self._profile.weights[plugin.name]
        weighted: NDArray[Any] | float
        try:
            if plugin.name in self._profile.normalizing:
                scores = call(plugin, plugin.normalize_score, self._pod, np.full(size, scores, np.float64))
            if isinstance(scores, (int, float, np.generic)):
                low = high = weighted = float(scores) * weight
            else:
                weighted = np.asarray(scores, np.float64).reshape(size) * weight  # A copy, for the record.
                low, high = weighted[weighted.argmin()], weighted[weighted.argmax()]
        except (TypeError, ValueError) as error:
            raise failure(plugin, "score", error) from error
        if not (low >= 0 and high <= 100 * weight) and plugin.name not in self._profile.unbounded:
            given = (high if low >= 0 else low) / weight
            raise EndAttempt(
                plugin.name,
                Status.error(f"{plugin.name} gave a score of {given:g}; scores run from 0 to 100"),
            )
        return weighted


def _number(answer: Any) -> float:
    if isinstance(answer, Raised):
        raise answer.error
    return float(answer)


def total(scores: Weighted, size: int) -> NDArray[np.float64]:
    arrays, same_for_all = [], 0.0
    for each in scores.values():
        if isinstance(each, float):
            same_for_all += each
        else:
            arrays.append(each)
    totals = (arrays[0] if arrays else np.zeros(size)) + same_for_all
    for each in arrays[1:]:
        totals += each
    return totals
