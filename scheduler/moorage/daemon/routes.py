"""Metrics and health over HTTP. They share the scheduling loop's thread, so a stuck loop fails its probe."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

log = structlog.get_logger()


class ListenError(Exception):
    """The address cannot be listened on. The text is ready to print."""


@asynccontextmanager
async def serving(
    host: str, port: int, registry: CollectorRegistry, unready: Callable[[], str]
) -> AsyncIterator[None]:
    """`unready` gives the reason not to be ready, or ""."""

    async def metrics(_: web.Request) -> web.Response:
        media = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(registry), headers={"Content-Type": media})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        reason = unready()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

    app = web.Application()
    for path, handler in {"/metrics": metrics, "/healthz": alive, "/livez": alive, "/readyz": ready}.items():
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise ListenError(f"cannot listen on {_address(host, port)}: {error.strerror}") from None
        for address in runner.addresses:
            log.info("listening", address=_address(*address[:2]))
        yield
    finally:
        await runner.cleanup()


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
