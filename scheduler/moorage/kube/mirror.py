"""Keeps a store in step with one kind on the server: list, watch, and list again when the watch is lost."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any, Protocol
from urllib.parse import urlencode

import anyio
import msgspec
import structlog
from msgspec import Raw, Struct

from moorage.cluster.watch import Watch
from moorage.kube.errors import RequestError, refusal
from moorage.kube.paths import collection_path, group_path
from moorage.kube.pool import ConnectionPool
from moorage.kube.timing import Backoff
from moorage.model.meta import Object, keep_raw_json, key_of

log = structlog.get_logger()

PAGE_SIZE = 500
MOST_STALLS = 2
OBJECTS_PER_TURN = 100  # A few milliseconds' work, after which other tasks get the loop.
UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)


class Store(Protocol):
    def upsert(self, obj: Object) -> None:
        """May refuse the object with ValueError."""

    def delete(self, kind: type[Object], key: str) -> None: ...

    def listing(self, kind: type[Object]) -> None:
        """A list begins. If it is read to its end, `retain` follows."""

    def retain(self, kind: type[Object], keys: set[str]) -> None: ...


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


class _Resource(Struct):
    name: str


class _Discovery(Struct):
    resources: list[_Resource] | None = None


_decode_header = msgspec.json.Decoder(_Header).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Mirror:
    def __init__(
        self, pool: ConnectionPool, watch: Watch[Any], store: Store, *, fields: str = "", raw: bool = False
    ) -> None:
        """`fields` is a field selector. With `raw`, each object keeps the JSON that it came as."""
        self._raw = raw
        self.type: type[Object] = watch.kind
        self.listed = anyio.Event()
        self.counts: Counter[str] = Counter()  # Of "lists" and of "undecodable" objects.
        self._pool = pool
        self._store = store
        self._timeouts = pool.server.timeouts
        self._path = collection_path(self.type.kind, watch.namespace)
        selectors = {"labelSelector": watch.label_selector, "fieldSelector": fields}
        self._filter = {name: selector for name, selector in selectors.items() if selector}
        self._decode = msgspec.json.Decoder(self.type).decode
        self._version = ""  # Where to resume the watch. Without one, a list is due.
        self._keys: set[str] = set()  # Of the list that is being read.
        self._absent = False
        self._backoff = Backoff()
        self._stalls = 0  # Watches that outlived their time and brought nothing, since one ended well.
        self._following = anyio.CancelScope()
        self._next_list = anyio.Event()  # Set when a list that begins from now on is in.

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._following:
                await self._follow()
            self._version = ""

    async def catch_up(self) -> None:
        """Returns when the store holds all that the server had at the call. A watch cannot show that."""
        done = self._next_list = anyio.Event()
        self._following.cancel()
        await done.wait()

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
                    await anyio.sleep(self._timeouts.absent_kind)
                    continue
                began = anyio.current_time()
                await self._watch()
                # A stream that ran its course is resumed at once. One that ended early may do so again.
                pause = 0 if anyio.current_time() - began >= 1 else self._backoff.pause()
            except RequestError as error:
                self._note(error)
                pause = self._backoff.pause(error.retry_after)
            await anyio.sleep(pause)

    def _note(self, error: RequestError) -> None:
        # 410 is a version too old. 504 is one too new, as after etcd was restored.
        if error.status in (400, 404, 410, 500, 504):
            self._version = ""
        kind = self.type.kind.name
        if error.status == 410:
            log.info("the watch fell too far behind; listing again", kind=kind)
        elif error.sent and error.status != 401 and not error.missing_permission:  # The pool logs those.
            self._pool.server.complaints.warn(
                "cannot list or watch; trying again", kind, kind=kind, error=str(error)
            )

    async def list(self) -> None:
        """Bring the store in line with one whole list. Raises RequestError."""
        done = self._next_list
        self._store.listing(self.type)
        try:
            try:
                version, absent = await self._read_pages(), False
            except RequestError as error:
                if error.status not in (403, 404) or await self._is_served():
                    raise
                version, absent = "", True
            self._store.retain(self.type, self._keys)
        finally:
            self._keys = set()
        if absent and not self._absent:
            kind = self.type.kind
            log.info("the server lacks this kind; taking it as empty", kind=kind.name, api=kind.api_version)
        self._version, self._absent = version, absent
        self.listed.set()
        done.set()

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
        reply = await self._pool.request("GET", f"{self._path}?{urlencode(query)}")
        try:
            return _decode_page(reply)
        except UNDECODABLE as error:
            raise RequestError(500, f"the reply is not a list: {error}") from None

    async def _is_served(self) -> bool:
        """Asked of discovery, which all may read: a list is refused for want of permission first."""
        kind = self.type.kind
        try:
            found = msgspec.json.decode(await self._pool.request("GET", group_path(kind)), type=_Discovery)
        except RequestError as error:
            # Whatever lacks the core group is no API server.
            return error.status != 404 or kind.api_version == "v1"
        except UNDECODABLE:
            return True
        return any(resource.name == kind.plural for resource in found.resources or ())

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
        due = anyio.current_time() + seconds
        try:
            async with aclosing(stream):
                async for lines in stream:
                    await _in_turns(self._take_event, lines)
                    self._backoff.reset()
        except RequestError:
            self._stalls += anyio.current_time() > due and self._version == query["resourceVersion"]
            if self._stalls >= MOST_STALLS:  # Whatever holds streams back may let a list through.
                self._version, self._stalls = "", 0
            raise
        self._stalls = 0

    def _take_item(self, item: Raw) -> None:
        self._keys.add(self._upsert(item)[0])

    def _take_event(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except UNDECODABLE as error:
            raise RequestError(500, f"a line of the watch is not an event: {error}") from None
        if event.type in ("MODIFIED", "ADDED"):
            self._version = self._upsert(event.object)[1]
        elif event.type == "ERROR":
            raise refusal(bytes(event.object))
        else:
            key, self._version = _identify(event.object)
            if event.type == "DELETED":
                self._store.delete(self.type, key)

    def _upsert(self, raw: Raw) -> tuple[str, str]:
        """Returns the object's key and version, also if it is refused."""
        try:
            obj = self._decode(raw)
            if self._raw:
                keep_raw_json(obj, bytes(raw))
            self._store.upsert(obj)
        except UNDECODABLE as error:
            key, version = _identify(raw)
            self.counts["undecodable"] += 1
            log.error("cannot decode an object", kind=self.type.kind.name, object=key, error=str(error))
            return key, version
        return obj.key, obj.metadata.resource_version


def _identify(raw: Raw) -> tuple[str, str]:
    try:
        metadata = _decode_header(raw).metadata
    except UNDECODABLE as error:
        raise RequestError(500, f"an object has no readable metadata: {error}") from None
    return key_of(metadata.namespace, metadata.name), metadata.resource_version


async def _in_turns(take: Callable[[Any], None], items: Sequence[Any]) -> None:
    for count, item in enumerate(items, 1):
        take(item)
        if count % OBJECTS_PER_TURN == 0:
            await asyncio.sleep(0)
