"""CoolRacksByNode in array form: one call for all the nodes, so that every node is still scored at 5,000."""

from collections.abc import Iterable

import numpy as np

from moorage import Change, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status


class CoolRacksAsArrays(Plugin):
    """Keeps pods off hot racks and prefers cool ones."""

    max_celsius: int = 30

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        heat = nodes.label("celsius").map(celsius, float)  # One call for each distinct value.
        yield heat > self.max_celsius, Status.unresolvable("rack too hot")
        yield np.isnan(heat), Status.unresolvable("the label celsius is no whole number")

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        scores: Scores = np.clip(100 - nodes.label("celsius").map(celsius, float), 0, 100)
        return scores

    def events(self) -> Iterable[On[Node]]:
        yield On(Node, Change.ADD | Change.LABELS, self.is_cool)

    def is_cool(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        return new is not None and celsius(new.labels.get("celsius")) <= self.max_celsius


def celsius(label: str | None) -> float:
    """It must not raise: in an array form, one node's bad label would fail every pod."""
    try:
        return 0 if label is None else int(label)
    except ValueError:
        return np.nan
