"""The body of a reply that is read as it arrives, such as a watch's."""

import asyncio
from collections.abc import AsyncGenerator, Callable

# Beyond this the reader is behind, and the rest waits in the network.
MOST_BYTES = 1024 * 1024


class Flow:
    """One task feeds it, and another reads its lines."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._bytes = 0
        self._ended = False
        self._changed = asyncio.Event()
        self.on_room: Callable[[], None] = lambda: None  # Called when all that had arrived is taken.

    @property
    def is_full(self) -> bool:
        return self._bytes > MOST_BYTES

    def put(self, part: bytes) -> None:
        """An empty part says that the reply has begun."""
        self._parts.append(part)
        self._bytes += len(part)
        self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def lines(self) -> AsyncGenerator[list[bytes], None]:
        """Whole lines, however long they are. The first batch is empty, and says that the reply has begun."""
        if not await self._has_more():
            return
        yield []
        begun: list[bytes] = []
        while await self._has_more():
            *lines, rest = self._take().split(b"\n")
            if lines:
                lines[0] = b"".join([*begun, lines[0]])
                begun.clear()
                yield lines
            begun.append(rest)

    async def _has_more(self) -> bool:
        if self._parts:
            await asyncio.sleep(0)  # Reading what has already arrived would let no other task run.
        while not (self._parts or self._ended):
            self._changed.clear()
            await self._changed.wait()
        return bool(self._parts)

    def _take(self) -> bytes:
        parts, self._parts, self._bytes = self._parts, [], 0
        self.on_room()
        return b"".join(parts)
