"""Keeps the ties and the seats in line with what the watches show."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage import Cluster, Node, Pod, Scheduler, StatefulSet, Watch
from moorage_plugins.stable_scheduling.asking import has_generated_name, is_required, mode_of
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import Record, is_record
from moorage_plugins.stable_scheduling.quotas import ResourceQuota
from moorage_plugins.stable_scheduling.seats import PriorityClass, Seats
from moorage_plugins.stable_scheduling.ties import Ties
from moorage_plugins.support.annotations import STABLE


class Follower:
    def __init__(self, cluster: Cluster, scheduler: Scheduler, ties: Ties, seats: Seats) -> None:
        self._cluster, self._scheduler, self._ties, self._seats = cluster, scheduler, ties, seats
        self._memory = cluster.index(NodeMemory)
        self._memory.listeners.append(self._entry_changed)
        self._members: dict[str, set[str]] = {}  # By StatefulSet, the keys of its bound pods.
        self._started = False

    def watches(self) -> Iterable[Watch[Any]]:
        # Not by label, since a record that has lost its label must still be found.
        yield Watch(Record, self._config_map_changed, namespace=self._scheduler.namespace)
        yield Watch(Pod, self._pod_changed)
        yield Watch(Node, self._node_changed)
        yield Watch(StatefulSet, self._workload_changed)
        yield Watch(ResourceQuota, self._seats.quotas.changed)
        yield Watch(PriorityClass)

    def start(self) -> None:
        self._started = self._ties.nodes_are_known = True
        for pod in self._cluster.all(Pod).values():
            self._remember(pod)
        for key in self._memory:
            self._undo_if_never_bound(key)
            self._keep_seat(key, self._cluster.get(Pod, key))
            self._follow_node(key)

    def awaited_node(self, pod: Pod) -> str:
        """The one node to which a `required` pod may go, or "" if it may go to any."""
        previous = self._ties.previous_node(pod)
        is_expected = self._cluster.get(Node, previous) or self._ties.grace_ends(pod.key)
        return previous if is_expected and not self._ties.claim_elsewhere(pod, previous) else ""

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        if not (pod.controller or mode_of(pod.metadata) or (old and old is not pod and old.controller)):
            if old and mode_of(old.metadata):
                self._seats.drop(pod.key)
            return
        self._remember(pod)
        self._file_member(old, new)
        self._seats.pod_changed(old, new)
        if not self._started:
            return
        if new and new.node_name and not new.finished:
            if not (old and old.node_name):
                self._seats.drop(pod.key)
        elif new is None or new.finished:  # One that has ended frees its room before its object goes.
            if old and (old.node_name or is_required(old.metadata)) and not (new and old.finished):
                self._keep_seat(pod.key, old)
        elif is_required(new.metadata) or (old and is_required(old.metadata)):
            self._seat_waiting(new)

    def _file_member(self, old: Pod | None, new: Pod | None) -> None:
        if old and self._members and old.key in self._members.get(set_key := old.key.rpartition("-")[0], ()):
            self._members[set_key].remove(old.key)
            if not self._members[set_key]:
                del self._members[set_key]
        if new and new.node_name and (owner := new.controller) and owner.kind == "StatefulSet":
            self._members.setdefault(new.key.rpartition("-")[0], set()).add(new.key)

    def _workload_changed(self, old: StatefulSet | None, new: StatefulSet | None) -> None:
        self._seats.workload_changed(old, new)
        if self._started and new and self._is_recorded(new) and not (old and self._is_recorded(old)):
            for key in self._members.get(new.key, ()):
                self._remember(self._cluster.all(Pod)[key])

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._started and (node := new or old) and not (old and new):
            for key in list(self._memory.on_node.get(node.name, ())):
                self._follow_node(key)

    def _config_map_changed(self, old: Record | None, new: Record | None) -> None:
        if record := next((each for each in (new, old) if each and is_record(each)), None):
            self._memory.record_changed(record.name, new if record is new else None)
            if trouble := self._memory.unreadable.get(record.name):
                self._scheduler.log_error(f"ConfigMap {record.key} {trouble}; it is left as it is")

    def _entry_changed(self, key: str) -> None:
        """Somebody else has written it. A pod that runs knows better where it is."""
        if pod := self._cluster.get(Pod, key):
            self._remember(pod)
        if self._started:
            self._undo_if_never_bound(key)
            if not self._memory[key].node:
                self._seats.drop(key)
            self._follow_node(key)

    def _undo_if_never_bound(self, key: str) -> None:
        """Its record was stored, and then its binding failed or its leader died."""
        if (pod := self._waiting(key)) and key not in self._cluster.pods:
            scheduled = pod.status.condition(
                "PodScheduled"
            )  # `explain` asks about a bound pod as if it waited.
            if not (scheduled and scheduled.status == "True"):
                self._ties.undo(pod)

    def _follow_node(self, key: str) -> None:
        self._ties.follow_node(key)
        if end := self._ties.grace_ends(key):
            self._scheduler.after(end - self._scheduler.now, (Node, key), partial(self._grace_ended, key))
        if (pod := self._waiting(key)) and is_required(pod.metadata):
            self._seat_waiting(pod)

    def _grace_ended(self, key: str) -> None:
        self._follow_node(key)
        if pod := self._waiting(key):
            self._scheduler.activate(pod)

    def _remember(self, pod: Pod) -> None:
        if not pod.node_name:
            return
        owner = pod.controller
        workload = self._ties.workload(pod.key) if owner and owner.kind == "StatefulSet" else None
        if (self._is_recorded(pod) or (workload and self._is_recorded(workload))) and not has_generated_name(
            pod
        ):
            self._ties.tie(pod, on_trial=is_required(pod.metadata))
            if pod.key in self._cluster.pods and (entry := self._memory[pod.key]).absent_since is not None:
                self._memory[pod.key] = replace(entry, absent_since=None)

    def _keep_seat(self, key: str, former: Pod | None) -> None:
        workload, node_name = self._ties.workload(key), self._memory[key].node
        if node_name and former and _is_operators(former) and self._may_come_to_us(former):
            self._seats.keep_briefly(former, node_name)
        elif workload and node_name and self._may_come_to_us(workload):
            self._seats.keep(key, node_name, workload, former)
        else:
            self._seats.drop(key)

    def _seat_waiting(self, pod: Pod) -> None:
        is_ours = self._asks(pod) and is_required(pod.metadata) and not pod.terminating
        if is_ours and (node_name := self.awaited_node(pod)) and self._memory[pod.key].first_pod != pod.uid:
            self._seats.keep_for(pod, node_name)
            if (node := self._cluster.get(Node, node_name)) and (due := self._ties.labels_due(node)):
                self._scheduler.after(
                    due - self._scheduler.now, (Node, pod.key), partial(self._grace_ended, pod.key)
                )
        else:
            self._seats.drop(pod.key)

    def _waiting(self, key: str) -> Pod | None:
        pod = self._cluster.get(Pod, key)
        return pod if pod and not (pod.node_name or pod.finished) else None

    def _asks(self, asker: Pod | StatefulSet) -> bool:
        pod = asker if isinstance(asker, Pod) else asker.spec.template
        return pod.spec.scheduler_name == self._scheduler.profile and mode_of(pod.metadata) is not None

    def _is_recorded(self, asker: Pod | StatefulSet) -> bool:
        """Whichever scheduler it names, if it has the annotation: its next pod may be ours."""
        metadata = asker.metadata if isinstance(asker, Pod) else asker.spec.template.metadata
        return self._asks(asker) or (STABLE in metadata.annotations and mode_of(metadata) is not None)

    def _may_come_to_us(self, asker: Pod | StatefulSet) -> bool:
        """Admission may give us the pods of one that names no scheduler."""
        spec = asker.spec if isinstance(asker, Pod) else asker.spec.template.spec
        return self._asks(asker) or (spec.scheduler_name == "default-scheduler" and self._is_recorded(asker))


def _is_operators(pod: Pod) -> bool:
    """Whether a controller that we do not watch made it, and may make another of that name."""
    return (
        pod.controller is not None and pod.controller.api_version != "apps/v1" and not has_generated_name(pod)
    )
