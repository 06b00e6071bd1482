"""Makes sure that no binding which a former leader sent can land any more, however long it was delayed.

A binding names its pod's resource version, and the server refuses it at any other. So it is enough to change
every pod that is still unbound. A binding that lands first is seen when the mirrors catch up.

An admission webhook can refuse that change, or hang. Such pods are left unfenced and tried again in the
background, so that one namespace cannot stop the take-over.
"""

import random
from collections.abc import Callable, Container, Iterator, Sequence
from typing import ClassVar

import anyio
from anyio.abc import TaskGroup

from moorage.cluster.watch import Watch
from moorage.kube.client import UNCHECKED, ApiClient, annotations_fit
from moorage.kube.errors import RequestError
from moorage.kube.json_text import encode
from moorage.kube.mirror import Mirror
from moorage.kube.paths import object_path
from moorage.kube.timing import Backoff
from moorage.model.meta import Fields, Kind, Object
from moorage.model.pod import DECISION_ANNOTATION, Pod

POLL_SECONDS = 0.02


class _Spec(Fields):
    scheduler_name: str = ""
    scheduling_gates: tuple[Fields, ...] = ()


class _UnboundPod(Object):
    """Has only the fields that are needed here, so that even a pod which the engine cannot read is fenced."""

    kind: ClassVar[Kind] = Pod.kind
    spec: _Spec = _Spec()


class Fence:
    def __init__(self, client: ApiClient, profiles: Container[str], leader: str) -> None:
        self.unfenced: dict[str, _UnboundPod] = {}  # By key.
        self._client = client
        self._profiles = profiles
        self._leader = leader
        self._unfinished: set[str] = set()  # Namespaces with a pod that is neither fenced nor refused.

    async def put_up(self, background: TaskGroup, server_is_prompt: Callable[[], bool]) -> int:
        """Returns how many pods were waiting, once all are fenced but those that a webhook protects."""
        await Mirror(self._client.watches, Watch(_UnboundPod), self, fields="spec.nodeName=").list_once()
        count, by_namespace = len(self.unfenced), dict[str, list[_UnboundPod]]()
        for pod in self.unfenced.values():
            by_namespace.setdefault(pod.namespace, []).append(pod)
        self._unfinished.update(by_namespace)
        for namespace, pods in by_namespace.items():
            background.start_soon(self._fence_namespace, namespace, pods)
        patient_until = anyio.current_time() + self._client.server.timeouts.fence
        while self._unfinished:
            # If the server itself is slow, a late binding is likely, and all namespaces are waited for.
            only_slow_left = self._unfinished <= self._client.statuses.slow and server_is_prompt()
            if only_slow_left and anyio.current_time() >= patient_until:
                break
            await anyio.sleep(POLL_SECONDS)
        return count

    async def _fence_namespace(self, namespace: str, pods: list[_UnboundPod]) -> None:
        async def touch_some(remaining: Iterator[_UnboundPod]) -> None:
            for pod in remaining:
                await self._touch(pod)

        remaining = iter(pods)
        async with anyio.create_task_group() as tasks:
            for _ in range(min(len(pods), self._client.statuses.slots)):
                tasks.start_soon(touch_some, remaining)
        self._unfinished.remove(namespace)
        backoff = Backoff()
        while pods := [pod for pod in pods if pod.key in self.unfenced]:
            for pod in pods:
                if not await self._touch(pod):
                    await anyio.sleep(backoff.pause())

    async def _touch(self, pod: _UnboundPod) -> bool:
        """False if the server refuses to change this pod. Any trouble that all pods would have is waited out."""
        backoff = Backoff()
        while True:
            try:
                await self._annotate(pod, "took over")
                break
            except RequestError as error:
                if error.status in (404, 409) and not error.turned_away:  # It has changed anyway.
                    break
                self._client.server.complaints.warn(
                    "cannot fence a pod; trying again", pod=pod.key, error=str(error)
                )
                if error.turned_away or not (error.transient or error.missing_permission):
                    return False
                await anyio.sleep(backoff.pause(error.retry_after))
        del self.unfenced[pod.key]
        return True

    async def stir(self, waiting: Callable[[], Sequence[Pod]]) -> None:
        """Change one waiting pod, once there is one. When the watch shows that, it has shown all before it."""
        backoff = Backoff()
        while True:
            pause = POLL_SECONDS
            if pods := waiting():
                try:
                    return await self._annotate(random.choice(pods), "is taking over")
                except RequestError as error:  # The pod has changed, or a webhook protects it.
                    pause = backoff.pause(error.retry_after)
            await anyio.sleep(pause)

    async def _annotate(self, pod: Object, news: str) -> None:
        """The leader's name makes it a change each time."""
        path = object_path(Pod.kind, pod.key, "status") + UNCHECKED
        patch = _patch(pod, f"none yet; {self._leader} {news}")
        await self._client.statuses.request("PATCH", path, patch, "application/merge-patch+json")

    # As the store of the list.

    def listing(self, kind: type[Object]) -> None:
        self.unfenced.clear()

    def upsert(self, obj: Object) -> None:
        assert isinstance(obj, _UnboundPod)
        # Gates can only be removed, so a pod that has one was never given a node.
        if obj.spec.scheduler_name in self._profiles and not obj.spec.scheduling_gates:
            self.unfenced[obj.key] = obj

    def delete(self, kind: type[Object], key: str) -> None:
        self.unfenced.pop(key, None)

    def retain(self, kind: type[Object], keys: set[str]) -> None:
        pass


def _patch(pod: Object, text: str) -> bytes:
    version, note = {"resourceVersion": pod.metadata.resource_version}, {DECISION_ANNOTATION: text}
    if annotations_fit(pod.annotations | note):  # The pod's binding will write over the note.
        return encode({"metadata": {**version, "annotations": note}})
    return encode({"metadata": version, "status": {"message": f"Scheduling decision: {text}"}})
