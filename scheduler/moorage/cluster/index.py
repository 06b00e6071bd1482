"""State that a plugin derives from the cluster, above all from the pods on the nodes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from moorage.cluster.watch import Watch
from moorage.model.pod import Pod

if TYPE_CHECKING:
    from moorage.cluster.state import Cluster


class Index:
    """Subclass it and get the one instance from `Cluster.index`; all plugins and profiles share it.

    Watches, assumptions and what-if trials all go through `add` and `remove`, so the index is true in each.
    `remove` is given the very object that `add` was, and must undo it exactly.
    """

    cluster: "Cluster"  # In place when `__init__` runs, which takes no parameters.

    def add(self, pod: Pod) -> None:
        """The pod now takes up room on `pod.node_name`, a node that may not be known."""

    def remove(self, pod: Pod) -> None:
        """The pod no longer does."""

    def watches(self) -> Iterable[Watch[Any]]:
        """Other objects to follow. An index that has any must first be asked for in a plugin's `__init__`."""
        return ()

    def __eq__(self, other: object) -> bool:
        """Tests build an index of pods anew and compare. Override this to leave out what is only a cache."""
        return type(self) is type(other) and vars(self) == vars(other)
