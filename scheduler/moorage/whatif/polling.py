"""Gives plugins their outside data, once."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from moorage.engine.engine import Engine
from moorage.framework.api import ApiError
from moorage.framework.plugin import Plugin
from moorage.framework.poll_threads import use_poll_threads
from moorage.framework.polling import Get, Polled, poll_once
from moorage.kube.client import ApiClient
from moorage.whatif.inputs.live import server_of


def poll_plugins(engine: Engine, kubeconfig: Path | None, *, live: bool) -> list[str]:
    """Returns a note for each that failed."""
    if not (plugins := engine.polls.plugins):
        return []
    outcomes = asyncio.run(_with_cluster(plugins, kubeconfig) if live else _poll_all(plugins, _no_cluster))
    for plugin, polled in zip(plugins, outcomes, strict=True):
        engine.polls.ended(plugin, polled, expires=False)
    errors = dict.fromkeys(each.error for each in outcomes if each.error)
    return [
        f"{error}. The daemon may reach what this command cannot; --no-poll leaves the plugin out."
        for error in errors
    ]


async def _poll_all(plugins: Sequence[Plugin], get: Get) -> list[Polled]:
    use_poll_threads()
    return await asyncio.gather(*(poll_once(plugin, get) for plugin in plugins))


async def _with_cluster(plugins: Sequence[Plugin], kubeconfig: Path | None) -> list[Polled]:
    async with ApiClient(await server_of(kubeconfig)) as client:
        return await _poll_all(plugins, client.get)


async def _no_cluster(kind: type[Any], key: str) -> NoReturn:
    raise ApiError(0, "there is no API server without --live")
