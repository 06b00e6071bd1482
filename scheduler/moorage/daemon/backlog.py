"""Writes that can wait. They give way to more urgent ones, but only for so long."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Generic, TypeVar

import anyio

from moorage.kube.errors import RequestError
from moorage.kube.timing import Backoff

T = TypeVar("T")

GIVE_WAY_SECONDS = 0.1


class Backlog(Generic[T]):
    """Oldest first, and one item a key. An item whose `write` raises RequestError goes to the back."""

    def __init__(
        self, write: Callable[[T], Awaitable[None]], must_give_way: Callable[[], bool], patience: float
    ) -> None:
        self.waiting: OrderedDict[Hashable, tuple[float, T]] = OrderedDict()
        self._write = write
        self._must_give_way = must_give_way
        self._patience = patience
        self._writing = 0
        self._filled = asyncio.Event()
        self._turn = asyncio.Lock()  # One idle writer looks out for work, so an item wakes only that one.

    def __len__(self) -> int:
        return len(self.waiting) + self._writing

    def put(self, key: Hashable, item: T) -> None:
        """An item that replaces another takes its place in the line."""
        former = self.waiting.get(key)
        self.waiting[key] = (former[0] if former else monotonic(), item)
        self._filled.set()

    async def run(self, writers: int) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(writers):
                tasks.start_soon(self._keep_writing)

    async def _keep_writing(self) -> None:
        backoff = Backoff()
        while True:
            if not self._is_due():
                await self._wait_until_due()
            key, entry = self.waiting.popitem(last=False)
            self._writing += 1
            try:
                await self._write(entry[1])
            except RequestError as error:
                self.waiting.setdefault(key, entry)
                self._filled.set()
                pause = backoff.pause(error.retry_after)
            else:
                backoff.reset()
                continue
            finally:
                self._writing -= 1
            await anyio.sleep(pause)

    def _is_due(self) -> bool:
        if not self.waiting:
            return False
        since, _ = next(iter(self.waiting.values()))
        return not self._must_give_way() or monotonic() - since >= self._patience

    async def _wait_until_due(self) -> None:
        async with self._turn:
            while not self._is_due():
                if self.waiting:
                    await anyio.sleep(GIVE_WAY_SECONDS)
                else:
                    self._filled.clear()
                    await self._filled.wait()
