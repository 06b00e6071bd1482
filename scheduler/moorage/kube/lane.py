"""A bounded path for one sort of write, so that no sort can starve another."""

import asyncio
from collections.abc import Callable

from moorage.kube.errors import RequestError
from moorage.kube.pool import JSON, ConnectionPool
from moorage.kube.timing import RateLimit

# A refused connection fails at once. If it keeps its slot a while, an outage fills the lane, not the CPU.
OUTAGE_PAUSE_SECONDS = 0.25


class Lane:
    def __init__(self, pool: ConnectionPool, slots: int, rate: RateLimit | None) -> None:
        self.slots = slots
        self.load = 0  # Requests in flight, or waiting for a slot.
        self.on_room: Callable[[], None] = lambda: None  # Called when a request ends and no other waits.
        self.pool = pool
        self._free = asyncio.Semaphore(slots)
        self._rate = rate

    async def close(self) -> None:
        await self.pool.close()

    async def request(self, method: str, path: str, body: bytes | None = None, media: str = JSON) -> bytes:
        self.load += 1
        try:
            async with self._free:
                if self._rate:
                    await self._rate.wait()
                try:
                    return await self.pool.request(method, path, body, media)
                except RequestError as error:
                    if not error.sent:
                        await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
                    raise
        finally:
            self.load -= 1
            if self.load <= self.slots:
                self.on_room()
