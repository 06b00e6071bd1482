"""One call of a plugin's `poll`, as the daemon, the what-ifs and the harness all make it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from moorage.framework.api import ApiError
from moorage.framework.plugin import Plugin
from moorage.framework.poll_threads import polling_plugin
from moorage.model.meta import Object
from moorage.model.text import error_text

T = TypeVar("T", bound=Object)
Get = Callable[[type[Any], str], Awaitable[Any]]

SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 10, 60
MAX_ERROR_LENGTH = 300


class Polled(NamedTuple):
    changed: bool = False
    error: str = ""  # It is shown on pods, so it holds no credentials.


async def poll_once(plugin: Plugin, get: Get) -> Polled:
    seconds = min(max(plugin.poll_seconds, SHORTEST_TIMEOUT), LONGEST_TIMEOUT, plugin.stale_seconds)
    token = polling_plugin.set(plugin.name)
    try:
        async with asyncio.timeout(seconds) as limit:
            polled = Polled(bool(await plugin.poll(_ReadOnlyApi(get))))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        polled = Polled(error=f"{plugin.name}.poll raised {error_text(error)}"[:MAX_ERROR_LENGTH])
    polling_plugin.reset(token)
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
    # It may have caught its own cancellation, and returned with no new data.
    return Polled(error=f"{plugin.name}.poll did not end within {seconds:g} s") if limit.expired() else polled


class _ReadOnlyApi:
    """Standbys and what-ifs poll too, and must change nothing."""

    def __init__(self, get: Get) -> None:
        self._get = get

    async def get(self, kind: type[T], key: str) -> T:
        found: T = await self._get(kind, key)
        return found

    async def _write(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ApiError(403, "poll may only read: write from `run`")

    create = patch = delete = evict = bind = _write
