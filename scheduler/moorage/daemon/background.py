"""Keeps a plugin's background task running."""

from time import monotonic

import anyio
import structlog

from moorage.framework.api import Api
from moorage.framework.plugin import Plugin
from moorage.kube.timing import Backoff

log = structlog.get_logger()

HEALTHY_AFTER_SECONDS = 60


async def supervise(plugin: Plugin, api: Api) -> None:
    """A task that returns is finished. One that raises is started again."""
    backoff = Backoff()
    while True:
        began = monotonic()
        try:
            return await plugin.run(api)
        except (Exception, SystemExit):
            log.exception("a plugin's background task raised; starting it again", plugin=plugin.name)
        if monotonic() - began > HEALTHY_AFTER_SECONDS:
            backoff.reset()
        await anyio.sleep(backoff.pause())
