"""A filter and a score that look at one node at a time."""

from collections.abc import Iterable

from moorage import Change, Node, On, Plugin, Pod, Status


class CoolRacksByNode(Plugin):
    """Keeps pods off hot racks and prefers cool ones."""

    cached_by_node = True  # It reads nothing but the node, so replicas share its answers.
    max_celsius: int = 30

    def filter(self, pod: Pod, node: Node) -> Status | None:
        if not self.is_cool(node):
            return Status.unresolvable("rack too hot")  # Evicting pods would not help.
        return None

    def score(self, pod: Pod, node: Node) -> float:
        return min(max(100 - celsius(node), 0), 100)

    def events(self) -> Iterable[On[Node]]:
        yield On(Node, Change.ADD | Change.LABELS, lambda pod, old, new: bool(new and self.is_cool(new)))

    def is_cool(self, node: Node) -> bool:
        return celsius(node) <= self.max_celsius


def celsius(node: Node) -> int:
    """A label that is no number raises, which refuses that node alone."""
    return int(node.labels.get("celsius", 0))
