"""The small client over TLS, when connections close."""

import asyncio
import gc
import socket
import ssl
import threading
import weakref
from types import SimpleNamespace

import pytest
import uvloop

from moorage.kube.wire import Wire


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("kilobytes", range(100, 600, 70))  # Which of them are at risk is up to the kernel.
def test_a_long_reply_is_whole_though_the_connection_closed_while_the_loop_was_busy(plane, run, kilobytes):
    body, closed = b"0123456789" * 100 * kilobytes, threading.Event()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.folder / "apiserver.crt", plane.folder / "apiserver.key")

    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(4096)
            head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body)
        closed.set()

    async def ask(port):
        trust = ssl.create_default_context(cafile=plane.ca_file)
        identity = SimpleNamespace(server=f"https://127.0.0.1:{port}", server_name=None, tls=trust)
        loop = asyncio.get_running_loop()
        return await Wire(10, 20, 10).exchange(
            identity, "GET", "/", {}, None, lambda: loop.call_soon(closed.wait, 1)
        )

    with tls.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        assert run(ask(listener.getsockname()[1])).body == body


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_closed_tls_connection_is_freed_without_the_collector(plane, run):
    """The daemon seldom collects, so whatever a cycle keeps would pile up."""

    async def freed():
        trust = ssl.create_default_context(cafile=plane.ca_file)
        wire = Wire(10, 20, 10)
        await wire.exchange(
            SimpleNamespace(server=plane.url, server_name=None, tls=trust), "GET", "/", {}, None, lambda: None
        )
        gone = asyncio.Event()
        weakref.finalize(wire._idle[0], gone.set)
        wire.close()
        return await asyncio.wait_for(gone.wait(), 5)

    gc.disable()
    try:
        assert run(freed())
    finally:
        gc.enable()
