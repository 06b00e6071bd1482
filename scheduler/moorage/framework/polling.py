"""One call of a plugin's `poll`, as the daemon, the what-ifs and the harness all make it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from moorage.framework.api import ApiError
from moorage.framework.plugin import Plugin
from moorage.model.meta import Object
from moorage.model.text import without_credentials

T = TypeVar("T", bound=Object)
Get = Callable[[type[Any], str], Awaitable[Any]]

SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 10, 60
MAX_ERROR_LENGTH = 300


class Polled(NamedTuple):
    changed: bool = False
    error: str = ""  # It is shown on pods, so it holds no credentials.


async def poll_once(plugin: Plugin, get: Get) -> Polled:
    seconds = min(max(plugin.poll_seconds, SHORTEST_TIMEOUT), LONGEST_TIMEOUT, plugin.stale_seconds)
    try:
        async with asyncio.timeout(seconds) as limit:
            return Polled(bool(await plugin.poll(_ReadOnlyApi(get))))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if limit.expired():
            return Polled(error=f"{plugin.name}.poll did not end within {seconds:g} s")
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        said = without_credentials(f"{type(error).__name__}: {error}")
        return Polled(error=f"{plugin.name}.poll raised {said}"[:MAX_ERROR_LENGTH].removesuffix(": "))


class _ReadOnlyApi:
    """Standbys and what-ifs poll too, and must change nothing."""

    def __init__(self, get: Get) -> None:
        self._get = get

    async def get(self, kind: type[T], key: str) -> T:
        found: T = await self._get(kind, key)
        return found

    async def _write(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ApiError(403, "poll may only read: write from `run`")

    create = patch = delete = bind = _write
