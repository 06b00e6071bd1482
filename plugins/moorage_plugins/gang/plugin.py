"""`moorage.dev/gang`, and scheduler-plugins' PodGroup: pods that are of no use unless enough of them run."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from moorage import (
    Change,
    Metadata,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Selector,
    Status,
    Together,
    Watch,
    whole_units,
)
from moorage_plugins.gang.members import (
    POD_GROUP_LABEL,
    GangName,
    Gangs,
    PodGroup,
    gang_name,
    gang_of,
    unread_form,
)
from moorage_plugins.support.annotations import (
    GANG,
    GANG_KEY,
    GANG_SIZE,
    Malformed,
    read_count,
    read_key,
    refusing_malformed,
)

# Each arrival in a larger gang would otherwise rewrite the message of every member that is there already.
RETELLINGS = 32
ROOM = "room"  # The key of any event that may have made some.


class Gang(Plugin):
    """Binds no member until enough of them fit together, and holds nothing meanwhile."""

    reads = (GANG, GANG_SIZE, GANG_KEY)
    reads_labels = (POD_GROUP_LABEL,)
    # Coscheduling's arguments. No member ever waits in `permit` here, so they have no effect.
    permit_waiting_time_seconds: int = 0
    pod_group_backoff_seconds: int = 0

    def __init__(self) -> None:
        self._gangs = self.cluster.index(Gangs)
        self._been_whole: set[GangName] = set()

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        return "a gang" if GANG in pod.annotations or gang_of(pod) or unread_form(pod) else None

    @classmethod
    def group_named_by(cls, metadata: Metadata) -> tuple[str, str] | None:
        return ("gang", name) if (name := gang_name(metadata)) else None

    @classmethod
    def group_size_of(cls, pod: Pod) -> int | None:
        text = pod.annotations.get(GANG_SIZE, "").strip()
        return int(text) if re.fullmatch("[+-]?[0-9]{1,18}", text) else None

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        if form := unread_form(pod):
            return Status.unresolvable(
                f"Moorage does not read gangs named by {form}: use {GANG} or {POD_GROUP_LABEL}"
            )
        gang = gang_of(pod)
        if gang is None:
            if GANG in pod.annotations or GANG_SIZE in pod.annotations:
                raise Malformed(GANG, pod.annotations.get(GANG, ""), "names no gang")
            return Status.skip()
        if self._size(pod, gang) is None:
            return Status.unresolvable(
                f"{gang} has no size: set {GANG_SIZE}, or create the PodGroup {gang.name}"
            )
        return None if self._key(pod) else Status.skip()

    def together(self, pod: Pod) -> Together | None:
        if (gang := gang_of(pod)) is None:
            return None
        try:
            size, key = self._size(pod, gang), self._key(pod)
        except Malformed:
            return None  # `pre_filter` refuses it.
        if not size or self._is_replacement(pod, gang):
            return None
        placed = len(self._gangs.placed.get(gang, ()))
        missing = size - placed - self._gangs.done(gang, pod)
        if missing <= 0:
            return None
        if not placed and (there := size - missing + self._gangs.count(gang)) < size:
            told = self._gangs.waiting(gang) if there % -(-size // RETELLINGS) == 0 else [pod]
            return Together(
                str(gang), told, missing, refusal=Status.unresolvable(f"{gang} has {there} of {size} members")
            )
        self.cluster.spend(3 * self._gangs.count(gang), f"the members of {gang}")
        pods = sorted(self._gangs.waiting(gang), key=_largest_first)
        if placed:  # Some of the rest may be gone, and what replaces those comes one by one.
            return Together(str(gang), pods, min(missing, len(pods)), partly_bound=True)
        domains = self._domains(key, pods[-missing:]) if key else None
        return Together(str(gang), pods, missing, refusal=self._lacking_resources(gang), within=domains)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        gang, key = gang_of(pod), self._key(pod)
        assert gang is not None
        domains = nodes.label(key)
        yield domains.missing, Status.unresolvable(f"node(s) lack the label {key}")
        members = (
            self.cluster.get(Node, each.node_name) for each in self._gangs.placed.get(gang, {}).values()
        )
        if home := next((node.labels[key] for node in members if node and key in node.labels), None):
            elsewhere = ~(domains.isin([home]) | domains.missing)
            yield elsewhere, Status.unresolvable(f"node(s) are outside {key}={home}, where {gang} is")

    def contention(self, pod: Pod) -> None:
        """Only the gang's placed members matter, and no hold or eviction changes which domain is theirs."""

    def _size(self, pod: Pod, gang: GangName) -> int | None:
        if GANG_SIZE in pod.annotations:
            return read_count(GANG_SIZE, pod.annotations[GANG_SIZE])
        group = self.cluster.get(PodGroup, gang.key)
        return max(group.spec.min_member, 1) if group else None

    def _key(self, pod: Pod) -> str:
        return read_key(GANG_KEY, pod.annotations[GANG_KEY]) if GANG_KEY in pod.annotations else ""

    def _is_replacement(self, pod: Pod, gang: GangName) -> bool:
        """No member is bound before all exist, so one that was created after a binding is a replacement."""
        sibling = next(iter(self._gangs.placed.get(gang, {}).values()), None)
        if sibling is None:
            return False
        bound, created = sibling.status.condition("PodScheduled"), pod.metadata.creation_timestamp
        since = bound.last_transition_time if bound and bound.status == "True" else None
        return gang in self._been_whole or bool(since and created and created > since)

    def _lacking_resources(self, gang: GangName) -> Status | None:
        group = self.cluster.get(PodGroup, gang.key)
        for name, quantity in ((group and group.spec.min_resources) or {}).items():
            self.cluster.spend(10 + len(self.cluster.nodes) // 100, "its PodGroup's minResources")
            if np.maximum(self.cluster.nodes.free(name), 0).sum(dtype=float) < whole_units(quantity, name):
                return Status.unschedulable(f"{gang} needs {quantity} of {name} to be free (minResources)")
        return None

    def _domains(self, key: str, pods: list[Pod]) -> list[Selector]:
        """Those that are large enough for these pods. The fullest comes first, if it has that much free."""
        nodes, wanted = self.cluster.nodes, Counter(pods=len(pods))
        for pod in pods:
            self.cluster.spend(1 + len(pod.requests) // 4, "its gang's requests")
            wanted.update(pod.requests)
        self.cluster.spend(len(wanted) * (10 + len(nodes) // 50), "its gang's requests")
        domains = nodes.label(key)
        large, short, fullness = domains.totals() > 0, np.zeros(len(domains.values), np.bool_), []
        for name, amount in wanted.items():
            whole, free = (
                domains.totals(nodes.allocatable(name)),
                domains.totals(np.maximum(nodes.free(name), 0)),
            )
            if whole.any():  # A resource that no node has is either ignored, or refused with its reason.
                large &= whole >= amount
                short |= free < amount
                fullness.append(1 - free / np.maximum(whole, 1))
        order = np.lexsort([-np.max(fullness or [short], axis=0).astype(float), short])
        self.cluster.spend(3 * int(large.sum()), "its gang's domains")
        return [Selector.of({key: domains.values[code]}) for code in order.tolist() if code and large[code]]

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._note_whole)

    def _note_whole(self, old: Pod | None, new: Pod | None) -> None:
        gang = gang_of(new or old)
        if gang is None:
            return
        placed = len(self._gangs.placed.get(gang, ()))
        if not placed:
            self._been_whole.discard(gang)
        elif new is not None and new.node_name:
            try:
                if placed >= (self._size(new, gang) or 1):
                    self._been_whole.add(gang)
            except Malformed:
                pass  # Another scheduler bound it.

    def likeness(self, pod: Pod) -> Hashable:
        return gang_of(pod), pod.annotations.get(GANG_SIZE), pod.controller

    def events(self) -> Iterable[On[Any]]:
        nodes = Change.ADD | Change.DELETE | Change.LABELS | Change.TAINTS | Change.RESOURCES
        pods = Change.DELETE | Change.RESOURCES | Change.TERMINATING
        yield On(PodGroup, Change.ADD | Change.CONTENT, awaits=self._awaited, touches=_gang_of_group)
        yield On(Node, nodes, self._may_fit, awaits=self._awaited, touches=lambda old, new: [ROOM])
        yield On(
            Pod, pods, self._may_fit, awaits=self._awaited, touches=lambda old, new: [ROOM, gang_of(old)]
        )
        yield On(Pod, Change.ADD, awaits=self._awaited, touches=lambda old, new: [gang_of(new)])

    def _awaited(self, pod: Pod) -> Iterable[Hashable]:
        """An incomplete gang has no use for room. The attempt of its last member takes all of it along."""
        gang = gang_of(pod)
        return [] if gang is None else [gang, ROOM] if self._may_fit(pod) else [gang]

    def _may_fit(self, pod: Pod, *_: object) -> bool:
        """Room that suits any member may let the others fit, so only an incomplete gang is sure to stay."""
        gang = gang_of(pod)
        try:
            size = gang and self._size(pod, gang)
        except Malformed:
            return False
        if gang is None or not size:
            return False
        return gang in self._gangs.placed or self._gangs.count(gang) + self._gangs.done(gang, pod) >= size


def _gang_of_group(old: PodGroup | None, new: PodGroup | None) -> Iterable[Hashable]:
    return [GangName(new.namespace, new.name)] if new else []


def _largest_first(pod: Pod) -> tuple[Any, ...]:
    """A large pod finds no node once the small ones have taken a little of each."""
    others = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return -others, -pod.requests.get("cpu", 0), -pod.requests.get("memory", 0), pod.name
