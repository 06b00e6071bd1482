import asyncio
import gc
import weakref
from time import monotonic
from types import SimpleNamespace

import pytest

from moorage.kube.wire import Wire


async def test_a_closed_connection_is_freed_without_the_garbage_collector():
    closed = asyncio.Event()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        identity = SimpleNamespace(server=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", tls=None)
        wire = Wire(5, 5, 5)
        await wire.exchange(identity, "GET", "/", (), None, lambda: None)
        connection = weakref.ref(wire._idle[0])
        gc.disable()
        try:
            wire.close()
            await closed.wait()
            assert connection() is None
        finally:
            gc.enable()


@pytest.mark.parametrize("earlier_seconds", [0.2, 60])
async def test_a_request_times_out_by_its_own_limit_whatever_that_of_the_one_before(earlier_seconds):
    async def answer_once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1", 0) as server, asyncio.timeout(30):
        identity = SimpleNamespace(server=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", tls=None)
        wire = Wire(5, 5, 5)
        await wire.exchange(identity, "GET", "/", (), None, lambda: None, earlier_seconds)
        began = monotonic()
        with pytest.raises(ConnectionError, match="timed out"):
            await wire.exchange(identity, "GET", "/", (), None, lambda: None, 0.5)
        assert monotonic() - began > 0.45
