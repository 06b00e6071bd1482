"""Taints and tolerations."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import Change, Mask, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status, Taint
from moorage_plugins.support.common import newly, share_of_best

FORBIDDING = ("NoSchedule", "NoExecute")
DISCOURAGING = ("PreferNoSchedule",)
TAINTED = Status.unresolvable("node(s) had untolerated taint(s)")


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, and prefers those with few soft ones."""

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        yield forbidden(pod, nodes), TAINTED

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float:
        counts = _untolerated(pod, nodes, DISCOURAGING, np.int32)
        return 100 - share_of_best(counts) if np.count_nonzero(counts) else 100

    def likeness(self, pod: Pod) -> Hashable:
        return pod.spec.tolerations

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.TAINTS, newly(tolerates))


def tolerates(pod: Pod, node: Node) -> bool:
    return not _count(pod, node.spec.taints, FORBIDDING)


def forbidden(pod: Pod, nodes: Nodes) -> Mask:
    """The nodes whose taints keep the pod off."""
    return _untolerated(pod, nodes, FORBIDDING, np.bool_)


def _untolerated(pod: Pod, nodes: Nodes, effects: tuple[str, ...], dtype: type) -> NDArray[Any]:
    return nodes.cached(
        (effects, pod.spec.tolerations),
        lambda every: every.column(_taints).map(lambda taints: _count(pod, taints or (), effects), dtype),
    )


def _count(pod: Pod, taints: tuple[Taint, ...], effects: tuple[str, ...]) -> int:
    return sum(taint.effect in effects and not pod.tolerates(taint) for taint in taints)


def _taints(node: Node) -> tuple[Taint, ...]:
    return node.spec.taints
