"""Metrics and health over HTTP, from a thread of their own, so that a stuck loop fails its probe with an answer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.registry import Collector

from moorage.daemon.address import Address, ListenError
from moorage.daemon.side_thread import run_on, side_loop

log = structlog.get_logger()

Handler = Callable[[web.Request], Awaitable[web.Response]]

SCRAPE_SECONDS = 10


@asynccontextmanager
async def serving(
    address: Address, registry: Collector, stuck: Callable[[], str], unready: Callable[[], str]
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
    with side_loop("routes") as loop:
        try:
            await run_on(loop, _listen(runner, address))
            yield
        finally:
            await run_on(loop, runner.cleanup())


async def _listen(runner: web.AppRunner, address: Address) -> None:
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host or None, address.port).start()
    except OSError as error:
        raise ListenError(address, error) from None
    for each in runner.addresses:
        log.info("listening", address=str(Address(*each[:2])))


def _probe(trouble: Callable[[], str]) -> Handler:
    async def handler(_: web.Request) -> web.Response:
        reason = trouble()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

    return handler


def _metrics(registry: Collector, scheduling: asyncio.AbstractEventLoop) -> Handler:
    async def read() -> bytes:
        return generate_latest(registry)

    async def handler(_: web.Request) -> web.Response:
        try:  # The state has no locks, so only its own thread may read it.
            body = await asyncio.wait_for(run_on(scheduling, read()), SCRAPE_SECONDS)
        except TimeoutError:
            return web.Response(text="the scheduling loop does not answer", status=503)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    return handler
