"""Metrics and health over HTTP, from a thread of their own, so that a stuck loop fails its probe with an answer."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

log = structlog.get_logger()

T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.Response]]

SCRAPE_SECONDS = 10


class ListenError(Exception):
    """The address cannot be listened on. The text is ready to print."""


@asynccontextmanager
async def serving(
    host: str, port: int, registry: CollectorRegistry, stuck: Callable[[], str], unready: Callable[[], str]
) -> AsyncIterator[None]:
    """`stuck` and `unready` give the reason to fail a probe, or "". They are called from the other thread."""
    app = web.Application()
    app.router.add_get("/metrics", _metrics(registry, asyncio.get_running_loop()))
    for path, trouble in {
        "/healthz": stuck,
        "/livez": stuck,
        "/readyz": lambda: stuck() or unready(),
    }.items():
        app.router.add_get(path, _probe(trouble))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="routes", daemon=True)
    thread.start()
    try:
        await _on(loop, _listen(runner, host, port))
        yield
    finally:
        await _on(loop, runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    await runner.setup()
    try:
        await web.TCPSite(runner, host or None, port).start()
    except OSError as error:
        raise ListenError(f"cannot listen on {_address(host, port)}: {error.strerror}") from None
    for address in runner.addresses:
        log.info("listening", address=_address(*address[:2]))


def _probe(trouble: Callable[[], str]) -> Handler:
    async def handler(_: web.Request) -> web.Response:
        reason = trouble()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

    return handler


def _metrics(registry: CollectorRegistry, scheduling: asyncio.AbstractEventLoop) -> Handler:
    async def read() -> bytes:
        return generate_latest(registry)

    async def handler(_: web.Request) -> web.Response:
        try:  # The state has no locks, so only its own thread may read it.
            body = await asyncio.wait_for(_on(scheduling, read()), SCRAPE_SECONDS)
        except TimeoutError:
            return web.Response(text="the scheduling loop does not answer", status=503)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    return handler


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
