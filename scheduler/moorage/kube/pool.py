"""Requests with raw replies, each on an idle connection or a new one, so none waits for another."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import structlog

from moorage.kube.complaints import Complaints
from moorage.kube.credentials import Credentials, Identity
from moorage.kube.errors import RequestError, refusal
from moorage.kube.flow import Flow
from moorage.kube.sign_in import Headers
from moorage.kube.timing import Timeouts
from moorage.kube.wire import HttpReply, Idle, NotConnectedError, Wire

if TYPE_CHECKING:
    from moorage.kube.proxied import Proxied

log = structlog.get_logger()

JSON = "application/json"
UNREACHABLE = "cannot reach the API server; waiting for it"

# Compression would cost both ends more CPU than it saves time.
_HEADERS = (("User-Agent", "moorage"), ("Accept", JSON), ("Accept-Encoding", "identity"))


class Server:
    """The credentials, time-outs, counters and idle connections that all pools share."""

    def __init__(self, credentials: Credentials, timeouts: Timeouts) -> None:
        self.credentials = credentials
        self.timeouts = timeouts
        self.complaints = Complaints()
        self.requests: Counter[tuple[str, int]] = Counter()  # By method and status, 0 for no answer.
        self.idle: Idle = []  # Shared, since a TLS handshake costs as much CPU as placing several pods.


class ConnectionPool:
    """Every failure is raised as a RequestError."""

    def __init__(self, server: Server, timeout: float, *, own_connections: bool = False) -> None:
        self.server = server
        self.before_sending: Callable[[], None] = lambda: None  # May refuse, with RequestError.
        self._timeout = timeout
        # When a link dies silently, its idle connections expire before the first request has timed out.
        idle = self._idle_seconds = 0.75 * server.timeouts.request
        self._wire = Wire(server.timeouts.connect, timeout, idle, None if own_connections else server.idle)
        self._proxied: Proxied | None = None

    async def close(self) -> None:
        self._wire.close()
        if self._proxied:
            await self._proxied.close()

    async def request(self, method: str, path: str, body: bytes | None = None, media: str = JSON) -> bytes:
        reply = await self._exchange(method, path, body, media)
        if reply.status == 401:
            await self.server.credentials.refresh()
            reply = await self._exchange(method, path, body, media)
        if reply.status >= 300:
            raise self._refused(reply)
        return reply.body

    async def lines(self, path: str, lifetime: float) -> AsyncGenerator[list[bytes], None]:
        """The whole lines of a stream as they arrive, however long they are. An empty batch says that it is open."""
        flow, opened = Flow(), False
        asking = asyncio.create_task(self._send("GET", path, None, JSON, lifetime, flow))
        asking.add_done_callback(lambda _: flow.end())
        try:
            async with aclosing(flow.lines()) as batches:
                async for lines in batches:
                    if not opened:
                        opened = True
                        self._answered("GET", 200)
                    yield lines
            reply = await asking
        except OSError as error:
            raise self._no_answer("GET", error) from None
        finally:
            if not (asking.cancel() or asking.cancelled()):
                asking.exception()  # Or asyncio would log a failure that came after the reader had left.
        if not opened:
            self._answered("GET", reply.status)
            if reply.status == 401:
                await self.server.credentials.refresh()
            raise self._refused(reply)

    async def _exchange(self, method: str, path: str, body: bytes | None, media: str) -> HttpReply:
        try:
            reply = await self._send(method, path, body, media, self._timeout)
        except OSError as error:
            raise self._no_answer(method, error) from None
        self._answered(method, reply.status)
        return reply

    def _send(
        self, method: str, path: str, body: bytes | None, media: str, seconds: float, flow: Flow | None = None
    ) -> Coroutine[Any, Any, HttpReply]:
        identity = self.server.credentials.current
        request = (identity, method, path, _headers(identity, media), body)
        if not identity.proxy:
            return self._wire.exchange(*request, self.before_sending, seconds, flow)
        if self._proxied is None:
            from moorage.kube.proxied import Proxied

            self._proxied = Proxied(self.server.timeouts.connect, self._idle_seconds)
        self.before_sending()
        return self._proxied.exchange(*request, seconds, flow)

    def _answered(self, method: str, status: int) -> None:
        self.server.requests[method, status] += 1
        if self.server.complaints.withdraw(UNREACHABLE):
            log.info("reached the API server", server=self.server.credentials.current.server)

    def _refused(self, reply: HttpReply) -> RequestError:
        error, warn = refusal(reply.body, reply.status, reply.retry_after), self.server.complaints.warn
        if error.status == 401:
            warn("the API server refuses the credentials", server=self.server.credentials.current.server)
        elif permission := error.missing_permission:
            verb, resource = permission
            warn("missing permission", f"{verb} {resource}", verb=verb, resource=resource, error=str(error))
        return error

    def _no_answer(self, method: str, error: Exception) -> RequestError:
        self.server.requests[method, 0] += 1
        reason = str(error) or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
        sent = not isinstance(error, NotConnectedError)
        if not sent:
            self.server.complaints.warn(
                UNREACHABLE, server=self.server.credentials.current.server, error=reason
            )
        return RequestError(0, f"no answer from the API server: {reason}", sent=sent)


def _headers(identity: Identity, media: str) -> Headers:
    headers = (*_HEADERS, ("Content-Type", media), *identity.impersonation)
    return (*headers, ("Authorization", identity.authorization)) if identity.authorization else headers
