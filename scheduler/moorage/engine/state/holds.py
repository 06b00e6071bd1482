"""Room promised to pods that are not there yet: a preemptor's nomination, or a returning member's seat.

A hold is not in the cluster state, so it is never scored or evicted. Instead, another pod of equal or lower
priority must pass the filters both with and without it.
"""

from collections.abc import Callable, Container, Iterator, Set
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.groups import GROUP_LABEL
from moorage.cluster.nodes import Nodes
from moorage.engine.clock import Clock
from moorage.framework.events import Event, event_of
from moorage.model.pod import Pod, placed_on


class Hold(NamedTuple):
    pod: Pod  # As it would be on the node.
    nominated: bool


class Holds:
    """One for each pod's key. So a seat is its successor's too, and ends when any pod of that name is bound."""

    def __init__(self, placed: Container[str], clock: Clock, announce: Callable[[Event, str], None]) -> None:
        self._placed, self._clock, self._announce = placed, clock, announce
        self._suspended: set[str] = set()
        self._by_key: dict[str, Hold] = {}
        self._by_node: dict[str, dict[str, Pod]] = {}

    def __len__(self) -> int:
        return len(self._by_key)

    def nomination(self, key: str) -> Pod | None:
        """The pod as it would be on the node that it is nominated for."""
        hold = self._by_key.get(key)
        return hold.pod if hold and hold.nominated else None

    def nominees(self, node_name: str) -> list[Pod]:
        return [pod for key, pod in self._by_node.get(node_name, {}).items() if self._by_key[key].nominated]

    def put(self, pod: Pod, node_name: str, seconds: float | None) -> None:
        """Without `seconds` it is a nomination, which lasts until the pod is placed, refused anew or gone."""
        former = self._by_key.get(pod.key)
        if former and former.pod.node_name != node_name:
            self.release(pod.key)
        self._clock.cancel((Hold, pod.key))
        held = placed_on(pod, node_name)
        if held.terminating:
            held = replace(held, metadata=replace(held.metadata, deletion_timestamp=None))
        self._by_key[pod.key] = Hold(held, nominated=seconds is None)
        self._by_node.setdefault(node_name, {})[pod.key] = held
        if seconds is not None:
            self._clock.at(self._clock.now + seconds, (Hold, pod.key), partial(self.release, pod.key))

    def release_unless_on(self, key: str, node_name: str) -> None:
        if key in self._by_key and self._by_key[key].pod.node_name != node_name:
            self.release(key)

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
            for other in self._by_node.get(node.name, {}).values()
            if self._binds(pod, other)
        ]

    def of_siblings(self, pod: Pod) -> list[Pod]:
        """Those of `against`, on any node, that belong to the pod's own workload or labelled group."""
        family = _family(pod)
        held = (hold.pod for hold in self._by_key.values())
        return [other for other in held if self._binds(pod, other) and _family(other) == family]

    @contextmanager
    def suspended(self, keys: Set[str]) -> Iterator[None]:
        """Pods that are placed in one attempt do not keep room from each other."""
        self._suspended = set(keys)
        try:
            yield
        finally:
            self._suspended = set()

    def _binds(self, pod: Pod, other: Pod) -> bool:
        # A hold outlasts its pod's assumption, in case the binding fails, but must not count twice.
        counts = other.key not in self._suspended and other.key not in self._placed
        return counts and other.priority >= pod.priority and other.key != pod.key


def _family(pod: Pod) -> tuple[str, str]:
    owner = pod.controller
    return pod.namespace, pod.labels.get(GROUP_LABEL) or (
        f"{owner.kind}/{owner.name}" if owner else f"/{pod.name}"
    )
