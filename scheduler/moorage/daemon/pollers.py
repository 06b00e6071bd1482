"""Calls each plugin's `poll` in a task of its own, on the leader and on standbys."""

from time import monotonic

import anyio
import structlog

from moorage.daemon.metrics import Metrics
from moorage.daemon.stopwatch import holding_the_loop
from moorage.daemon.store import EngineStore
from moorage.framework.api import Api
from moorage.framework.plugin import Plugin
from moorage.framework.poll_threads import use_poll_threads
from moorage.framework.polling import poll_once

log = structlog.get_logger()

BLOCKING_SECONDS = 0.5


class Pollers:
    def __init__(self, store: EngineStore, api: Api, metrics: Metrics) -> None:
        self._store, self._api, self._metrics = store, api, metrics
        self._plugins = store.engine.polls.plugins
        self.untried = [plugin.name for plugin in self._plugins]  # Those whose first poll has not ended.
        self.all_tried = anyio.Event()

    async def run(self) -> None:
        if not self._plugins:
            self.all_tried.set()
        use_poll_threads()
        async with anyio.create_task_group() as tasks:
            for plugin in self._plugins:
                tasks.start_soon(self._keep_polling, plugin)

    async def _keep_polling(self, plugin: Plugin) -> None:
        began = await self._poll(plugin)
        self.untried.remove(plugin.name)
        if not self.untried:
            self.all_tried.set()
        while True:
            await anyio.sleep(max(began + plugin.poll_seconds - monotonic(), 0))
            began = await self._poll(plugin)

    async def _poll(self, plugin: Plugin) -> float:
        """Returns when it began."""
        began, profile = monotonic(), plugin.scheduler.profile
        polled, held = await holding_the_loop(poll_once(plugin, self._api.get))
        self._metrics.plugin_took("Poll", plugin.name, "Error" if polled.error else "Success", held)
        if held > BLOCKING_SECONDS:
            log.warning("a poll held up scheduling", plugin=plugin.name, seconds=round(held, 2))
        self._store.polled(plugin, polled)
        self._metrics.polls.labels(profile, plugin.name, "error" if polled.error else "success").inc()
        if polled.error:
            log.warning("a poll failed", plugin=plugin.name, profile=profile, error=polled.error)
        return began
