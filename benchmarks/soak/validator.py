"""A `--plugin` file that checks the daemon's own state when the soak asks."""

import traceback
from typing import cast

import anyio

from moorage import Api, Plugin
from moorage.cluster.state import ClusterState


class Validator(Plugin):
    """Once the file `request` exists, writes `valid` or what is wrong to the file `reply`."""

    request: str
    reply: str

    async def run(self, api: Api) -> None:
        while not await anyio.Path(self.request).exists():  # noqa: ASYNC110
            await anyio.sleep(0.5)
        verdict = "valid"
        try:
            cast(ClusterState, self.cluster).validate()
        except AssertionError:
            verdict = traceback.format_exc()
        await anyio.Path(self.reply).write_text(verdict)
        await anyio.sleep_forever()
