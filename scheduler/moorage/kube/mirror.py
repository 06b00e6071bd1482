"""Keeps a store in step with one kind on the server: list, watch, and list again when the watch is lost."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any, Protocol
from urllib.parse import urlencode

import anyio
import msgspec
import structlog
from msgspec import Raw, Struct

from moorage.cluster.watch import Watch
from moorage.kube.errors import RequestError, refusal
from moorage.kube.failures import Failures
from moorage.kube.json_text import UNDECODABLE, decode, pruned, split_list
from moorage.kube.paths import collection_path, group_path
from moorage.kube.pool import ConnectionPool
from moorage.kube.timing import Backoff
from moorage.model.meta import Object, keep_raw_json, key_of
from moorage.model.node import Node
from moorage.model.pod import Pod

log = structlog.get_logger()

PAGE_SIZE = 500
LARGE_PAGE_BYTES = 32 * 1024 * 1024  # To find the items of a larger page in one go would hold up the loop.
MOST_STALLS = 2
FEW_PAGES = 2  # To list no more than these is as quick as to prove that the watch is current.
CATCH_UP_SECONDS = 3  # A watch that has not caught up by then gives way to a list.
POLL_SECONDS = 0.01
TURN_SECONDS = 0.005  # After this much work, other tasks get the loop.

Stir = Callable[[], Coroutine[Any, Any, None]]  # Changes some object of a kind, and raises nothing.


class Store(Protocol):
    def upsert(self, obj: Object) -> None:
        """May refuse the object with ValueError."""

    def delete(self, kind: type[Object], key: str) -> None: ...

    def listing(self, kind: type[Object]) -> None:
        """A list begins. If it is read to its end, `retain` follows."""

    def retain(self, kind: type[Object], keys: set[str]) -> None: ...


class GapListener(Protocol):
    """Is told where the store is not in step with the server, and when it is again."""

    def unreadable(self, kind: type[Object], key: str, node_name: str) -> None: ...

    def readable(self, kind: type[Object], key: str) -> None: ...

    def unlisted(self, kind: type[Object]) -> None: ...

    def listed(self, kind: type[Object]) -> None: ...


class _Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Header(Struct):
    """What can be read of any object, even one that its own type refuses."""

    metadata: _Metadata


class _Page(_Header):
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Whereabouts(Struct, rename="camel"):
    node_name: str = ""
    phase: str = ""


class _PodHeader(Struct):
    spec: _Whereabouts = msgspec.field(default_factory=_Whereabouts)
    status: _Whereabouts = msgspec.field(default_factory=_Whereabouts)


class _Resource(Struct):
    name: str


class _Discovery(Struct):
    resources: list[_Resource] | None = None


_decode_header = msgspec.json.Decoder(_Header).decode
_decode_pod_header = msgspec.json.Decoder(_PodHeader).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Mirror:
    def __init__(
        self,
        pool: ConnectionPool,
        watch: Watch[Any],
        store: Store,
        *,
        gaps: GapListener | None = None,
        fields: str = "",
        raw: bool = False,
    ) -> None:
        """`fields` is a field selector. With `raw`, each object keeps the JSON that it came as."""
        self.type: type[Object] = watch.kind
        self.optional = watch.needed_by is not None  # Only some pods need the kind.
        self.listed = anyio.Event()
        self.settled = anyio.Event()  # The first list is in or, if the kind is optional, has failed or hung.
        self.counts: Counter[str] = Counter()  # Of "lists" and of "undecodable" objects.
        self.unreadable: set[str] = set()  # The keys of objects whose latest version is undecodable.
        self.failures = Failures()
        self._pool, self._store, self._gaps, self._raw = pool, store, gaps, raw
        self._timeouts = pool.server.timeouts
        self._path = collection_path(self.type.kind, watch.namespace)
        selectors = {"labelSelector": watch.label_selector, "fieldSelector": fields}
        self._filter = {name: selector for name, selector in selectors.items() if selector}
        self._decode: Callable[[bytes | Raw], Object] = msgspec.json.Decoder(self.type).decode
        # Other kinds may have free-form fields, which can decode and yet be too deep to compare or encode.
        self._always_prune = raw or self.type not in (Pod, Node)
        self._version = ""  # Where to resume the watch. Without one, a list is due.
        self._keys: set[str] = set()  # Of all objects that the store has been told of.
        self._listed_keys: set[str] = set()  # Of those in the list that is being read.
        self._absent = False
        self._is_unlisted = False  # The kind is optional, and its last list has failed or hangs.
        self._backoff = Backoff()
        self._stalls = 0  # Watches that timed out without an event, since the last that ended properly.
        self._following = anyio.CancelScope()
        self._next_list = anyio.Event()  # As `settled`, for a list that begins from now on.

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._following:
                await self._follow()
            self._version = ""

    async def catch_up(self, stir: Stir | None = None) -> None:
        """Returns when the store holds all that the server had at the call.

        That takes a list, since a quiet watch looks like one that lags, unless `stir` can cause an event.
        For an optional kind it also returns when the list fails or hangs, and the gap has been reported.
        """
        if stir and len(self._keys) > FEW_PAGES * PAGE_SIZE and await self._watch_catches_up(stir):
            return
        done = self._next_list = anyio.Event()
        self._following.cancel()
        if not (self.optional and self._is_unlisted):
            await done.wait()

    async def _watch_catches_up(self, stir: Stir) -> bool:
        """A watch leaves nothing out, so one that reaches the server's version of now has shown all before it."""
        followed = self._version  # Taken first: events may pass the server's answer while it is on its way.
        with anyio.move_on_after(CATCH_UP_SECONDS), suppress(RequestError):
            latest = await self._latest_version() if followed else ""
            if not _is_at_least(latest, followed):  # There is no watch, or etcd was restored.
                return False
            return _is_at_least(self._version, latest) or await self._reaches(latest, stir)
        return False

    async def _reaches(self, version: str, stir: Stir) -> bool:
        """False if the watch is lost first."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stir)
            while self._version:
                if _is_at_least(self._version, version):
                    break
                await anyio.sleep(POLL_SECONDS)
            tasks.cancel_scope.cancel()
        return _is_at_least(self._version, version)

    async def list_once(self) -> None:
        while not self.listed.is_set():
            try:
                await self.list()
            except RequestError as error:
                self._note(error)
                await anyio.sleep(self._backoff.pause(error.retry_after))

    async def _follow(self) -> None:
        while True:
            try:
                if not self._version:
                    await self.list()
                if self._absent:
                    self.failures.clear()
                    await anyio.sleep(self._timeouts.absent_kind)
                    continue
                began, version = anyio.current_time(), self._version
                await self._watch()
                if anyio.current_time() - began < 1:  # A stream that ended early may do so again.
                    self.failures.add(in_stream=True)
                    await anyio.sleep(self._backoff.pause())
                    continue
                self.failures.clear()
                if self._version == version:
                    await self._check_version()
            except RequestError as error:
                self._note(error)
                await anyio.sleep(self._backoff.pause(error.retry_after))

    def _note(self, error: RequestError) -> None:
        # 410 is a version too old, and 504 one too new. A server that was away may be back with etcd restored
        # from a backup, and then the same version number can stand for another state.
        if error.status in (400, 404, 410, 500, 504) or not error.sent:
            self._version = ""
        kind = self.type.kind.name
        if error.status == 410:
            log.info("the watch fell too far behind; listing again", kind=kind)
        elif error.sent and error.status != 401 and not error.missing_permission:  # The pool logs those.
            self._pool.server.complaints.warn(
                "cannot list or watch; trying again", kind, kind=kind, error=str(error)
            )

    # Listing.

    async def list(self) -> None:
        """Bring the store in line with one whole list. Raises RequestError."""
        done = self._next_list
        self._store.listing(self.type)
        try:
            try:
                version, absent = await self._read_pages(), False
            except RequestError as error:
                if error.status not in (403, 404) or await self._is_served():
                    self.failures.add(in_stream=False)
                    if (
                        error.sent and error.status != 410
                    ):  # Neither an outage nor a stale page is the kind's fault.
                        self._do_without()
                    raise
                version, absent = "", True
            await _in_turns(self._delete, self._keys - self._listed_keys)
            self._store.retain(self.type, self._keys)
        finally:
            self._listed_keys = set()
        if absent and not self._absent:
            kind = self.type.kind
            log.info("the server lacks this kind; taking it as empty", kind=kind.name, api=kind.api_version)
        if self._is_unlisted and self._gaps:
            log.info("listed the kind that pods were waiting for", kind=self.type.kind.name)
            self._gaps.listed(self.type)
        self._version, self._absent, self._is_unlisted = version, absent, False
        for event in (self.listed, self.settled, done):
            event.set()

    def _do_without(self) -> None:
        """A list has failed or hangs. If only some pods need the kind, the others stop waiting for it."""
        if not self.optional:
            return
        if not self._is_unlisted:
            log.warning("cannot list a kind; the pods that need it wait", kind=self.type.kind.name)
        self._is_unlisted = True
        if self._gaps:
            self._gaps.unlisted(self.type)
        self.settled.set()
        self._next_list.set()

    async def _read_pages(self) -> str:
        """With no version named, the pages are one snapshot, no older than the first request."""
        page = await self._read_page("")
        while page.metadata.next_page:
            # The server takes as long to write a page as we take to read one, so both go on at once.
            following = asyncio.create_task(self._read_page(page.metadata.next_page))
            try:
                await asyncio.sleep(0)
                await _in_turns(self._take_item, page.items or ())
                page = await following
            finally:
                following.cancel()
        await _in_turns(self._take_item, page.items or ())
        self.counts["lists"] += 1
        return page.metadata.resource_version

    async def _read_page(self, token: str) -> _Page:
        query = {**self._filter, "limit": str(PAGE_SIZE), **({"continue": token} if token else {})}
        hung = asyncio.get_running_loop().call_later(self._timeouts.slow_page, self._do_without)
        try:
            reply = await self._pool.request("GET", f"{self._path}?{urlencode(query)}")
        finally:
            hung.cancel()
        return await _page_of(reply)

    async def _is_served(self) -> bool:
        """Whether the server has the kind. A list may get 403 even if it does not, so discovery is asked."""
        kind = self.type.kind
        try:
            found = msgspec.json.decode(await self._pool.request("GET", group_path(kind)), type=_Discovery)
        except RequestError as error:
            # A 404 for the core group comes from a proxy or a wrong address, and says nothing of the kind.
            return error.status != 404 or kind.api_version == "v1"
        except UNDECODABLE:
            return True
        return any(resource.name == kind.plural for resource in found.resources or ())

    # Watching.

    async def _watch(self) -> None:
        seconds = round(self._timeouts.watch * random.uniform(1, 1.4))
        query = {
            **self._filter,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        stream = self._pool.lines(f"{self._path}?{urlencode(query)}", seconds + self._timeouts.watch_grace)
        due, opened = anyio.current_time() + seconds, False
        try:
            async with aclosing(stream):
                async for lines in stream:
                    if not opened:
                        opened = True
                        self.failures.watch_opened()
                        continue
                    await _in_turns(self._take_event, lines)
                    self._backoff.reset()
                    self.failures.clear()
        except RequestError as error:
            if error.status != 410:
                self.failures.add(in_stream=opened)
            self._stalls += anyio.current_time() > due and self._version == query["resourceVersion"]
            if self._stalls >= MOST_STALLS:  # A proxy that buffers streams may still pass a list.
                self._version, self._stalls = "", 0
            raise
        self._stalls = 0

    async def _check_version(self) -> None:
        """After etcd is restored, our version may be ahead of the server's. Its watch then stays silent."""
        latest = await self._latest_version()
        if latest.isdecimal() and self._version.isdecimal() and int(latest) < int(self._version):
            log.warning("the server's resource version went back; listing again", kind=self.type.kind.name)
            self._version = ""

    async def _latest_version(self) -> str:
        """A list that names no version is as new as etcd, also if the server's cache answers it."""
        query = urlencode({"resourceVersion": "", **self._filter, "limit": "1"})
        page = await _page_of(await self._pool.request("GET", f"{self._path}?{query}"))
        return page.metadata.resource_version

    def _take_event(self, line: bytes) -> None:
        try:
            event = decode(_decode_event, line)
        except UNDECODABLE as error:
            raise RequestError(500, f"a line of the watch is not an event: {error}") from None
        if event.type in ("MODIFIED", "ADDED"):
            self._version = self._upsert(event.object)[1]
        elif event.type == "ERROR":
            raise refusal(bytes(event.object))
        else:
            key, self._version = _identify(event.object)
            if event.type == "DELETED":
                self._delete(key)

    # Single objects.

    def _take_item(self, item: Raw) -> None:
        self._listed_keys.add(self._upsert(item)[0])

    def _upsert(self, raw: Raw) -> tuple[str, str]:
        """Returns the object's key and version, also if it is refused."""
        try:
            obj = decode(self._read, pruned(bytes(raw)) if self._always_prune else raw)
            self._store.upsert(obj)
        except UNDECODABLE as error:
            key, version = _identify(raw)
            self._note_unreadable(key, raw, error)
        else:
            key, version = obj.key, obj.metadata.resource_version
            self._note_readable(key)
        self._keys.add(key)
        return key, version

    def _read(self, text: bytes | Raw) -> Object:
        obj = self._decode(text)
        if self._raw:
            keep_raw_json(obj, bytes(text))
        return obj

    def _delete(self, key: str) -> None:
        self._keys.discard(key)
        self._store.delete(self.type, key)
        self._note_readable(key)

    def _note_unreadable(self, key: str, raw: Raw, error: Exception) -> None:
        """The store keeps the last version that could be read, so a pod's known room stays taken."""
        node_name = key if self.type is Node else _node_occupied_by(raw) if self.type is Pod else ""
        self.counts["undecodable"] += 1
        self.unreadable.add(key)
        where = {"closed_node": node_name} if node_name else {}
        log.error("cannot decode an object", kind=self.type.kind.name, object=key, error=str(error), **where)
        if self._gaps:
            self._gaps.unreadable(self.type, key, node_name)

    def _note_readable(self, key: str) -> None:
        if key in self.unreadable:
            self.unreadable.remove(key)
            if self._gaps:
                self._gaps.readable(self.type, key)


async def _page_of(reply: bytes) -> _Page:
    try:
        if len(reply) < LARGE_PAGE_BYTES:
            with suppress(*UNDECODABLE):
                return _decode_page(reply)
        envelope, items = await split_list(reply)
        return _Page(_decode_page(envelope).metadata, items)
    except UNDECODABLE as error:
        raise RequestError(500, f"the reply is not a list: {error}") from None


def _is_at_least(version: str, other: str) -> bool:
    """False also if they cannot be compared, as those of an extension server may not."""
    return version.isdecimal() and other.isdecimal() and int(version) >= int(other)


def _node_occupied_by(raw: Raw) -> str:
    try:
        pod = decode(_decode_pod_header, raw)
    except UNDECODABLE as error:
        raise RequestError(500, f"a pod has no readable node name: {error}") from None
    return "" if pod.status.phase in ("Succeeded", "Failed") else pod.spec.node_name


def _identify(raw: Raw) -> tuple[str, str]:
    try:
        metadata = decode(_decode_header, raw).metadata
    except UNDECODABLE as error:
        raise RequestError(500, f"an object has no readable metadata: {error}") from None
    return key_of(metadata.namespace, metadata.name), metadata.resource_version


async def _in_turns(take: Callable[[Any], None], items: Iterable[Any]) -> None:
    end = monotonic() + TURN_SECONDS
    for item in items:
        take(item)
        if monotonic() >= end:
            await asyncio.sleep(0)
            end = monotonic() + TURN_SECONDS
