"""`spec.nodeSelector` and `spec.affinity.nodeAffinity`."""

from collections.abc import Hashable, Iterable, Set
from typing import Any

from moorage import (
    Change,
    Mask,
    Node,
    NodeAffinityTerms,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Scores,
    Selector,
    Status,
)
from moorage_plugins.support.common import newly, share_of_best

MISMATCH = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
ADDED_MISMATCH = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")


class NodeAffinity(Plugin):
    """Keeps pods to the nodes that they select, and prefers those that they prefer."""

    added_affinity: NodeAffinityTerms = NodeAffinityTerms()  # Applies to every pod of the profile.

    def __init__(self) -> None:
        added = self.added_affinity
        for term in (
            *(added.required.terms if added.required else ()),
            *(each.preference for each in added.preferred),
        ):
            for requirement in term.match_expressions + term.match_fields:
                if problem := requirement.problem:
                    raise ValueError(f"addedAffinity: {problem}")

    def pre_filter(self, pod: Pod) -> Status | Set[str] | None:
        """A DaemonSet's pod names its node, and the other nodes' troubles are no part of why it waits."""
        required = pod.spec.affinity.node_affinity.required
        if required is None or not required.terms:
            return None
        names: set[str] = set()
        for term in required.terms:
            named = [set(field.values) for field in term.match_fields if field.operator == "In"]
            if not named:
                return None
            names |= set.intersection(*named)
        return names or Status.unresolvable("pod affinity terms conflict")

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        added, own = self.added_affinity.required, selected(pod, nodes)
        if added is not None:
            allowed = nodes.matching(added)
            yield ~allowed, ADDED_MISMATCH
            own = None if own is None else own | ~allowed  # A node gives one reason.
        if own is not None:
            yield ~own, MISMATCH

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        terms = self.added_affinity.preferred + pod.spec.affinity.node_affinity.preferred
        if not terms:
            return None
        weights = [nodes.matching(term.preference) * term.weight for term in terms]
        return share_of_best(sum(weights[1:], weights[0]))

    def likeness(self, pod: Pod) -> Hashable:
        return selection_of(pod)

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD | Change.LABELS, newly(self._accepts))

    def _accepts(self, pod: Pod, node: Node) -> bool:
        added = self.added_affinity.required
        return selects(pod, node) and (added is None or added.matches(node.name, node.labels))


def selection_of(pod: Pod) -> Hashable:
    """All that `selects` reads of the pod."""
    return tuple(pod.spec.node_selector.items()), pod.spec.affinity.node_affinity.required


def selects(pod: Pod, node: Node) -> bool:
    """Whether the pod's own selector and required affinity allow the node."""
    required = pod.spec.affinity.node_affinity.required
    labelled = pod.spec.node_selector.items() <= node.labels.items()
    return labelled and (required is None or required.matches(node.name, node.labels))


def selected(pod: Pod, nodes: Nodes) -> Mask | None:
    """The nodes that the pod's own selector and required affinity allow, or None if it has neither."""
    required = pod.spec.affinity.node_affinity.required
    mask = None if required is None else nodes.matching(required)
    if pod.spec.node_selector:
        labelled = nodes.matching(Selector.of(pod.spec.node_selector))
        mask = labelled if mask is None else mask & labelled
    return mask
