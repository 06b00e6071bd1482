"""Requests with raw replies, over connections that nothing else can use up."""

from collections import Counter
from collections.abc import AsyncGenerator

import aiohttp
import structlog
from yarl import URL

from moorage.kube.complaints import Complaints
from moorage.kube.credentials import Credentials, Identity
from moorage.kube.errors import RequestError, refusal
from moorage.kube.timing import Timeouts

log = structlog.get_logger()

JSON = "application/json"
UNREACHABLE = "cannot reach the API server; waiting for it"

_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_NO_ANSWER = (aiohttp.ClientError, OSError, TimeoutError)
# Compression would cost both ends more CPU than it saves time.
_HEADERS = {"User-Agent": "moorage", "Accept": JSON, "Accept-Encoding": "identity"}


class Server:
    """What all pools share."""

    def __init__(self, credentials: Credentials, timeouts: Timeouts) -> None:
        self.credentials = credentials
        self.timeouts = timeouts
        self.complaints = Complaints()
        self.requests: Counter[tuple[str, int]] = Counter()  # By method and status, 0 for no answer.


class Pool:
    """Every failure is raised as a RequestError."""

    def __init__(self, server: Server, timeout: float) -> None:
        self.server = server
        self._limits = aiohttp.ClientTimeout(total=timeout, sock_connect=server.timeouts.connect)
        # When a link dies silently, its idle connections expire before the first request has timed out.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=0.75 * server.timeouts.request)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    async def request(self, method: str, path: str, body: bytes | None = None, media: str = JSON) -> bytes:
        try:
            response = await self._open(method, path, body, media, self._limits)
            return await response.read()
        except _NO_ANSWER as error:
            raise self._no_answer(method, error) from None

    async def lines(self, path: str, lifetime: float) -> AsyncGenerator[list[bytes], None]:
        """The whole lines of a stream as they arrive, however long they are."""
        limits = aiohttp.ClientTimeout(total=lifetime, sock_connect=self.server.timeouts.connect)
        try:
            async with await self._open("GET", path, None, JSON, limits) as response:
                begun: list[bytes] = []
                while chunk := await response.content.readany():
                    *lines, rest = chunk.split(b"\n")
                    if lines:
                        lines[0] = b"".join([*begun, lines[0]])
                        begun.clear()
                        yield lines
                    begun.append(rest)
        except _NO_ANSWER as error:
            raise self._no_answer("GET", error) from None

    async def _open(
        self, method: str, path: str, body: bytes | None, media: str, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        credentials = self.server.credentials
        used = credentials.current
        response = await self._send(used, method, path, body, media, limits)
        if response.status == 401:
            response.release()
            await credentials.refresh()
            response = await self._send(credentials.current, method, path, body, media, limits)
        if response.status < 300:
            return response
        error = refusal(await response.read(), response.status, response.headers.get("Retry-After", ""))
        if error.status == 401:
            self.server.complaints.warn("the API server refuses the credentials", server=used.server)
        elif permission := error.missing_permission:
            verb, resource = permission
            self.server.complaints.warn(
                "missing permission", f"{verb} {resource}", verb=verb, resource=resource, error=str(error)
            )
        raise error

    async def _send(
        self,
        identity: Identity,
        method: str,
        path: str,
        body: bytes | None,
        media: str,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        headers = {**_HEADERS, "Content-Type": media}
        if identity.authorization:
            headers["Authorization"] = identity.authorization
        response = await self._session.request(
            method,
            URL(identity.server + path, encoded=True),
            data=body,
            headers=headers,
            ssl=identity.tls,
            server_hostname=identity.server_name,
            proxy=identity.proxy,
            timeout=limits,
            allow_redirects=False,
        )
        self.server.requests[method, response.status] += 1
        if self.server.complaints.withdraw(UNREACHABLE):
            log.info("reached the API server", server=identity.server)
        return response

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
