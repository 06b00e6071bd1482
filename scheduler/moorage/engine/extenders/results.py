"""What extenders said about a pod, put to use as one more filter and score of its profile."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from moorage.cluster.nodes import Nodes
from moorage.framework.plugin import Plugin, Refusal, Scores
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.pod import Pod

NOT_ASKED = Status.unresolvable("node(s) did not fit when the extenders were asked")


@dataclass
class ExtenderResult:
    """The driver's answer to a `CallExtenders` command."""

    error: str = ""  # An extender that may not be ignored has failed.
    refused: dict[str, Status] = field(default_factory=dict)  # By node.
    scores: dict[str, float] = field(default_factory=dict)  # By node, weighted.
    victims: dict[str, list[str]] = field(default_factory=dict)  # UIDs, by node that all agreed to.


class Extenders(Plugin):
    def __init__(self, asked: Iterable[str] | None, result: ExtenderResult) -> None:
        self._asked, self._advice = asked, result

    def pre_filter(self, pod: Pod) -> Status | None:
        return Status.error(self._advice.error) if self._advice.error else None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if self._asked is not None:
            yield ~nodes.named(self._asked), NOT_ASKED
        by_status: dict[Status, list[str]] = {}
        for name, status in self._advice.refused.items():
            by_status.setdefault(status, []).append(name)
        for status, names in by_status.items():
            yield nodes.named(names), status

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        scores = self._advice.scores
        return np.array([scores.get(node.name, 0) for node in nodes]) if scores else None


def with_result(profile: Profile, asked: Iterable[str] | None, result: ExtenderResult) -> Profile:
    """The profile with the result added. Nodes outside `asked` are refused, unless that is None."""
    plugin, extended = Extenders(asked, result), copy(profile)
    extended.pre_filter = [*profile.pre_filter, plugin]
    extended.filter_nodes = [*profile.filter_nodes, plugin]
    extended.score_nodes = [*profile.score_nodes, plugin]
    extended.weights = {**profile.weights, plugin.name: 1}
    extended.unbounded = {plugin.name}
    return extended
