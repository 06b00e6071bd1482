"""Pending in its true use: the scheduler has chosen a node, and an outside system must prepare it first.

`reserve` notes the wish and answers Pending. The background task writes it to a NodePreparation. The outside
system copies `spec.nodeName` to `status.nodeName` when it is done, and the hint wakes the pod with no backoff.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from moorage import Api, ApiError, Change, Fields, Kind, Node, Nodes, Object, On, Plugin, Pod, Scores, Status

ANNOTATION = "example.com/prepare-node"
RETRY_SECONDS = 5


class Target(Fields):
    node_name: str = ""


class NodePreparation(Object):
    """One for each pod. It is named after the pod's UID, and deleted with the pod."""

    kind = Kind("example.com/v1", "NodePreparation", "nodepreparations")
    spec: Target = Target()
    status: Target = Target()


class PreparedNodes(Plugin):
    """Binds a pod only once an outside system has prepared its node."""

    reads = (ANNOTATION,)

    def __init__(self) -> None:
        self.unsent: dict[str, Pod] = {}  # By UID, each with the node that it wants.
        self.work = asyncio.Event()

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        return "a prepared node" if ANNOTATION in pod.annotations else None

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        """Go back to the node that was asked for. Otherwise each attempt might choose another."""
        if ANNOTATION in pod.annotations and (preparation := self.preparation_of(pod)):
            yield 1 - nodes.named([preparation.spec.node_name]).astype(int)

    def reserve(self, pod: Pod, node: Node) -> Status | None:
        if ANNOTATION not in pod.annotations:
            return None
        preparation = self.preparation_of(pod)
        if preparation and preparation.spec == preparation.status == Target(node_name=node.name):
            self.unsent.pop(pod.uid, None)
            return None
        self.unsent[pod.uid] = pod
        self.work.set()
        return Status.pending(f"node {node.name} is being prepared")

    def events(self) -> Iterable[On[Any]]:
        yield On(NodePreparation, Change.ANY, self.is_done_or_gone)
        yield On(Node, Change.DELETE, self.was_its_node)

    def is_done_or_gone(self, pod: Pod, old: NodePreparation | None, new: NodePreparation | None) -> bool:
        if new is None:
            return old is not None and old.name == pod.uid
        return new.name == pod.uid and new.spec == new.status

    def was_its_node(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        preparation = self.preparation_of(pod)
        if preparation is None or pod.uid in self.unsent:  # Its wish is still on the way, so it may be.
            return True
        return old is not None and old.name == preparation.spec.node_name

    def preparation_of(self, pod: Pod) -> NodePreparation | None:
        return self.cluster.get(NodePreparation, f"{pod.namespace}/{pod.uid}")

    async def run(self, api: Api) -> None:
        while True:
            self.work.clear()
            for pod in list(self.unsent.values()):
                if await self.send(pod, api) and self.unsent.get(pod.uid) is pod:
                    del self.unsent[pod.uid]
            with suppress(TimeoutError):
                await asyncio.wait_for(self.work.wait(), RETRY_SECONDS)

    async def send(self, pod: Pod, api: Api) -> bool:
        """Whether nothing is left to do for this wish."""
        current = self.cluster.get(Pod, pod.key)
        if current is None or current.uid != pod.uid:
            return True
        try:
            await ask(pod, api)
        except ApiError as error:
            self.scheduler.warn(pod, "PreparationNotRequested", str(error))
            return False
        return True


async def ask(pod: Pod, api: Api) -> None:
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    manifest = {
        "apiVersion": NodePreparation.kind.api_version,
        "kind": NodePreparation.kind.name,
        "metadata": {"name": pod.uid, "namespace": pod.namespace, "ownerReferences": [owner]},
        "spec": {"nodeName": pod.node_name},
    }
    try:
        await api.create(NodePreparation, manifest)
    except ApiError as error:
        if error.status != 409:
            raise
        await api.patch(NodePreparation, f"{pod.namespace}/{pod.uid}", {"spec": manifest["spec"]})
