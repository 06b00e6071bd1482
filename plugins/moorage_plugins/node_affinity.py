"""`spec.nodeSelector` and `spec.affinity.nodeAffinity`."""

from collections.abc import Hashable, Iterable, Sequence, Set
from typing import Any

import numpy as np

from moorage import (
    Change,
    Finding,
    Mask,
    Node,
    NodeAffinityTerms,
    Nodes,
    NodeSelector,
    On,
    Plugin,
    Pod,
    Refusal,
    Scores,
    Selector,
    Status,
)
from moorage_plugins.support.common import array_work, newly, share_of_best
from moorage_plugins.support.lookup_keys import KeyChooser, label_keys
from moorage_plugins.support.wording import requirement_text, selector_text

MISMATCH = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
ADDED_MISMATCH = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")
SELECTING = "its node selectors"


class NodeAffinity(Plugin):
    """Keeps pods to the nodes that they select, and prefers those that they prefer."""

    cached_by_node = True
    added_affinity: NodeAffinityTerms = NodeAffinityTerms()  # Applies to every pod of the profile.

    def __init__(self) -> None:
        self._chooser = KeyChooser()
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
        self.cluster.spend(required.size, SELECTING)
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
        self.cluster.spend(len(terms) * array_work(nodes, 6), SELECTING)
        weights = np.zeros(len(nodes))
        for term in terms:
            weights += nodes.matching(term.preference) * float(term.weight)
        return share_of_best(weights)

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        needs: list[tuple[Selector | NodeSelector, str]] = [
            (Selector((each,)), f"its nodeSelector needs {requirement_text(each)}")
            for each in _node_selector(pod).requirements
        ]
        own, added = pod.spec.affinity.node_affinity.required, self.added_affinity.required
        for whose, required in (("its node affinity", own), ("the profile's addedAffinity", added)):
            if required and len(required.terms) == 1 and not required.terms[0].match_fields:
                parts = required.terms[0].match_expressions
                needs += [(Selector((each,)), f"{whose} needs {requirement_text(each)}") for each in parts]
            elif required:
                needs.append((required, f"{whose} needs {selector_text(required)}"))
        for selector, words in needs:
            yield from ((node.name, words) for node in nodes.select(~nodes.matching(selector)))

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        nodes, astray = self.cluster.all(Node), list[Pod]()
        for pod in members:
            if (
                pod.spec.node_selector or pod.spec.affinity.node_affinity.required
            ) and pod.node_name in nodes:
                self.cluster.spend(2 + selection_size(pod), SELECTING)
                astray += [pod] * (not selects(pod, nodes[pod.node_name]))
        for pod in astray[:1]:
            needs = next(iter(self.describe_refusals(pod, self.cluster.only(pod.node_name))))[1]
            message = f"{len(astray)} of its pods no longer select their nodes: {pod.name} is on {pod.node_name}, and"
            yield Finding("constraint-violated", f"{message} {needs}.", pods=astray, excess=(len(astray),))

    def likeness(self, pod: Pod) -> Hashable:
        self.cluster.spend(selection_size(pod), SELECTING)
        return selection_of(pod)

    def events(self) -> Iterable[On[Any]]:
        yield On(
            Node,
            Change.ADD | Change.LABELS,
            newly(self._accepts),
            awaits=self._wanted_labels,
            touches=_labels_and_name,
            node_local=True,
        )

    def _wanted_labels(self, pod: Pod) -> Iterable[Hashable]:
        """A node that the pod selects has at least one of these."""
        required = pod.spec.affinity.node_affinity.required
        if pod.spec.node_selector or required is None:
            yield from self._chooser.pick(pod.derived(_node_selector))
            return
        for term in required.terms:
            yield from self._chooser.pick(Selector(term.match_fields + term.match_expressions))

    def _accepts(self, pod: Pod, node: Node) -> bool:
        self.cluster.spend(selection_size(pod), SELECTING)
        added = self.added_affinity.required
        return selects(pod, node) and (added is None or added.matches(node.name, node.labels))


def _labels_and_name(old: Node | None, new: Node | None) -> Iterable[Hashable]:
    return [*label_keys(new.labels), *label_keys({"metadata.name": new.name})] if new else []


def _node_selector(pod: Pod) -> Selector:
    return Selector.of(pod.spec.node_selector)


def selection_size(pod: Pod) -> int:
    """About the units of work that `selects` takes."""
    required = pod.spec.affinity.node_affinity.required
    return len(pod.spec.node_selector) // 8 + (0 if required is None else required.size)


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
        labelled = nodes.matching(pod.derived(_node_selector))
        mask = labelled if mask is None else mask & labelled
    return mask
