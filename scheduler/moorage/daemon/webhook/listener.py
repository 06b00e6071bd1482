"""Accepts the webhook's connections. Any pod can open them, so their number and their rate are bounded."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from moorage.daemon.address import Address, ListenError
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
        # By descriptor, each connection and its peer's host. The one that has been idle longest comes first.
        self._open: dict[int, tuple[socket.socket, str]] = {}

    async def run(
        self, protocol: Callable[[], asyncio.Protocol], tls: Callable[[], ssl.SSLContext | None]
    ) -> None:
        """While there is no certificate a connection is closed at once, so that the API server does not wait."""
        loop, rate = asyncio.get_running_loop(), RateLimit(ACCEPTS_PER_SECOND, MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as handshakes:
            while True:
                await rate.wait()
                with suppress(OSError):  # The peer has gone already, or descriptors have run out.
                    connection, peer = await loop.sock_accept(self.socket)
                    if (context := tls()) is None:
                        connection.close()
                        continue
                    self._make_room()
                    self._open.pop(connection.fileno(), None)
                    self._open[connection.fileno()] = (connection, peer[0])
                    handshakes.create_task(_hand_over(connection, protocol, context))
                await asyncio.sleep(0)

    def note_use(self, transport: asyncio.BaseTransport | None) -> None:
        if transport and (used := transport.get_extra_info("socket")) and used.fileno() in self._open:
            self._open[used.fileno()] = self._open.pop(used.fileno())

    def _make_room(self) -> None:
        """The peer with the most connections loses one, so that it cannot keep the API server out."""
        if len(self._open) < MAX_CONNECTIONS:
            return
        self._open = {number: each for number, each in self._open.items() if each[0].fileno() != -1}
        if len(self._open) >= MAX_CONNECTIONS:
            [(greediest, _)] = Counter(host for _, host in self._open.values()).most_common(1)
            idlest = next(number for number, (_, host) in self._open.items() if host == greediest)
            with suppress(OSError):
                self._open.pop(idlest)[0].shutdown(socket.SHUT_RDWR)


async def _hand_over(
    connection: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext
) -> None:
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().connect_accepted_socket(
            protocol, connection, ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS, ssl_shutdown_timeout=1
        )
    except OSError:
        connection.close()
