"""Requests with raw replies, each on an idle connection or a new one, so none waits for another."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable

import aiohttp
import structlog
from yarl import URL

from moorage.kube.complaints import Complaints
from moorage.kube.credentials import Credentials, Identity
from moorage.kube.errors import RequestError, refusal
from moorage.kube.sign_in import Headers
from moorage.kube.timing import Timeouts
from moorage.kube.wire import HttpReply, Idle, NotConnectedError, Wire

log = structlog.get_logger()

JSON = "application/json"
UNREACHABLE = "cannot reach the API server; waiting for it"

_NEVER_SENT = (
    NotConnectedError,
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_NO_ANSWER = (aiohttp.ClientError, OSError)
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
    """Every failure is raised as a RequestError. Streams, and all that goes through a proxy, use aiohttp."""

    def __init__(self, server: Server, timeout: float, *, own_connections: bool = False) -> None:
        self.server = server
        self.before_sending: Callable[[], None] = lambda: None  # May refuse, with RequestError.
        self._timeout = timeout
        # When a link dies silently, its idle connections expire before the first request has timed out.
        idle = 0.75 * server.timeouts.request
        self._wire = Wire(server.timeouts.connect, timeout, idle, None if own_connections else server.idle)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        self._wire.close()
        await self._session.close()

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
        try:
            async with await self._open("GET", path, None, JSON, lifetime) as response:
                self._answered("GET", response.status)
                if response.status == 401:
                    await self.server.credentials.refresh()
                if response.status >= 300:
                    raise self._refused(await _read(response))
                yield []
                begun: list[bytes] = []
                while chunk := await response.content.readany():
                    *lines, rest = chunk.split(b"\n")
                    if lines:
                        lines[0] = b"".join([*begun, lines[0]])
                        begun.clear()
                        yield lines
                    begun.append(rest)
                    await asyncio.sleep(0)  # Reading what is already buffered lets no other task run.
        except _NO_ANSWER as error:
            raise self._no_answer("GET", error) from None

    async def _exchange(self, method: str, path: str, body: bytes | None, media: str) -> HttpReply:
        identity = self.server.credentials.current
        try:
            if identity.proxy:
                self.before_sending()
                reply = await _read(await self._open(method, path, body, media, self._timeout))
            else:
                headers = _headers(identity, media)
                reply = await self._wire.exchange(identity, method, path, headers, body, self.before_sending)
        except _NO_ANSWER as error:
            raise self._no_answer(method, error) from None
        self._answered(method, reply.status)
        return reply

    async def _open(
        self, method: str, path: str, body: bytes | None, media: str, seconds: float
    ) -> aiohttp.ClientResponse:
        identity = self.server.credentials.current
        return await self._session.request(
            method,
            URL(identity.server + path, encoded=True),
            data=body,
            headers=_headers(identity, media),
            ssl=identity.tls,
            server_hostname=identity.server_name,
            proxy=identity.proxy,
            timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=self.server.timeouts.connect),
            allow_redirects=False,
        )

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
        # An error about a reply spells out the request, with its headers or the proxy's password.
        reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        reason = reason or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
        sent = not isinstance(error, _NEVER_SENT)
        if not sent:
            self.server.complaints.warn(
                UNREACHABLE, server=self.server.credentials.current.server, error=reason
            )
        return RequestError(0, f"no answer from the API server: {reason}", sent=sent)


def _headers(identity: Identity, media: str) -> Headers:
    headers = (*_HEADERS, ("Content-Type", media), *identity.impersonation)
    return (*headers, ("Authorization", identity.authorization)) if identity.authorization else headers


async def _read(response: aiohttp.ClientResponse) -> HttpReply:
    return HttpReply(response.status, response.headers.get("Retry-After", ""), await response.read())
