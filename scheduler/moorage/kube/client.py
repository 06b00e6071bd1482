"""The API server as plugins and the daemon use it: which request goes through which lane."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import Self

import anyio
import msgspec

from moorage.framework.api import ApiError, Json, T
from moorage.kube.errors import RequestError
from moorage.kube.json_text import UNDECODABLE, decode, encode, pruned
from moorage.kube.lane import Lane
from moorage.kube.own_writes import OwnWrites
from moorage.kube.paths import collection_path, object_path
from moorage.kube.pool import JSON, ConnectionPool, Server
from moorage.kube.timing import Backoff, RateLimit
from moorage.model.pod import DECISION_ANNOTATION, Pod, added_annotations

# Our own request bodies have no unknown fields, so the server can skip its check for them.
UNCHECKED = "?fieldValidation=Ignore"
MAX_ANNOTATION_BYTES = 256 * 1024  # The API server's limit on an object's keys and values together.
THROTTLED_RETRIES = 10  # As many as kubectl makes.
_NEWER_VERSION = re.compile(r"ResourceVersion in object meta: (\w+)")


class ApiClient:
    """Implements `Api`."""

    def __init__(self, server: Server, qps: float = 0, burst: int = 0) -> None:
        self.server = server
        rate = RateLimit(qps, burst) if qps > 0 else None
        new_pool = partial(ConnectionPool, server, server.timeouts.request)
        self.watches = ConnectionPool(server, server.timeouts.page)
        self.bindings = Lane(new_pool(), 32, rate)
        self.statuses = Lane(new_pool(), 16, rate)
        self.plugins = Lane(new_pool(), 32, rate)
        # As in kube-scheduler, events have an allowance of their own and use up none of the bindings'.
        self.events = Lane(new_pool(), 16, RateLimit(qps, burst) if qps > 0 else None)
        self.own_writes = OwnWrites()
        self._confirmed: dict[str, asyncio.Event] = {}

    @property
    def lanes(self) -> dict[str, Lane]:
        return {
            "binding": self.bindings,
            "status": self.statuses,
            "event": self.events,
            "plugin": self.plugins,
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.watches.close()
        for lane in self.lanes.values():
            await lane.close()

    async def get(self, kind: type[T], key: str) -> T:
        return _decode(kind, await _patiently(self.plugins, "GET", object_path(kind.kind, key)))

    async def create(self, kind: type[T], manifest: Json) -> T:
        path = collection_path(kind.kind, manifest.get("metadata", {}).get("namespace") or "default")
        body = encode({"apiVersion": kind.kind.api_version, "kind": kind.kind.name, **manifest})
        return _decode(kind, await _patiently(self.plugins, "POST", path, body))

    async def patch(self, kind: type[T], key: str, patch: Json, *, subresource: str = "") -> T:
        path = object_path(kind.kind, key, subresource)
        reply = await _patiently(
            self.plugins, "PATCH", path, encode(dict(patch)), "application/merge-patch+json"
        )
        return _decode(kind, reply)

    async def delete(self, kind: type[T], key: str, *, uid: str = "") -> None:
        lane = self.bindings if issubclass(kind, Pod) else self.plugins  # Evictions rank with bindings.
        await _patiently(lane, "DELETE", object_path(kind.kind, key), deletion(uid))

    async def evict(self, pod: Pod) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        await _patiently(self.plugins, "POST", object_path(Pod.kind, pod.key, "eviction"), encode(eviction))

    async def bind(self, pod: Pod) -> None:
        """Raises only if no request can have been stored, because a failure frees the pod's room for others.

        Each request names the pod's version, which lets the next leader void it: see `fence.py`.
        """
        path = object_path(Pod.kind, pod.key, "binding") + UNCHECKED
        confirmed = self._confirmed[pod.uid] = asyncio.Event()
        backoff, in_doubt = Backoff(), False
        try:
            version = known = await self.own_writes.version_of(pod)
            while not confirmed.is_set():
                try:
                    await self.bindings.request("POST", path, _binding(pod, version, version == known))
                    return
                except RequestError as error:
                    if error.status == 409 and f'is already assigned to node "{pod.node_name}"' in str(error):
                        return
                    if (
                        error.status == 409
                        and (newer := _NEWER_VERSION.search(str(error)))
                        and newer[1] != version
                    ):
                        version = newer[1]
                        continue
                    in_doubt = in_doubt or error.in_doubt
                    if not in_doubt and (error.turned_away or not error.transient):
                        raise
                    self.server.complaints.warn(
                        "a binding is not settled; trying again", pod=pod.key, error=str(error)
                    )
                    pause = backoff.pause(error.retry_after)
                with anyio.move_on_after(pause):
                    await confirmed.wait()
        finally:
            if self._confirmed.get(pod.uid) is confirmed:
                del self._confirmed[pod.uid]

    def is_binding(self, pod: Pod) -> bool:
        return pod.uid in self._confirmed

    def confirm(self, pod: Pod) -> None:
        """The watch shows the pod bound, so its `bind` need not try again."""
        if confirmed := self._confirmed.get(pod.uid):
            confirmed.set()


async def _patiently(
    lane: Lane, method: str, path: str, body: bytes | None = None, media: str = JSON
) -> bytes:
    """A throttled request was not acted on, so any can be sent again. It holds no slot meanwhile."""
    backoff = Backoff()
    for _ in range(THROTTLED_RETRIES):
        try:
            return await lane.request(method, path, body, media)
        except RequestError as error:
            if not error.throttled:
                raise
            pause = backoff.pause(error.retry_after)
        await anyio.sleep(pause)
    return await lane.request(method, path, body, media)


def deletion(uid: str) -> bytes:
    return encode({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid or None}})


def annotations_fit(annotations: Mapping[str, str]) -> bool:
    size = sum(len(key) + len(value.encode(errors="replace")) for key, value in annotations.items())
    return size <= MAX_ANNOTATION_BYTES


def _binding(pod: Pod, version: str, is_as_seen: bool) -> bytes:
    # The server would take a binding that pushes the pod past the limit, and then refuse every update of it.
    decision = pod.annotations.get(DECISION_ANNOTATION) if annotations_fit(pod.annotations) else None
    # In a newer version somebody may have set the same names, and the Binding would overwrite them.
    added = added_annotations(pod) if is_as_seen else {}
    metadata = {
        "name": pod.name,
        "namespace": pod.namespace,
        "uid": pod.uid,
        "resourceVersion": version,
        "annotations": {**added, DECISION_ANNOTATION: decision} if decision else None,
    }
    target = {"kind": "Node", "name": pod.node_name}
    return encode({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target})


def _decode(kind: type[T], reply: bytes) -> T:
    try:
        return decode(lambda text: msgspec.json.decode(text, type=kind), pruned(reply))
    except UNDECODABLE as error:
        raise ApiError(200, f"the reply cannot be decoded as {kind.__name__}: {error}") from None
