"""`moorage.dev/stable`: a recreated pod returns to its previous node."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from datetime import UTC, datetime
from typing import Annotated, Any

import anyio
from msgspec import Meta

from moorage import (
    Api,
    Change,
    Claim,
    Node,
    Nodes,
    Object,
    On,
    Plugin,
    Pod,
    Refusal,
    Scores,
    StatefulSet,
    Status,
    Watch,
)
from moorage_plugins.stable_scheduling.asking import has_generated_name, is_required, mode_of
from moorage_plugins.stable_scheduling.follower import Follower
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import Record, record_name
from moorage_plugins.stable_scheduling.record_keeper import RecordKeeper
from moorage_plugins.stable_scheduling.seats import Seats
from moorage_plugins.stable_scheduling.ties import Ties
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import STABLE, Malformed, read_stable, refusing_malformed
from moorage_plugins.support.storage.claims import claim_keys, claims_of, key_of_changed
from moorage_plugins.support.storage.objects import PersistentVolume
from moorage_plugins.support.storage.watches import storage_watch

STORE_SECONDS = 30
NOTHING_TO_ADD = Status.unresolvable("")
NEVER_RETURNS = Status.unresolvable(
    f"{STABLE}: required cannot hold for a pod whose name is generated, since no later pod has it: use a StatefulSet"
)


class StableScheduling(Plugin):
    """Remembers each member's node, holds its room while it is away, and ranks that node first."""

    reads = (STABLE,)
    hold_seconds: Annotated[float, Meta(ge=0, le=3600)] = 30
    forget_after_seconds: Annotated[float, Meta(ge=1)] = 3600  # Counted from when the workload is gone.
    node_grace_seconds: Annotated[float, Meta(ge=0, le=10**9)] = 600
    max_records: Annotated[int, Meta(ge=0)] = 500  # In one namespace, besides those of its StatefulSets.

    def __init__(self) -> None:
        self._memory = self.cluster.index(NodeMemory)
        self._ties = Ties(self.cluster, self.scheduler, self.node_grace_seconds, self.max_records)
        seats = Seats(self.cluster, self.scheduler, self.hold_seconds)
        self._follower = Follower(self.cluster, self.scheduler, self._ties, seats)

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        try:
            return (
                f"{STABLE}: required" if read_stable(mode_of(pod.metadata) or "off") == "required" else None
            )
        except Malformed:
            return STABLE  # The malformed value may have been meant as `required`.

    # Choosing the node.

    def cached_by_node(self, pod: Pod) -> bool:
        return mode_of(pod.metadata) is None

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        if STABLE in pod.annotations:
            read_stable(pod.annotations[STABLE])
        if mode_of(pod.metadata) is None:
            return Status.skip()
        required, previous = is_required(pod.metadata), self._ties.previous_node(pod)
        if required and has_generated_name(pod):
            return NEVER_RETURNS
        if not (previous or has_generated_name(pod)) and (trouble := self._trouble_with_record(pod)):
            if required:
                return Status.unresolvable(trouble)
            self.scheduler.warn(pod, "UnableToRunOnPreviousNode", trouble)
        if not previous or self._ties.claim_elsewhere(pod, previous):
            return Status.skip()
        if self.cluster.get(Node, previous):
            return None
        if required and (end := self._ties.grace_ends(pod.key)):
            until = f"{datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M:%S} UTC"
            return Status.unresolvable(
                f"its previous node, {previous}, has left the cluster, and is awaited until {until}"
            )
        return Status.skip()

    def _trouble_with_record(self, pod: Pod) -> str | None:
        if trouble := self._memory.unreadable.get(name := record_name(pod.key)):
            return f"ConfigMap {self.scheduler.namespace}/{name}, which remembers its node, {trouble}"
        if not self._ties.can_remember(pod.key):
            records = f"{self.max_records} stable records that are no StatefulSet's"
            return f"its node cannot be remembered: its namespace has reached the limit of {records}"
        return None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if is_required(pod.metadata):
            previous = self._ties.previous_node(pod)
            yield (
                ~nodes.named([previous]),
                Status.unresolvable(f"node(s) are not its previous node, {previous}"),
            )

    def contention(self, pod: Pod) -> None:
        """No other pod matters to this filter."""

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        """It makes no room. It tells the way out here, since other filters may hide this one's reason."""
        if is_required(pod.metadata) and self._follower.awaited_node(pod):
            return Status.unresolvable(f"To let it go to another node: moorage stable forget {pod.key}")
        return NOTHING_TO_ADD

    def preempts_first_on(self, pod: Pod) -> str | None:
        return self._ties.previous_node(pod) if mode_of(pod.metadata) else None

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        yield 1 - nodes.named([self._ties.previous_node(pod)])

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        yield "not its remembered node" if ranks[0] else "its remembered node"

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        if not (previous := mode_of(pod.metadata) and self._ties.previous_node(pod)):
            return None
        return (
            f"returned to {previous}"
            if previous == node.name
            else f"left {previous}: {self._why_not(pod, previous)}"
        )

    def permit(self, pod: Pod, node: Node) -> None:
        previous = self._ties.previous_node(pod) if mode_of(pod.metadata) else ""
        if previous not in ("", node.name):
            note = f"Cannot return to {previous}: {self._why_not(pod, previous)}"
            self.scheduler.warn(pod, "UnableToRunOnPreviousNode", note)

    def _why_not(self, pod: Pod, previous: str) -> str:
        if elsewhere := self._ties.claim_elsewhere(pod, previous):
            return elsewhere
        refusal = self.scheduler.refusal(pod, previous)
        return (
            refusal.reason if refusal else "its group's pods are failing there, or another node ranked higher"
        )

    # Binding. A `required` member is recorded first, so that no crash can come between the two.

    def pre_bind_pre_flight(self, pod: Pod, node: Node) -> Status | None:
        is_new = is_required(pod.metadata) and not self._memory.is_stored(pod.key, node.name)
        return None if is_new else Status.skip()

    async def pre_bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        if self.pre_bind_pre_flight(pod, node):
            return None
        self._ties.tie(pod, on_trial=True)
        is_stored = False
        try:
            with anyio.move_on_after(STORE_SECONDS):
                is_stored = await self._memory.stored(pod.key, node.name)
        finally:
            if not is_stored:
                self._ties.undo(pod)
        if (
            is_stored or record_name(pod.key) in self._memory.unreadable
        ):  # Then it is returning, by our memory.
            return None
        return Status.error(
            f"its node could not be stored in ConfigMap {self.scheduler.namespace}/{record_name(pod.key)}"
        )

    def describe_wait(self, pod: Pod, node: Node) -> str | None:
        return f"its node to be stored in ConfigMap {self.scheduler.namespace}/{record_name(pod.key)}"

    def unreserve(self, pod: Pod, node: Node) -> None:
        """A pod that is gone may have been bound first, so its tie stays."""
        shown = self.cluster.get(Pod, pod.key) if STABLE in pod.annotations else None
        if shown and shown.uid == pod.uid and not shown.node_name:
            self._ties.undo(pod)

    # Following the cluster.

    def watches(self) -> Iterable[Watch[Any]]:
        return [*self._follower.watches(), tidb.WATCH, storage_watch(Claim), storage_watch(PersistentVolume)]

    def start(self) -> None:
        self._follower.start()

    async def run(self, api: Api) -> None:
        if self._memory.on_unsaved is None:  # One profile writes for all.
            await RecordKeeper(self._memory, self.scheduler, self._ties, self.forget_after_seconds).run(api)

    def likeness(self, pod: Pod) -> Hashable:
        """Every pod that reached `post_filter` is parked under this plugin, and those that are not stable are alike."""
        return None if mode_of(pod.metadata) else ()

    def events(self) -> Iterable[On[Any]]:
        yield _on(
            Node, Change.ADD | Change.DELETE | Change.LABELS, lambda pod: [self._ties.previous_node(pod)]
        )
        yield _on(Record, Change.ANY, lambda pod: [f"{self.scheduler.namespace}/{record_name(pod.key)}"])
        yield _on(Claim, Change.ADD | Change.CONTENT | Change.ANNOTATIONS, claim_keys)
        yield _on(PersistentVolume, Change.ADD | Change.CONTENT | Change.LABELS, self._volume_names)
        for kind, change in ((Record, Change.DELETE), (StatefulSet, Change.ADD)):
            yield On(kind, change, awaits=self._room_for_a_record, touches=lambda old, new: [Record])
        yield tidb.on_change(_tidb_member_moved)

    def _volume_names(self, pod: Pod) -> list[str]:
        return [claim.spec.volume_name for claim in claims_of(self.cluster, pod)]

    def _room_for_a_record(self, pod: Pod) -> list[Hashable]:
        return [Record] if is_required(pod.metadata) and not self._ties.can_remember(pod.key) else []


def _on(kind: type[Object], change: Change, keys_for: Callable[[Pod], Iterable[str]]) -> On[Any]:
    """A change of the objects whose keys `keys_for` gives, if the pod is stable."""

    def awaits(pod: Pod) -> list[str]:
        return list(keys_for(pod)) if mode_of(pod.metadata) else []

    return On(
        kind,
        change,
        lambda pod, old, new: (new or old or pod).key in awaits(pod),
        awaits=awaits,
        touches=key_of_changed,
    )


def _tidb_member_moved(pod: Pod, old: tidb.TidbCluster | None, new: tidb.TidbCluster | None) -> bool:
    before, after = (
        each.previous_node(pod.name) if each and each.namespace == pod.namespace else ""
        for each in (old, new)
    )
    return before != after
