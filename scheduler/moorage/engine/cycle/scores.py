"""The `score` step, applied to one pod."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Nodes, rows_of
from moorage.cluster.work import TooCostly
from moorage.engine.calls import FAULTS, EndAttempt, Raised, call, call_for_each, checked, failure
from moorage.engine.commands import Problem
from moorage.engine.cycle.filters import Filters
from moorage.engine.state.state import EngineState
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import SKIP, Code, Status
from moorage.model.pod import Pod

Weighted = dict[str, NDArray[Any] | float]

SCORING_WORK = 80  # What one run of the scores costs, besides what each counts itself.
AFTER_A_CUT, MAX_SCORES_LEFT_OUT = 5_000, 16


class Scorers:
    """Making one runs `pre_score`."""

    def __init__(self, state: EngineState, profile: Profile, pod: Pod) -> None:
        self._state, self._profile, self._pod = state, profile, pod
        self._left_out: set[str] = set()
        skipped = set()
        for plugin in profile.pre_score:
            if (answer := self._within_cap(plugin, SKIP, plugin.pre_score, pod)) is not None:
                checked(plugin, "pre_score", answer, Code.SKIP)
                skipped.add(plugin.name)
        self._arrays = [plugin for plugin in profile.score_nodes if plugin.name not in skipped]
        self.per_node = [plugin for plugin in profile.score if plugin.name not in skipped]
        self._taken: list[NDArray[np.float64]] = []  # For each batch, a row for each per-node plugin.

    def take(self, nodes: Nodes, filters: Filters) -> Nodes:
        """Ask the per-node plugins. Returns the nodes less those on which one raised, which refuses them."""
        scores, sound = np.zeros((len(self.per_node), len(nodes))), np.ones(len(nodes), np.bool_)
        for plugin, own in zip(self.per_node, scores, strict=True):
            self._state.cluster.work.total += len(nodes)
            try:
                answers = call_for_each(plugin.score, self._pod, nodes)
            except TooCostly as cause:
                self._leave_out(plugin, cause)
                continue
            try:
                own[:] = list(map(float, answers))
            except FAULTS:  # Rare, so only now is it worth looking for the nodes.
                for index, row in enumerate(rows_of(nodes).tolist()):
                    try:
                        own[index] = _number(answers[index])
                    except FAULTS as error:
                        filters.blame(plugin, "score", error, row)
                        sound[index] = False
        self._taken.append(scores[:, sound])
        return nodes.select(sound)

    def weigh(self, nodes: Nodes) -> Weighted:
        """Each plugin's weighted scores. With per-node plugins, `nodes` are those taken, in that order."""
        size, weighted = len(nodes), {}
        self._state.cluster.work.total += SCORING_WORK + size // 40
        for plugin in self._arrays:
            if (scores := self._within_cap(plugin, None, plugin.score_nodes, self._pod, nodes)) is not None:
                weighted[plugin.name] = self._finish(plugin, scores, size)
        if self.per_node:
            for plugin, scores in zip(self.per_node, np.hstack(self._taken), strict=True):
                if plugin.name not in self._left_out:
                    weighted[plugin.name] = self._finish(plugin, scores, size)
            self._taken.clear()
        return weighted

    def _within_cap(
        self, plugin: Plugin, otherwise: object, hook: Callable[..., Any], *arguments: Any
    ) -> Any:
        try:
            return hook(*arguments)
        except TooCostly as cause:
            self._leave_out(plugin, cause)
            return otherwise
        except FAULTS as error:
            raise failure(plugin, hook.__name__, error) from error

    def _leave_out(self, plugin: Plugin, cause: TooCostly) -> None:
        """A score is only a wish, so it is all that may be cut short. The rest of the try gets a little more."""
        work = self._state.cluster.work
        if work.extensions >= MAX_SCORES_LEFT_OUT:
            raise cause
        work.extend(AFTER_A_CUT)
        self._left_out.add(plugin.name)
        message = f"{plugin.name}'s score was left out for pod {self._pod.key}: too much work in {cause}"
        self._state.outbox.send(Problem(message))

    def _finish(self, plugin: Plugin, scores: Any, size: int) -> NDArray[Any] | float:
        weight = self._profile.weights[plugin.name]
        weighted: NDArray[Any] | float
        try:
            if plugin.name in self._profile.normalizing:
                scores = call(plugin, plugin.normalize_score, self._pod, np.full(size, scores, np.float64))
            if type(scores) is not np.ndarray and isinstance(scores, (int, float, np.generic)):
                low = high = weighted = float(scores) * weight
            else:
                weighted = np.asarray(scores, np.float64).reshape(size) * weight  # A copy, for the record.
                # Read as unsigned, a negative number or a NaN is larger than any other, so one pass mostly does.
                high = weighted[weighted.view(np.uint64).argmax()]
                low, high = (0, high) if high > 0 else (weighted.min(), weighted.max())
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
