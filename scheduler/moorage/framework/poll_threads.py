"""Threads for `asyncio.to_thread`, which nothing can cancel. One that hangs must hold up no other, nor an exit."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

MAX_THREADS = 100  # For one plugin.
polling_plugin = ContextVar("polling_plugin", default="")


def use_poll_threads() -> None:
    asyncio.get_running_loop().set_default_executor(_PollThreads())


class _PollThreads(ThreadPoolExecutor):
    """What a poll hands over runs in a daemon thread of its own. All else goes to the ordinary pool."""

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[str, set[Future[Any]]] = defaultdict(set)

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if not (plugin := polling_plugin.get()):
            return super().submit(function, *arguments, **keywords)
        running, future = self._running[plugin], Future[T]()
        if len(running) >= MAX_THREADS:
            raise RuntimeError(f"{MAX_THREADS} of its threads have not ended: give blocking calls a time-out")

        def work() -> None:
            try:
                future.set_result(function(*arguments, **keywords))
            except BaseException as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        running.add(future)
        future.add_done_callback(running.discard)
        threading.Thread(target=work, name=f"{plugin}.poll", daemon=True).start()
        return future
