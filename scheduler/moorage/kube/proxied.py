"""Requests through an HTTP proxy. They need aiohttp, which is slow to load, so this is imported on first use."""

import asyncio

import aiohttp
from yarl import URL

from moorage.kube.credentials import Identity
from moorage.kube.flow import Flow
from moorage.kube.sign_in import Headers
from moorage.kube.wire import HttpReply, NotConnectedError

_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Proxied:
    """Failures are OSError, as a `Wire`'s are."""

    def __init__(self, connect_seconds: float, idle_seconds: float) -> None:
        self._connect_seconds = connect_seconds
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    async def exchange(
        self,
        identity: Identity,
        method: str,
        path: str,
        headers: Headers,
        body: bytes | None,
        seconds: float,
        flow: Flow | None,
    ) -> HttpReply:
        try:
            async with self._session.request(
                method,
                URL(identity.server + path, encoded=True),
                data=body,
                headers=headers,
                ssl=identity.tls,
                server_hostname=identity.server_name,
                proxy=identity.proxy,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=self._connect_seconds),
                allow_redirects=False,
            ) as response:
                if flow and response.status < 300:
                    await _feed(flow, response)
                retry_after = response.headers.get("Retry-After", "")
                return HttpReply(response.status, retry_after, await response.read())
        except aiohttp.ClientError as error:
            # An error about a reply spells out the request, with its headers or the proxy's password.
            reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            failure = NotConnectedError if isinstance(error, _NEVER_SENT) else ConnectionError
            raise failure(reason or type(error).__name__) from None


async def _feed(flow: Flow, response: aiohttp.ClientResponse) -> None:
    room = asyncio.Event()
    flow.on_room = room.set
    flow.put(b"")
    while part := await response.content.readany():
        flow.put(part)
        if flow.is_full:
            room.clear()
            await room.wait()
