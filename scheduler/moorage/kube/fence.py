"""Makes sure that no binding which a former leader sent can land any more, however long it was delayed.

A binding names its pod's resource version, and the server refuses it at any other. So it is enough to change
every pod that is still unbound. A binding that lands first is in the lists that are read afterwards.
"""

from collections.abc import Container, Iterator

import anyio
from msgspec.json import encode

from moorage.cluster.watch import Watch
from moorage.kube.client import UNCHECKED, ApiClient
from moorage.kube.errors import RequestError
from moorage.kube.mirror import Mirror
from moorage.kube.paths import object_path
from moorage.kube.timing import Backoff
from moorage.model.meta import Object
from moorage.model.pod import DECISION_ANNOTATION, Pod


async def fence(client: ApiClient, profiles: Container[str], leader: str) -> int:
    """Returns how many pods were waiting."""
    waiting = _Waiting(profiles)
    await Mirror(client.watches, Watch(Pod), waiting, fields="spec.nodeName=").list_once()

    async def touch_some(pods: Iterator[tuple[str, str]]) -> None:
        for key, version in pods:
            await _touch(client, key, version, leader)

    pods = iter(waiting.versions.items())
    async with anyio.create_task_group() as tasks:
        for _ in range(client.bindings.slots):
            tasks.start_soon(touch_some, pods)
    return len(waiting.versions)


async def _touch(client: ApiClient, key: str, version: str, leader: str) -> None:
    # The pod's binding will write over this. The leader's name makes it a change each time.
    note = {DECISION_ANNOTATION: f"none yet; {leader} took over"}
    patch = encode({"metadata": {"resourceVersion": version, "annotations": note}})
    path, backoff = object_path(Pod.kind, key, "status") + UNCHECKED, Backoff()
    while True:
        try:
            await client.bindings.request("PATCH", path, patch, "application/merge-patch+json")
            return
        except RequestError as error:
            if error.status in (404, 409):  # It has changed anyway.
                return
            if not (error.transient or error.missing_permission):
                # One pod that admission will not let us touch must not stop all the others.
                client.server.complaints.warn("cannot fence a pod; passing it by", pod=key, error=str(error))
                return
            client.server.complaints.warn("cannot fence a pod; trying again", pod=key, error=str(error))
            await anyio.sleep(backoff.pause(error.retry_after))


class _Waiting:
    def __init__(self, profiles: Container[str]) -> None:
        self.versions: dict[str, str] = {}
        self._profiles = profiles

    def listing(self, kind: type[Object]) -> None:
        self.versions.clear()

    def upsert(self, obj: Object) -> None:
        # Gates can only be removed, so a pod that has one was never given a node.
        if (
            isinstance(obj, Pod)
            and obj.spec.scheduler_name in self._profiles
            and not obj.spec.scheduling_gates
        ):
            self.versions[obj.key] = obj.metadata.resource_version

    def delete(self, kind: type[Object], key: str) -> None:
        self.versions.pop(key, None)

    def retain(self, kind: type[Object], keys: set[str]) -> None:
        pass
