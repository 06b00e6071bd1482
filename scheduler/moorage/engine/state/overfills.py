"""Notices when a binding leaves a node over its allocatable, as two schedulers that share it can."""

from collections.abc import Iterator
from itertools import islice

from moorage.engine.commands import Notify
from moorage.engine.state.state import EngineState
from moorage.model.node import Node
from moorage.model.pod import Pod

MAX_NAMED = 20  # Resources in one warning. A pod may request tens of thousands.


class Overfills:
    def __init__(self, state: EngineState) -> None:
        self.count = 0
        self._state, self._cluster = state, state.cluster
        self._profiles = state.profiles
        self._deferred: dict[str, None] | None = None

    def defer(self) -> None:
        """Pods are being listed. Until that ends, deleted ones still seem to take up room."""
        self._deferred = self._deferred or {}

    def resume(self) -> None:
        later, self._deferred = self._deferred or {}, None
        for key in list(later):
            del later[key]
            if (pod := self._cluster.get(Pod, key)) and pod.node_name and not pod.finished:
                self._check(pod, later)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not new.node_name or new.finished or (old and old.node_name):
            return
        if self._deferred is None:
            self._check(new, {})
        else:
            self._deferred[new.key] = None

    def _check(self, pod: Pod, later: dict[str, None]) -> None:
        node = self._cluster.get(Node, pod.node_name)
        over = dict(self._exceeded(pod, node, later)) if node else None
        if over:
            self.count += 1
            note = (
                f"With this pod, node {pod.node_name} is over its allocatable {', '.join(sorted(over))}, so its "
                "kubelet may reject the pod. Give each scheduler a node pool of its own."
            )
            profile = next(iter(over.values()))
            self._state.outbox.send(Notify(pod, "Warning", "NodeOverfilled", "Scheduling", note, profile))

    def _exceeded(self, pod: Pod, node: Node, later: dict[str, None]) -> Iterator[tuple[str, str]]:
        """Each resource of the pod's that is overdrawn, with a profile whose pod is involved."""
        overdrawn = (
            resource
            for resource in (*pod.requests, "pods")
            if self._cluster.requested_on(node.name, resource) > node.allocatable.get(resource, 0)
        )
        for resource in islice(overdrawn, MAX_NAMED):
            room = node.allocatable.get(resource, 0)
            # An assumed pod has its turn when its binding lands, which it may never do.
            users = [
                each
                for each in self._cluster.pods_on(node.name)
                if _amount(each, resource)
                and each.key not in self._state.assumptions
                and each.key not in later
            ]
            if sum(_amount(each, resource) for each in users) > room and (
                name := self._judge(pod, users, resource)
            ):
                yield resource, name

    def _judge(self, pod: Pod, users: list[Pod], resource: str) -> str | None:
        """A pod of ours is judged by its own profile, and any other by those of its neighbours."""
        for each in [pod] if pod.spec.scheduler_name in self._profiles else users:
            profile = self._profiles.get(each.spec.scheduler_name)
            if profile and self._state.outbox.guarded(profile.enforces, resource):
                return profile.name
        return None


def _amount(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.requests.get(resource, 0)
