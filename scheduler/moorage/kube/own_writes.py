"""The versions that our own status writes gave to waiting pods, which a binding must name in place of the old."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable
from contextlib import suppress

import anyio
import msgspec

from moorage.kube.json_text import UNDECODABLE
from moorage.model.pod import Pod

REMEMBERED = 10_000  # The binding of a pod that is forgotten costs one more request.
WAIT_SECONDS = 1  # A status write that hangs must not hold up the binding.


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str


class _Written(msgspec.Struct):
    metadata: _Metadata


class OwnWrites:
    def __init__(self) -> None:
        self._under_way: dict[str, asyncio.Event] = {}
        self._steps = OrderedDict[str, tuple[str, str]]()  # By UID: from which version, to which.

    async def follow(self, pod: Pod, write: Awaitable[bytes]) -> None:
        """`write` must be conditional on the pod's version, so that nobody else's change comes between."""
        done = self._under_way[pod.uid] = asyncio.Event()
        try:
            self._note(pod, await write)
        finally:
            done.set()
            if self._under_way.get(pod.uid) is done:
                del self._under_way[pod.uid]

    async def version_of(self, pod: Pod) -> str:
        if done := self._under_way.get(pod.uid):
            with anyio.move_on_after(WAIT_SECONDS):
                await done.wait()
        before, after = self._steps.pop(pod.uid, (None, ""))
        return after if before == pod.metadata.resource_version else pod.metadata.resource_version

    def forget(self, pod: Pod) -> None:
        self._steps.pop(pod.uid, None)

    def _note(self, pod: Pod, reply: bytes) -> None:
        with suppress(*UNDECODABLE):
            written = msgspec.json.decode(reply, type=_Written)
            self._steps[pod.uid] = pod.metadata.resource_version, written.metadata.resource_version
            self._steps.move_to_end(pod.uid)
        if len(self._steps) > REMEMBERED:
            self._steps.popitem(last=False)
