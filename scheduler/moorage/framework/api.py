"""The API server as the async hooks see it."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from moorage.model.meta import Object
from moorage.model.pod import Pod

T = TypeVar("T", bound=Object)
Json = Mapping[str, Any]


class ApiError(Exception):
    """A request failed. `status` is the HTTP status, or 0 if no answer came."""

    status: int

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api(Protocol):
    """A key is `namespace/name`, or the name alone for a kind without namespaces. Failures raise ApiError."""

    async def get(self, kind: type[T], key: str) -> T: ...

    async def create(self, kind: type[T], manifest: Json) -> T: ...

    async def patch(self, kind: type[T], key: str, patch: Json, *, subresource: str = "") -> T:
        """Apply a JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional."""

    async def delete(self, kind: type[T], key: str, *, uid: str = "") -> None:
        """Delete the object; with `uid`, only if it is still that one."""

    async def evict(self, pod: Pod) -> None:
        """Ask the Eviction API for this very pod. A budget that forbids it gives the status 429."""

    async def bind(self, pod: Pod) -> None:
        """Bind an assumed pod to `pod.node_name`, retrying until the outcome is known."""
