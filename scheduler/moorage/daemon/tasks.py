"""Tasks that the loop starts and does not wait for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class Tasks:
    """What one of them raises is a fault of our own, and is handed to `fail`.

    They are bare asyncio tasks: one is made for every pod, and anyio's cost several times as much.
    """

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._running: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    async def settle(self) -> None:
        if self._running:
            await asyncio.wait(self._running)

    def abandon(self) -> None:
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
