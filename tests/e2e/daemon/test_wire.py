"""The small client over TLS, when connections close."""

import asyncio
import gc
import socket
import ssl
import threading
import weakref
from contextlib import contextmanager
from functools import partial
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
            identity, "GET", "/", (), None, lambda: loop.call_soon(closed.wait, 1)
        )

    with tls.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        assert run(ask(listener.getsockname()[1])).body == body


@contextmanager
def closing_server(plane, replies, may_close):
    """Takes a connection for each reply, and closes it once `may_close` is set. Gives an event for that too."""
    tls, closed = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    tls.load_cert_chain(plane.folder / "apiserver.crt", plane.folder / "apiserver.key")

    def answer():
        for reply in replies:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(reply)
                may_close.wait(10)
            closed.set()

    with tls.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        threading.Thread(target=answer, daemon=True).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        trust = ssl.create_default_context(cafile=plane.ca_file)
        yield SimpleNamespace(server=url, server_name=None, tls=trust), closed


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_reply_may_end_by_closing_unless_it_promised_more(plane, run):
    rests = [b"\r\nall", b"Content-Length: 9\r\n\r\ncut", b"Transfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n"]
    (at_once := threading.Event()).set()
    with closing_server(plane, [b"HTTP/1.1 200 OK\r\n" + rest for rest in rests], at_once) as (identity, _):
        ask = partial(Wire(10, 20, 10).exchange, identity, "GET", "/", (), None, lambda: None)

        async def ask_each():
            assert (await ask()).body == b"all"
            for _ in rests[1:]:
                with pytest.raises(ConnectionError, match="closed"):
                    await ask()

        run(ask_each())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_write_avoids_an_idle_connection_that_closed_while_the_loop_was_busy(plane, run):
    may_close, reply = threading.Event(), b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n"
    with closing_server(plane, [reply] * 2, may_close) as (identity, closed):

        async def write_twice():
            wire = Wire(10, 20, 10)
            await wire.exchange(identity, "POST", "/", (), b"", lambda: None)
            may_close.set()
            assert closed.wait(10)
            return await wire.exchange(identity, "POST", "/", (), b"", lambda: None)

        assert run(write_twice()).status == 201


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_closed_tls_connection_is_freed_without_the_collector(plane, run):
    """The daemon seldom collects, so whatever a cycle keeps would pile up."""

    async def freed():
        trust = ssl.create_default_context(cafile=plane.ca_file)
        wire = Wire(10, 20, 10)
        await wire.exchange(
            SimpleNamespace(server=plane.url, server_name=None, tls=trust), "GET", "/", (), None, lambda: None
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
