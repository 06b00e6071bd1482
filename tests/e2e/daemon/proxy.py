"""A loopback proxy in front of the real API server, through which a test disturbs chosen requests."""

import asyncio
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

BINDING = r"POST .*/binding"
WATCH = r"GET .*watch=true"
POD_WATCH = r"GET /api/v1/pods\?.*watch=true"


@dataclass
class Fault:
    pattern: str
    handler: object
    times: float
    fired: int = 0

    def end(self):
        self.times = 0


class Proxy:
    """A handler is `async (request, proxy) -> response`. Patterns match `METHOD /path?query`."""

    def __init__(self, plane):
        self.seen = []
        self._plane = plane
        self._faults = []
        self._streams = set()
        self._connections = set()
        self._silenced = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on(self, pattern, handler, times=float("inf")):
        self._faults.append(Fault(pattern, handler, times))
        return self._faults[-1]

    def count(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.seen)

    def cut_watches(self):
        async def cut():
            for transport in list(self._streams):
                transport.abort()

        self._call(cut())

    def silence_connections(self):
        """Those made so far stay open and carry nothing more, as when a firewall forgets them."""
        self._silenced = self._connections.copy()

    async def forward(self, request, delay=0, **replaced):
        """`delay` holds back each part of a stream. Keywords replace headers."""
        headers = {k: v for k, v in request.headers.items() if k not in ("Host", "Content-Length")}
        headers |= replaced
        url = URL(self._plane.url + request.rel_url.raw_path_qs, encoded=True)
        body = await request.read()
        async with self._session.request(request.method, url, headers=headers, data=body) as reply:
            if "watch" not in request.query or reply.status != 200:
                return web.Response(status=reply.status, body=await reply.read())
            stream = web.StreamResponse()
            await stream.prepare(request)
            parts = asyncio.Queue()
            reading = asyncio.create_task(_read_into(parts, reply))
            try:
                while True:
                    arrived, chunk = await parts.get()
                    await asyncio.sleep(arrived + delay - time.monotonic())
                    if request.transport in self._silenced:
                        await hang(request, self)
                    if not chunk:
                        return stream
                    await stream.write(chunk)
            finally:
                reading.cancel()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0))
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        line = f"{request.method} {request.path_qs}"
        self.seen.append(line)
        transport = request.transport
        self._connections.add(transport)
        if transport in self._silenced:
            await hang(request, self)
        if "watch" in request.query:
            self._streams.add(transport)
        try:
            for fault in self._faults:
                if fault.fired < fault.times and re.match(fault.pattern, line):
                    fault.fired += 1
                    return await fault.handler(request, self)
            return await self.forward(request)
        finally:
            self._streams.discard(transport)


async def _read_into(parts, reply):
    try:
        async for chunk in reply.content.iter_any():
            parts.put_nowait((time.monotonic(), chunk))
    finally:
        parts.put_nowait((time.monotonic(), b""))


class Withheld:
    """A handler that keeps writes in the network, to arrive when the test says, even after their sender died."""

    def __init__(self):
        self.requests = []

    async def __call__(self, request, proxy):
        self.requests.append((request.method, request.path_qs, json.loads(await request.read())))
        await hang(request, proxy)

    def deliver(self, plane):
        plane.client.request(*self.requests[0])


def lag(seconds):
    return lambda request, proxy: proxy.forward(request, seconds)


def answer(status, **headers):
    async def handler(request, proxy):
        return web.json_response({"code": status, "message": "injected"}, status=status, headers=headers)

    return handler


async def hang(request, proxy):
    await asyncio.Event().wait()


async def go_silent(request, proxy):
    await web.StreamResponse().prepare(request)
    await asyncio.Event().wait()


async def lose_the_reply(request, proxy):
    await proxy.forward(request)
    request.transport.abort()
    return web.Response()


def hold_until(released):
    """`released` is a threading.Event."""

    async def handler(request, proxy):
        await request.read()
        while not released.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await proxy.forward(request)

    return handler
