"""State that a plugin derives from the cluster, above all from the pods on the nodes."""

from moorage.model.pod import Pod


class Index:
    """Subclass it and get the one instance from `Cluster.index`; all plugins and profiles share it.

    Watches, assumptions and what-if trials all go through `add` and `remove`, so the index is true in each.
    `remove` is given the very object that `add` was, and must undo it exactly. An index that follows other
    objects instead overrides neither, and a plugin hands one of its methods to a `Watch`.
    """

    def add(self, pod: Pod) -> None:
        """The pod now takes up room on `pod.node_name`, a node that may not be known."""

    def remove(self, pod: Pod) -> None:
        """The pod no longer does."""

    def __eq__(self, other: object) -> bool:
        """`Cluster.validate` builds the index anew and compares. Override it to leave caches out."""
        return type(self) is type(other) and vars(self) == vars(other)
