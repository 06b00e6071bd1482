"""One request and its reply at a time, over HTTP/1.1 connections that are kept open.

Each pod costs two writes, and through aiohttp's general client those cost more CPU than choosing its node.
"""

import asyncio
import math
import select
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import NamedTuple, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

from moorage.kube.credentials import Identity
from moorage.kube.flow import Flow
from moorage.kube.sign_in import Headers

# All connections read into this, and parse it at once. Otherwise each read would allocate 256 kB.
# It must take all that one such read decrypts to: the TLS layer drops the rest if the peer then closes.
_INBOX = memoryview(bytearray(512 * 1024))


class HttpReply(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class NotConnectedError(OSError):
    """No connection was made, so nothing was sent."""


Idle = list["_Connection"]  # Open and without a request, the longest unused first.


class Wire:
    """Failures are OSError, a time-out included. Wires that are given the same `idle` share connections."""

    def __init__(
        self, connect_seconds: float, reply_seconds: float, idle_seconds: float, idle: Idle | None = None
    ) -> None:
        self._connect_seconds = connect_seconds
        self._reply_seconds = reply_seconds
        self._idle_seconds = idle_seconds
        self._idle: Idle = [] if idle is None else idle

    def close(self) -> None:
        while self._idle:
            self._idle.pop().abort()

    async def exchange(
        self,
        identity: Identity,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        before_sending: Callable[[], None],
        seconds: float = 0,
        flow: Flow | None = None,
    ) -> HttpReply:
        """`path` and `headers` are sent as they are: the caller has quoted them.

        `seconds` replaces the wire's own time for the reply. A `flow` gets the body of a success as it arrives.
        """
        connection = self._reuse(identity) or await self._connect(identity)
        fields = _fields(headers)
        length = "" if body is None else f"Content-Length: {len(body)}\r\n"
        head = f"{method} {connection.root}{path} HTTP/1.1\r\nHost: {connection.host}\r\n{fields}{length}\r\n"
        try:
            before_sending()  # Only now, since connecting takes time.
            reply = await connection.exchange(
                head.encode() + (body or b""), seconds or self._reply_seconds, flow
            )
        except BaseException:
            connection.abort()  # A late reply must not be taken for the next request's.
            raise
        self._idle.append(connection)
        return reply

    def _reuse(self, identity: Identity) -> "_Connection | None":
        # The oldest go here and now: each holds a large buffer, and only the next burst would reach them.
        while self._idle and monotonic() - self._idle[0].used_at >= self._idle_seconds:
            self._idle.pop(0).abort()
        while self._idle:
            connection = self._idle.pop()
            if connection.tls is identity.tls and connection.is_quiet():
                return connection
            connection.abort()
        return None

    async def _connect(self, identity: Identity) -> "_Connection":
        url = URL(identity.server)
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(self._connect_seconds):
                _, connection = await asyncio.get_running_loop().create_connection(
                    lambda: _Connection(identity, url),
                    url.raw_host or "",
                    url.port or 0,
                    ssl=identity.tls if secure else None,
                    server_hostname=(identity.server_name or url.raw_host) if secure else None,
                )
        except OSError as error:
            raise NotConnectedError(str(error) or "timed out") from None
        return connection


@lru_cache(maxsize=8)
def _fields(headers: Headers) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers])


class _Connection(asyncio.BufferedProtocol):
    """The parser calls the methods whose names begin with `on_`."""

    def __init__(self, identity: Identity, url: URL) -> None:
        self.tls = identity.tls
        self.host, self.root = url.host_port_subcomponent, url.raw_path.rstrip("/")
        self.open = True
        self.used_at = monotonic()
        self._transport: asyncio.Transport | None = None
        self._parser = HttpResponseParser(self)
        self._reply: asyncio.Future[HttpReply] | None = None
        self._retry_after = ""
        self._body: list[bytes] = []
        self._flow: Flow | None = None
        self._paused = False
        self._has_length = self._ends_by_closing = False
        self._unread = select.poll()
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = self._due_at = math.inf

    def is_quiet(self) -> bool:
        """Asks the kernel, since a busy loop may not have heard yet that the peer has closed."""
        return self.open and not self._unread.poll(0)

    async def exchange(self, request: bytes, seconds: float, flow: Flow | None) -> HttpReply:
        if not self.open or self._transport is None:
            raise NotConnectedError("the connection was closed at once")
        self._reply, self._flow, self._due_at = self._loop.create_future(), flow, monotonic() + seconds
        self._transport.write(request)
        if self._due_at < self._alarm_at:
            self._set_alarm()
        try:
            return await self._reply
        finally:
            self._reply, self._flow, self.used_at = None, None, monotonic()
            if self._paused:
                self._resume()

    def _set_alarm(self) -> None:
        """One timer serves many requests in a row, since to make one costs a tenth of a request."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = (
            self._loop.call_later(self._due_at - monotonic(), self._ring),
            self._due_at,
        )

    def _ring(self) -> None:
        if self._reply is None:
            self._alarm, self._alarm_at = None, math.inf
        elif self._due_at > self._alarm_at:
            self._set_alarm()
        else:
            self._fail("timed out")

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._unread.register(transport.get_extra_info("socket").fileno(), select.POLLIN)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _INBOX

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._parser.feed_data(_INBOX[:nbytes])
        except (HttpParserError, HttpParserUpgrade):
            self._fail("the reply is not HTTP")

    def eof_received(self) -> None:
        if self._ends_by_closing:
            self.on_message_complete()
        self._fail("the connection was closed")

    def connection_lost(self, error: Exception | None) -> None:
        if error:
            self._fail(str(error))
        else:
            self.eof_received()  # uvloop does not call it if TLS ends without a farewell.
        if self._alarm:
            self._alarm.cancel()
        # These point back here, and any such cycle would keep the TLS state until the next, rare, collection.
        self._transport = self._alarm = None
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) == b"retry-after":
            self._retry_after = value.decode("latin-1")
        elif name in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        self._ends_by_closing = not self._has_length
        if self._flow and 200 <= self._parser.get_status_code() < 300:
            self._flow.on_room = self._resume
            self._flow.put(b"")

    def on_body(self, part: bytes) -> None:
        if self._flow is None or self._parser.get_status_code() >= 300:
            self._body.append(part)
            return
        self._flow.put(part)
        if self._flow.is_full and self._transport and not self._paused:
            self._paused = True
            self._transport.pause_reading()

    def on_message_complete(self) -> None:
        reply = HttpReply(self._parser.get_status_code(), self._retry_after, b"".join(self._body))
        self._retry_after, self._body = "", []
        self._has_length = self._ends_by_closing = False
        if reply.status < 200:  # The real reply follows.
            return
        if self._reply is None or self._reply.done():
            self.open = False
        else:
            self.open = self._parser.should_keep_alive()
            self._reply.set_result(reply)

    def _resume(self) -> None:
        if self._paused and self._transport and self.open:
            self._paused = False
            self._transport.resume_reading()

    def _fail(self, reason: str) -> None:
        self.open = False
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(ConnectionError(reason))
