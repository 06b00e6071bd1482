"""The record of one attempt. The pod's condition, its event, the log and the metrics all derive from it."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Mask, Rows
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod

# A plugin may give each node a reason of its own, and the message is stored on the pod.
MAX_REASONS = 20
MAX_REASON_LENGTH = 1000
# These stand in the place of a plugin's name, for refusals that the engine makes itself.
HOLDS = "held room"
# Only an edit of the pod lifts these two.
SWITCHED_OFF, MISTAKE = "a plugin that is switched off", "a mistake in its annotations"


class Refused(NamedTuple):
    plugin: str
    status: Status
    where: Mask | Rows | list[int]  # Among all nodes.
    raised: bool = False


@dataclass(eq=False)
class Decision:
    pod: Pod
    profile: str
    node_names: tuple[str, ...]  # By row, as they were.
    node: str | None = None
    summary: str = ""  # Why that node, in at most 256 bytes.
    feasible: int = 0
    held: int = 0  # How many nodes would fit but for room that is held for other pods.
    refusals: list[Refused] = field(default_factory=list)
    # An answer that concerns the pod rather than some nodes: from pre_filter, reserve, permit, or an error.
    verdict: tuple[str, Status] | None = None
    post_filter: dict[str, Status | None] = field(default_factory=dict)  # None from one that made room.
    shared_refusers: dict[str, Code] = field(default_factory=dict)  # Of a pod that it goes together with.
    # Who stood in the way of making room. Their events wake the pod, as those of `refusers` do.
    obstacles: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)  # From `describe_pending`.
    scored: Rows | None = None
    scores: dict[str, NDArray[Any] | float] = field(default_factory=dict)  # Weighted, over `scored`.

    @property
    def result(self) -> str:
        if self.node is not None:
            return "scheduled"
        return "error" if self.verdict and self.verdict[1].code is Code.ERROR else "unschedulable"

    @cached_property
    def first_refusals(self) -> list[Refused]:
        """The refusals, each cut down to the nodes that no other plugin had refused before."""
        everywhere = np.arange(len(self.node_names))
        refused_by = np.zeros(len(everywhere), np.intp)
        numbers: dict[str, int] = {}
        kept = []
        for refusal in self.refusals:
            number = numbers.setdefault(refusal.plugin, len(numbers) + 1)
            rows = everywhere[refusal.where]
            earlier = refused_by[rows]
            rows = rows[(earlier == 0) | (earlier == number)]
            if len(rows):
                refused_by[rows] = number
                kept.append(refusal._replace(where=rows))
        return kept

    @property
    def refusers(self) -> dict[str, Code]:
        """The plugins that keep the pod waiting. One that was Pending on any node counts as Pending."""
        if self.verdict:
            return {**self.shared_refusers, self.verdict[0]: self.verdict[1].code}
        codes: dict[str, Code] = {}
        for refusal in self.first_refusals if self.node is None else ():
            if codes.get(refusal.plugin) is not Code.PENDING:
                codes[refusal.plugin] = refusal.status.code
        return codes

    @property
    def also_awaited(self) -> set[str]:
        """Plugins besides `refusers` whose events may help.

        Where evictions are in question, a refusal that comes second on its node may be what rules them out.
        """
        plugins = set(self.post_filter)
        if any(status and status.code is Code.UNSCHEDULABLE for status in self.post_filter.values()):
            everywhere = np.ones(len(self.node_names), np.bool_)
            plugins |= {refusal.plugin for refusal in self.refusals if everywhere[refusal.where].any()}
        return plugins

    def sole_refusers(self, besides: Container[str]) -> list[str]:
        """The plugins that refused a node which none of `besides` refused."""
        if self.verdict or all(
            each.plugin in besides or each.plugin == HOLDS for each in self.first_refusals
        ):
            return []
        spared = np.ones(len(self.node_names), np.bool_)
        for refusal in self.refusals:
            if refusal.plugin in besides:
                spared[refusal.where] = False
        return sorted({each.plugin for each in self.first_refusals if spared[each.where].any()} - {HOLDS})

    @property
    def reasons(self) -> str:
        return self.verdict[1].reason[:MAX_REASON_LENGTH] if self.verdict else self._tally()

    @property
    def message(self) -> str:
        if self.node is not None:
            return f"Successfully assigned {self.pod.key} to {self.node}"
        reasons = self.reasons
        if self.result == "error":
            return reasons
        more = (
            f" {status.reason[:MAX_REASON_LENGTH]}"
            for status in self.post_filter.values()
            if status and status.reason
        )
        remarks = "".join(f" {each[:MAX_REASON_LENGTH]}" for each in self.remarks)
        held = f" On {self.held} node(s) the room is held for a pod on its way." if self.held else ""
        return f"0/{len(self.node_names)} nodes are available: {reasons}.{held}{''.join(more)}{remarks}"

    def _tally(self) -> str:
        counts: Counter[str] = Counter()
        for refusal in self.first_refusals:
            counts[refusal.status.reason[:MAX_REASON_LENGTH]] += len(refusal.where)
        common = dict(counts.most_common(MAX_REASONS))
        parts = sorted(f"{count} {reason}" for reason, count in common.items())
        if rest := counts.total() - sum(common.values()):
            parts.append(f"{rest} other reason(s)")
        return ", ".join(parts) or "no nodes available to schedule pods"

    def node_scores(self) -> dict[str, dict[str, float]]:
        """Each scored node's weighted score from each plugin."""
        rows = [] if self.scored is None else self.scored.tolist()
        columns = {name: np.broadcast_to(scores, len(rows)).tolist() for name, scores in self.scores.items()}
        return {
            self.node_names[row]: {name: scores[index] for name, scores in columns.items()}
            for index, row in enumerate(rows)
        }


@dataclass
class Diagnosis:
    """What `explain` shows: an attempt that leaves out no node, and the plan that it would lead to."""

    decision: Decision
    gate: tuple[str, Status] | None = None  # Who holds the pod out of the queue.
    sampled: bool = False  # A real attempt would look at only some of the nodes.
    refusals: list[Refused] = field(default_factory=list)
    ranks: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # By node, then by plugin.
    together: tuple[str, dict[str, Decision]] | None = None  # The set that it is in, and each pod's outcome.
    nominated: str = ""
    victims: list[Pod] = field(default_factory=list)
