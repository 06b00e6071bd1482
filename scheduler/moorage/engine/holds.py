"""Room promised to pods that are not there yet: a preemptor's nomination, or a returning member's seat.

A hold is not in the cluster state, so it is never scored or evicted. Instead, another pod of equal or lower
priority must pass the filters both with and without it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.nodes import Nodes
from moorage.engine.clock import Clock
from moorage.framework.events import Event, event_of
from moorage.model.pod import Pod, placed_on


class Hold(NamedTuple):
    pod: Pod  # As it would be on the node.
    nominated: bool


class Holds:
    """One for each pod's key. So a seat is its successor's too, and ends when any pod of that name is placed."""

    def __init__(self, clock: Clock, announce: Callable[[Event, str], None]) -> None:
        self._clock, self._announce = clock, announce
        self._by_key: dict[str, Hold] = {}
        self._by_node: dict[str, dict[str, Pod]] = {}

    def __len__(self) -> int:
        return len(self._by_key)

    def get(self, key: str) -> Hold | None:
        return self._by_key.get(key)

    def put(self, pod: Pod, node_name: str, seconds: float | None) -> None:
        """Without `seconds` it is a nomination, which lasts until the pod is placed, refused anew or gone."""
        self.release(pod.key)
        held = placed_on(pod, node_name)
        if held.terminating:
            held = replace(held, metadata=replace(held.metadata, deletion_timestamp=None))
        self._by_key[pod.key] = Hold(held, nominated=seconds is None)
        self._by_node.setdefault(node_name, {})[pod.key] = held
        if seconds is not None:
            self._clock.at(self._clock.now + seconds, (Hold, pod.key), partial(self.release, pod.key))

    def release(self, key: str) -> None:
        if hold := self._by_key.pop(key, None):
            on_node = self._by_node[hold.pod.node_name]
            del on_node[key]
            if not on_node:
                del self._by_node[hold.pod.node_name]
            self._clock.cancel((Hold, key))
            self._announce(event_of(hold.pod, None), key)

    def against(self, pod: Pod, nodes: Nodes) -> list[Pod]:
        """The pods whose room on these nodes `pod` must leave."""
        if not self._by_node:
            return []
        held = nodes if len(nodes) == 1 else nodes.select(nodes.named(self._by_node))
        return [
            other
            for node in held
            for key, other in self._by_node.get(node.name, {}).items()
            if other.priority >= pod.priority and key != pod.key
        ]
