"""Taints and tolerations."""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import Change, Cluster, Mask, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status, Taint
from moorage_plugins.support.common import newly, share_of_best

FORBIDDING = ("NoSchedule", "NoExecute")
DISCOURAGING = ("PreferNoSchedule",)
TAINTED = Status.unresolvable("node(s) had untolerated taint(s)")
TOLERATING = "its tolerations"
UNTAINTED = "untainted"  # The key of an event after which any pod may use the node.


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, and prefers those with few soft ones."""

    cached_by_node = True

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        yield forbidden(self.cluster, pod, nodes), TAINTED

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float:
        counts = _untolerated(self.cluster, pod, nodes, DISCOURAGING, np.int32)
        return 100 - share_of_best(counts) if np.count_nonzero(counts) else 100

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        for node in nodes:
            for taint in node.spec.taints:
                if taint.effect in FORBIDDING and not pod.tolerates(taint):
                    yield (
                        node.name,
                        f"it does not tolerate {taint.key}{taint.value and f'={taint.value}'}:{taint.effect}",
                    )

    def likeness(self, pod: Pod) -> Hashable:
        self.cluster.spend(len(pod.spec.tolerations) // 4, TOLERATING)
        return pod.spec.tolerations

    def events(self) -> Iterable[On[Any]]:
        hint = newly(partial(tolerates, self.cluster))
        yield On(
            Node, Change.ADD | Change.TAINTS, hint, awaits=_tolerated, touches=_to_tolerate, node_local=True
        )


def _tolerated(pod: Pod) -> Iterable[Hashable]:
    """The key, value and effect of each toleration. None stands for any."""
    yield UNTAINTED
    for each in pod.spec.tolerations:
        yield each.key or None, each.value if each.operator in ("", "Equal") else None, each.effect or None


def _to_tolerate(old: Node | None, new: Node | None) -> Iterable[Hashable]:
    """A pod must tolerate every taint that is left, so the keys of any one will do."""
    before, left = (
        [each for each in _taints(node) if each.effect in FORBIDDING] if node else [] for node in (old, new)
    )
    if old is not None and set(before) <= set(left):
        return []
    if not left:
        return [UNTAINTED]
    rarest = min(left, key=lambda each: each.key.startswith("node.kubernetes.io/"))  # Many tolerate those.
    return product((rarest.key, None), (rarest.value, None), (rarest.effect, None))


def tolerates(cluster: Cluster, pod: Pod, node: Node) -> bool:
    return not _count(cluster, pod, node.spec.taints, FORBIDDING)


def forbidden(cluster: Cluster, pod: Pod, nodes: Nodes) -> Mask:
    """The nodes whose taints keep the pod off."""
    return _untolerated(cluster, pod, nodes, FORBIDDING, np.bool_)


def _untolerated(
    cluster: Cluster, pod: Pod, nodes: Nodes, effects: tuple[str, ...], dtype: type
) -> NDArray[Any]:
    if len(tolerations := pod.spec.tolerations) > 8:
        cluster.spend(len(tolerations) // 8, TOLERATING)  # To hash them.
    return nodes.cached(
        (effects, tolerations),
        lambda every: every.column(_taints).map(
            lambda taints: _count(cluster, pod, taints or (), effects), dtype
        ),
    )


def _count(cluster: Cluster, pod: Pod, taints: tuple[Taint, ...], effects: tuple[str, ...]) -> int:
    relevant = [taint for taint in taints if taint.effect in effects]
    cluster.spend(1 + len(relevant) * (4 + len(pod.spec.tolerations)) // 6, TOLERATING)
    return sum(not pod.tolerates(taint) for taint in relevant)


def _taints(node: Node) -> tuple[Taint, ...]:
    return node.spec.taints
