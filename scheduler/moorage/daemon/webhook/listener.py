"""Accepts the webhook's connections. Any pod can open them, so their number and their rate are bounded."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

from moorage.daemon.address import Address, ListenError
from moorage.daemon.webhook.exchange import MAX_HEAD_BYTES, Handler, converse
from moorage.kube.timing import RateLimit

MAX_CONNECTIONS = 512  # Well below the usual limit on open files, which the watches and the Lease also need.
ACCEPTS_PER_SECOND = 500
HANDSHAKE_SECONDS = 5


class Listener:
    def __init__(self, address: Address) -> None:
        both = not address.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
        try:
            self.socket = socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=both)
        except OSError as error:
            raise ListenError(address, error) from None
        self.socket.setblocking(False)
        self.address = Address(*self.socket.getsockname()[:2])
        self._open: dict[socket.socket, str] = {}  # Each with its peer's host. The idlest comes first.

    async def run(
        self, handle: Handler, on_bad: Callable[[], None], tls: Callable[[], ssl.SSLContext | None]
    ) -> None:
        """While there is no certificate a connection is closed at once, so that the API server does not wait."""
        loop, rate = asyncio.get_running_loop(), RateLimit(ACCEPTS_PER_SECOND, MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as serving:
            while True:
                await rate.wait()
                with suppress(OSError):  # The peer has gone already, or descriptors have run out.
                    connection, peer = await loop.sock_accept(self.socket)
                    if (context := tls()) is None:
                        connection.close()
                        continue
                    self._make_room()
                    self._open[connection] = peer[0]
                    serving.create_task(self._serve(connection, context, handle, on_bad))
                await asyncio.sleep(0)

    async def _serve(
        self, connection: socket.socket, tls: ssl.SSLContext, handle: Handler, on_bad: Callable[[], None]
    ) -> None:
        async def note_use(headers: Mapping[bytes, bytes], body: bytes) -> bytes:
            if connection in self._open:
                self._open[connection] = self._open.pop(connection)
            return await handle(headers, body)

        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_HEAD_BYTES)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, protocol = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader),
                connection,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
            )
            try:
                await converse(
                    reader, asyncio.StreamWriter(transport, protocol, reader, loop), note_use, on_bad
                )
            finally:
                transport.abort()  # An orderly close would go on reading whatever the peer sends.
        except OSError:
            connection.close()
        finally:
            self._open.pop(connection, None)

    def _make_room(self) -> None:
        """The peer with the most connections loses one, so that it cannot keep the API server out."""
        if len(self._open) >= MAX_CONNECTIONS:
            [(greediest, _)] = Counter(self._open.values()).most_common(1)
            idlest = next(each for each, host in self._open.items() if host == greediest)
            del self._open[idlest]
            with suppress(OSError):
                idlest.shutdown(socket.SHUT_RDWR)
