"""A small synchronous client that speaks in plain manifests. The daemon does not use it."""

import builtins
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from moorage.testing.errors import ApiError
from moorage.testing.manifests import Manifest, pod
from moorage.testing.waiting import wait_for

T = TypeVar("T")
R = TypeVar("R")

CONCURRENCY = 16
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True)
class Resource:
    """A kind as one version of its group serves it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...]

    def path(self, namespace: str | None = None, name: str | None = None, sub: str | None = None) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else None
        return "/".join(filter(None, [root, self.api_version, scope, self.plural, name, sub]))


class Client:
    """Kinds are spelt as in YAML (`Pod`). One that two groups serve means the first: `Event` is core's."""

    def __init__(self, url: str, http: urllib3.PoolManager) -> None:
        self._url = url
        self._http = http
        self._resources: list[Resource] = []

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Any:
        """Any call. Gives the decoded JSON reply, or its text if it is not JSON. Raises `ApiError`."""
        headers = {**self._http.headers, "Content-Type": content_type, "Accept": accept}
        payload = None if body is None else msgspec.json.encode(body)
        reply = self._http.request(method, self._url + path, body=payload, headers=headers)
        is_json = reply.headers.get("Content-Type", "").startswith("application/json")
        content: Any = msgspec.json.decode(reply.data) if is_json else reply.data.decode()
        if reply.status >= 400:
            message = content.get("message") if is_json else content
            raise ApiError(reply.status, f"{method} {path}: {reply.status} {message}")
        return content

    def create(self, manifest: Manifest) -> Manifest:
        """Creates the object, and gives it as the server stored it."""
        resource = self.resource(manifest["kind"], manifest["apiVersion"])
        namespace = manifest["metadata"].get("namespace", "default")
        created: Manifest = self.request("POST", resource.path(namespace), manifest)
        if manifest["kind"] == "PriorityClass":
            self._await_admission(created["metadata"]["name"])
        return created

    def _await_admission(self, priority_class: str) -> None:
        """Admission reads a cache, and until that has the class it refuses pods that name it."""

        def admitted() -> bool:
            probe = pod("probe", priorityClassName=priority_class)
            try:
                self.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", probe)
            except ApiError as error:
                return "no PriorityClass" not in str(error)
            return True

        wait_for(admitted, f"admission to know the PriorityClass {priority_class}")

    def create_all(self, manifests: Iterable[Manifest]) -> builtins.list[Manifest]:
        """Creates objects concurrently, so in no fixed order. The replies are in the order given."""
        return concurrently(self.create, manifests)

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        found: Manifest = self.request("GET", self.resource(kind).path(namespace, name))
        return found

    def list(self, kind: str, namespace: str | None = None, **query: str) -> builtins.list[Manifest]:
        """Objects of one namespace or all. Keywords join the query: `labelSelector="app=web"`."""
        resource = self.resource(kind)
        items = self.request("GET", f"{resource.path(namespace)}?{urlencode(query)}")["items"]
        return [{"apiVersion": resource.api_version, "kind": kind, **item} for item in items]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Manifest,
        namespace: str = "default",
        subresource: str | None = None,
    ) -> Manifest:
        """Applies a JSON merge patch: `None` removes a field, and a list replaces the whole list."""
        path = self.resource(kind).path(namespace, name, subresource)
        patched: Manifest = self.request("PATCH", path, patch, content_type="application/merge-patch+json")
        return patched

    def delete(self, kind: str, name: str, namespace: str = "default", grace_seconds: int | None = 0) -> None:
        """Deletes at once. With `grace_seconds=None` a bound pod terminates until a kubelet finishes it."""
        self.request(
            "DELETE", self.resource(kind).path(namespace, name), {"gracePeriodSeconds": grace_seconds}
        )

    def stream(self, path: str) -> urllib3.BaseHTTPResponse:
        """An open reply to iterate over by line, for a watch."""
        return self._http.request("GET", self._url + path, preload_content=False, timeout=None)

    def resource(self, kind: str, api_version: str | None = None) -> Resource:
        def among(resources: Iterable[Resource]) -> Resource | None:
            return next(
                (r for r in resources if r.kind == kind and api_version in (None, r.api_version)), None
            )

        with suppress(TimeoutError):  # A new custom resource takes a moment to be served.
            return among(self._resources) or wait_for(lambda: among(self.discover()), kind, timeout=3)
        raise ApiError(
            404, f"The API server has no kind {kind}" + (f" in {api_version}" if api_version else "")
        )

    def discover(self) -> builtins.list[Resource]:
        """All that the server serves now, each group's preferred version first."""
        replies = [self.request("GET", root, accept=_DISCOVERY) for root in ("/api", "/apis")]
        self._resources = [r for reply in replies for group in reply["items"] for r in _resources_of(group)]
        return self._resources


def concurrently(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`call` on each item, several at a time. The first failure, or Ctrl-C, drops those not yet begun."""
    pool = ThreadPoolExecutor(CONCURRENCY)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _resources_of(group: Manifest) -> Iterator[Resource]:
    for version in group.get("versions", []):
        api_version = "/".join(filter(None, [group["metadata"].get("name"), version["version"]]))
        for served in version.get("resources", []):
            kind, namespaced = served["responseKind"]["kind"], served["scope"] == "Namespaced"
            yield Resource(api_version, kind, served["resource"], namespaced, tuple(served["verbs"]))
