"""Metrics and health over HTTP, from a thread of their own, so that a stuck loop fails its probe with an answer.

Each connection gets one answer. A general server would take a fifth of the start to load.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus
from typing import NamedTuple

import structlog
from prometheus_client import generate_latest
from prometheus_client.registry import Collector

from moorage.daemon.address import Address, ListenError
from moorage.daemon.side_thread import run_on, side_loop

log = structlog.get_logger()

SCRAPE_SECONDS = 10
CONNECTION_SECONDS = 30


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    media: str = "text/plain; charset=utf-8"

    @property
    def head(self) -> bytes:
        return (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\nContent-Type: {self.media}\r\n"
            f"Content-Length: {len(self.body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
        ).encode()


@asynccontextmanager
async def serving(
    address: Address, registry: Collector, stuck: Callable[[], str], unready: Callable[[], str]
) -> AsyncIterator[None]:
    """`stuck` and `unready` give the reason to fail a probe, or "". They are called from the other thread."""
    routes = _Routes(registry, {"/healthz": stuck, "/livez": stuck, "/readyz": lambda: stuck() or unready()})
    with side_loop("routes") as loop:
        server = await run_on(loop, routes.listen(address))
        try:
            yield
        finally:
            await run_on(loop, routes.close(server))


class _Routes:
    def __init__(self, registry: Collector, probes: dict[str, Callable[[], str]]) -> None:
        self._registry, self._probes = registry, probes
        self._scheduling = asyncio.get_running_loop()
        self._open: set[asyncio.Task[None]] = set()

    async def listen(self, address: Address) -> asyncio.Server:
        try:
            server = await asyncio.start_server(self._accept, address.host or None, address.port)
        except OSError as error:
            raise ListenError(address, error) from None
        for each in server.sockets:
            log.info("listening", address=str(Address(*each.getsockname()[:2])))
        return server

    async def close(self, server: asyncio.Server) -> None:
        server.close()
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._open.add(task)
        task.add_done_callback(self._open.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            async with asyncio.timeout(CONNECTION_SECONDS):
                method, _, rest = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").partition(" ")
                answer = await self._answer(method, rest.partition(" ")[0].partition("?")[0])
                writer.write(answer.head if method == "HEAD" else answer.head + answer.body)
                await writer.drain()

    async def _answer(self, method: str, path: str) -> _Answer:
        if path != "/metrics" and path not in self._probes:
            return _Answer(HTTPStatus.NOT_FOUND, b"not found")
        if method not in ("GET", "HEAD"):
            return _Answer(HTTPStatus.METHOD_NOT_ALLOWED, b"only GET and HEAD are served")
        if path == "/metrics":
            return await self._scrape()
        if reason := self._probes[path]():
            return _Answer(HTTPStatus.SERVICE_UNAVAILABLE, reason.encode())
        return _Answer(HTTPStatus.OK, b"ok")

    async def _scrape(self) -> _Answer:
        async def read() -> bytes:
            return generate_latest(self._registry)

        try:  # The state has no locks, so only its own thread may read it.
            body = await asyncio.wait_for(run_on(self._scheduling, read()), SCRAPE_SECONDS)
        except TimeoutError:
            return _Answer(HTTPStatus.SERVICE_UNAVAILABLE, b"the scheduling loop does not answer")
        except Exception:
            log.exception("cannot collect the metrics")
            return _Answer(HTTPStatus.INTERNAL_SERVER_ERROR, b"cannot collect the metrics")
        return _Answer(HTTPStatus.OK, body, "text/plain; version=0.0.4; charset=utf-8")
