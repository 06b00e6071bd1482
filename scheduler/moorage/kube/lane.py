"""A bounded path for one sort of write, so that no sort can starve another. Namespaces take turns in it."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from time import monotonic

from moorage.kube.errors import RequestError
from moorage.kube.paths import namespace_in
from moorage.kube.pool import JSON, ConnectionPool
from moorage.kube.slots import Slot, Slots
from moorage.kube.timing import RateLimit

# A refused connection fails at once. If it keeps its slot a while, an outage fills the lane, not the CPU.
OUTAGE_PAUSE_SECONDS = 0.25


class Lane:
    def __init__(self, pool: ConnectionPool, slots: int, rate: RateLimit | None) -> None:
        self.slots = slots
        self.load = 0  # Requests in flight, or waiting for a slot.
        self.on_room: Callable[[], None] = lambda: None  # Called when the lane could take more requests.
        self.pool = pool
        self._slots = Slots(slots, self._hand_out_slots)
        self._waiting: OrderedDict[str, deque[asyncio.Future[Slot]]] = OrderedDict()  # By namespace.
        self._rate = rate

    @property
    def slow(self) -> set[str]:
        """The namespaces whose requests take long."""
        return self._slots.slow

    @property
    def backed_up(self) -> set[str]:
        """The slow namespaces that also have requests waiting for a slot."""
        return {namespace for namespace in self.slow if namespace in self._waiting}

    @property
    def ordinary_load(self) -> int:
        """The load of the namespaces that are not slow."""
        if not self._slots.slow:
            return self.load
        waiting = sum(len(self._waiting[namespace]) for namespace in self.backed_up)
        return self.load - self._slots.taken_by_slow - waiting

    async def close(self) -> None:
        await self.pool.close()

    async def request(self, method: str, path: str, body: bytes | None = None, media: str = JSON) -> bytes:
        self.load += 1
        try:
            slot = await self._take_slot(namespace_in(path))
        except asyncio.CancelledError:
            self.load -= 1
            raise
        try:
            if self._rate:
                await self._rate.wait()
            slot.since = monotonic()
            return await self.pool.request(method, path, body, media)
        except RequestError as error:
            if not error.sent:
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
            raise
        finally:
            self.load -= 1
            self._give_back(slot)

    async def _take_slot(self, namespace: str) -> Slot:
        if self._slots.next_of((namespace,)) is not None:  # Then no request that waits could have this slot.
            return self._slots.take(namespace)
        granted: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(namespace, deque()).append(granted)
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self._give_back(granted.result())
            elif granted in self._waiting.get(namespace, ()):
                self._leave_line(namespace, granted)
            raise

    def _give_back(self, slot: Slot) -> None:
        self._slots.give_back(slot, more_waiting=slot.namespace in self._waiting)
        self._hand_out_slots()

    def _hand_out_slots(self) -> None:
        while self._waiting and (namespace := self._slots.next_of(self._waiting)) is not None:
            granted = self._waiting[namespace][0]
            self._waiting.move_to_end(namespace)
            self._leave_line(namespace, granted)
            if not granted.cancelled():
                granted.set_result(self._slots.take(namespace))
        if self.ordinary_load <= self.slots:
            self.on_room()

    def _leave_line(self, namespace: str, granted: asyncio.Future[Slot]) -> None:
        self._waiting[namespace].remove(granted)
        if not self._waiting[namespace]:
            del self._waiting[namespace]
