"""Images that a node has pulled already."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from moorage import Index, Node, Nodes, Plugin, Pod, Scores, Tallies, Watch
from moorage_plugins.support.common import array_work

# Below the first size a pull is too quick to matter; at the second, for each container, the score is full.
SMALL = 23 * 2**20
LARGE = 1000 * 2**20
IMAGES = "the images of its containers"


class Images(Index):
    def __init__(self) -> None:
        self.holders: Tallies[str] = Tallies()
        self.sizes: dict[str, int] = {}  # As the first node to hold the image reported it.

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Node, self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is not None and old.status.images == new.status.images:
            return
        if old is not None:
            self._count(old, -1)
        if new is not None:
            self._count(new, 1)

    def _count(self, node: Node, sign: int) -> None:
        for name, size in _images(node).items():
            self.holders.add(name, node.name, sign)
            self.sizes.setdefault(name, size)
            if name not in self.holders:
                del self.sizes[name]


class ImageLocality(Plugin):
    """Prefers nodes that hold the pod's images."""

    cached_by_node = True

    def __init__(self) -> None:
        self._images = self.cluster.index(Images)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | float:
        containers = pod.spec.init_containers + pod.spec.containers
        self.cluster.spend(len(containers), IMAGES)
        names = [name for container in containers if (name := _tagged(container.image)) in self._images.sizes]
        if not names:
            return 0
        total = np.zeros(len(nodes))
        for name, uses in Counter(names).items():
            self.cluster.spend(array_work(nodes, 6), IMAGES)
            total += nodes.counts(self._images.holders[name]) * (uses * self._worth(name))
        full = LARGE * len(containers)
        held = np.clip(total, SMALL, full)
        scores: Scores = np.floor((held - SMALL) * 100 / (full - SMALL))
        return scores

    def _worth(self, name: str) -> float:
        """An image that few nodes hold counts for less, or all its pods would crowd on to those."""
        share = len(self._images.holders[name]) / len(self.cluster.nodes)
        return float(int(self._images.sizes[name] * share))


def _images(node: Node) -> dict[str, int]:
    return {name: image.size_bytes for image in node.status.images for name in image.names or ()}


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
