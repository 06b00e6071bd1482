"""`moorage.dev/stable`: a recreated pod returns to its previous node."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from msgspec import Meta

from moorage import (
    Api,
    Change,
    Metadata,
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
    split_ordinal,
)
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import LABEL, LABEL_VALUE, Record, record_name
from moorage_plugins.stable_scheduling.record_keeper import RecordKeeper
from moorage_plugins.stable_scheduling.seats import PriorityClass, Seats
from moorage_plugins.support import tidb
from moorage_plugins.support.annotations import STABLE, Malformed, is_off, read_stable, refusing_malformed


class StableScheduling(Plugin):
    """Remembers each member's node, holds its room while it is away, and ranks that node first."""

    reads = (STABLE,)
    hold_seconds: Annotated[float, Meta(ge=0, le=3600)] = 30
    forget_after_seconds: Annotated[float, Meta(ge=1)] = 3600  # Counted from when the workload is gone.

    def __init__(self) -> None:
        self._memory = self.cluster.index(NodeMemory)
        self._seats = Seats(self.cluster, self.scheduler, self.hold_seconds)
        self._members: dict[str, set[str]] = {}  # By StatefulSet, the keys of its bound pods.
        self._started = False

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        try:
            return (
                f"{STABLE}: required" if read_stable(mode_of(pod.metadata) or "off") == "required" else None
            )
        except Malformed:
            return STABLE  # The malformed value may have been meant as `required`.

    # Choosing the node.

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        if STABLE in pod.annotations:
            read_stable(pod.annotations[STABLE])
        if mode_of(pod.metadata) is None:
            return Status.skip()
        name = record_name(pod.key)
        if name in self._memory.unreadable and not self._previous(pod):
            record = f"ConfigMap {self.scheduler.namespace}/{name}"
            trouble = f"{record}, which remembers its node, {self._memory.unreadable[name]}"
            if self.requirement(pod):
                return Status.unresolvable(trouble)
            self.scheduler.warn(pod, "UnableToRunOnPreviousNode", trouble)
        return None if self.cluster.get(Node, self._previous(pod)) else Status.skip()

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if self.requirement(pod):
            previous = self._previous(pod)
            yield (
                ~nodes.named([previous]),
                Status.unresolvable(f"node(s) are not its previous node, {previous}"),
            )

    def contention(self, pod: Pod) -> None:
        """No other pod matters to this filter."""

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        yield 1 - nodes.named([self._previous(pod)])

    def permit(self, pod: Pod, node: Node) -> None:
        previous = self._previous(pod) if mode_of(pod.metadata) else ""
        if previous not in ("", node.name):
            refusal = self.scheduler.refusal(pod, previous)
            why = (
                refusal.reason
                if refusal
                else "its group's pods are failing there, or another node ranked higher"
            )
            self.scheduler.warn(pod, "UnableToRunOnPreviousNode", f"Cannot return to {previous}: {why}")

    def events(self) -> Iterable[On[Any]]:
        yield _on_named(Node, Change.DELETE, self._previous)
        yield _on_named(Record, Change.ANY, lambda pod: record_name(pod.key))
        yield tidb.on_change(_tidb_member_moved)

    def _previous(self, pod: Pod) -> str:
        cluster = tidb.cluster_of(self.cluster, pod)
        return (cluster.previous_node(pod.name) if cluster else "") or self._memory.node_of(pod.key)

    # Remembering.

    def watches(self) -> Iterable[Watch[Any]]:
        selector = f"{LABEL}={LABEL_VALUE}"
        yield Watch(Record, self._record_changed, namespace=self.scheduler.namespace, label_selector=selector)
        yield Watch(Pod, self._pod_changed)
        yield Watch(StatefulSet, self._workload_changed)
        yield Watch(PriorityClass)
        yield tidb.WATCH

    def start(self) -> None:
        self._started = True
        for pod in self.cluster.all(Pod).values():
            self._remember(pod)
        for key, node_name in self._memory:
            self._keep_seat(key, node_name, self.cluster.get(Pod, key))

    async def run(self, api: Api) -> None:
        if self._memory.on_unsaved is None:  # One profile writes for all.
            keeper = RecordKeeper(self._memory, self.scheduler, self._may_return, self.forget_after_seconds)
            await keeper.run(api)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._remember(new or old)
        self._file_member(old, new)
        # A pod that has ended frees its room at once, some time before its controller removes the object.
        left = new is None or (new.finished and not (old and old.finished))
        if self._started and old and old.node_name and left:
            self._keep_seat(old.key, old.node_name, old)

    def _file_member(self, old: Pod | None, new: Pod | None) -> None:
        if old and self._members and old.key in self._members.get(set_key := old.key.rpartition("-")[0], ()):
            self._members[set_key].remove(old.key)
            if not self._members[set_key]:
                del self._members[set_key]
        if new and new.node_name and (owner := new.controller) and owner.kind == "StatefulSet":
            self._members.setdefault(new.key.rpartition("-")[0], set()).add(new.key)

    def _workload_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        self._seats.workload_changed(old, new)
        if self._started and new and self._asks(new) and not (old and self._asks(old)):
            for key in self._members.get(new.key, ()):
                self._remember(self.cluster.get(Pod, key))

    def _record_changed(self, old: Record | None, new: Record | None) -> None:
        record = new or old
        assert record is not None
        if self._memory.records.get(record.name) is new:
            return  # Profiles share the memory, and another has told it already.
        for key in self._memory.record_changed(record.name, new):
            if (pod := self.cluster.get(Pod, key)) and pod.node_name:
                self._memory.remember(key, pod.node_name)
        if trouble := self._memory.unreadable.get(record.name):
            self.scheduler.log_error(f"ConfigMap {record.key} {trouble}; it is left as it is")

    def _remember(self, pod: Pod | None) -> None:
        if pod is None or not pod.node_name:
            return
        owner = pod.controller
        in_set = owner is not None and owner.kind == "StatefulSet"
        if pod.metadata.generate_name and not in_set:
            return  # A generated name never returns.
        workload = self._workload(pod.key) if in_set else None
        if self._asks(pod) or (workload and self._asks(workload)):
            self._memory.remember(pod.key, pod.node_name)

    def _keep_seat(self, key: str, node_name: str, like: Pod | None) -> None:
        workload = self._workload(key)
        if workload and self._asks(workload):
            self._seats.keep(key, node_name, workload, like)

    def _may_return(self, key: str) -> bool:
        return bool(self.cluster.get(Pod, key) or self._workload(key))

    def _workload(self, key: str) -> StatefulSet | None:
        return self.cluster.get(StatefulSet, split_ordinal(key)[0])

    def _asks(self, asker: Pod | StatefulSet) -> bool:
        pod = asker if isinstance(asker, Pod) else asker.spec.template
        return pod.spec.scheduler_name == self.scheduler.profile and mode_of(pod.metadata) is not None


def mode_of(metadata: Metadata) -> str | None:
    """The annotation's value, not yet checked. None if the pod is not stable."""
    mode = metadata.annotations.get(
        STABLE, "preferred" if tidb.component_of(metadata.labels) == "tidb" else None
    )
    return None if mode is None or is_off(mode) else mode


def _on_named(kind: type[Object], change: Change, name_for: Callable[[Pod], str]) -> On[Any]:
    """A change of the one object whose name `name_for` gives."""
    return On(
        kind,
        change,
        lambda pod, old, new: (new or old or pod).name == name_for(pod),
        awaits=lambda pod: [name_for(pod)],
        touches=lambda old, new: [each.name for each in (old, new) if each],
    )


def _tidb_member_moved(pod: Pod, old: tidb.TidbCluster | None, new: tidb.TidbCluster | None) -> bool:
    before, after = (
        each.previous_node(pod.name) if each and each.namespace == pod.namespace else ""
        for each in (old, new)
    )
    return before != after
