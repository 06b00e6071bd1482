"""What a scheduler made of a probe, and how two such verdicts differ."""

import re
from dataclasses import dataclass


@dataclass
class Verdict:
    node: str | None
    message: str | None  # Of the PodScheduled condition, if there is no node.
    scores: dict[str, dict[str, int]]  # Node, plugin, weighted score.

    def best_nodes(self):
        if not self.scores:  # kube-scheduler does not score a lone feasible node.
            return {self.node} - {None}
        totals = {node: sum(scores.values()) for node, scores in self.scores.items()}
        return {node for node, total in totals.items() if total == max(totals.values())}

    def tally(self):
        """The message's first sentence. What follows is about preemption."""
        return re.split(r"\.(?: |$)", self.message or "")[0]


def differences(theirs, ours):
    """A line for each way in which Moorage's verdict departs from kube-scheduler's."""
    if theirs.node is None or ours.node is None:
        if (ours.node, ours.tally()) != (theirs.node, theirs.tally()):
            yield f"kube-scheduler: {theirs.node or theirs.tally()}; Moorage: {ours.node or ours.tally()}"
        return
    if ours.node not in theirs.best_nodes():
        yield f"{ours.node} is not among kube-scheduler's best, {sorted(theirs.best_nodes())}"
    their_feasible, our_feasible = (set(verdict.scores) or {verdict.node} for verdict in (theirs, ours))
    if their_feasible != our_feasible:
        yield f"feasible for kube-scheduler: {sorted(their_feasible)}; for Moorage: {sorted(our_feasible)}"
    for node in sorted(theirs.scores.keys() & ours.scores.keys()):
        for plugin in sorted(theirs.scores[node] | ours.scores[node]):
            # A plugin that skips a pod adds nothing.
            expected, found = (verdict.scores[node].get(plugin, 0) for verdict in (theirs, ours))
            if expected != found:
                yield f"{plugin} on {node}: kube-scheduler {expected}, Moorage {found}"
