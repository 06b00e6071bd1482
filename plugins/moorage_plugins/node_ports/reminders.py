"""Makes kube-scheduler see again that a pod of ours uses its host ports.

kube-scheduler keeps a node's ports as a set. When it forgets a pod whose binding was refused, it takes that pod's ports
out of the set, though our pod uses the same. It then chooses that node again and again, until our pod is next updated.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import anyio

from moorage import Api, ApiError, Cluster, Pod, Scheduler

DECISION = "moorage.dev/decision"
MARK = "; host port defended at "
PAUSE_SECONDS = 1  # For kube-scheduler to hear of the refusal first.
MOST_WAITING = 10_000


class PortReminders:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._keys: set[str] = set()  # Until their updates have ended.
        self._defended: set[str] = set()  # Those that have had a clash since their last pause began.
        self._new: asyncio.Queue[str] = asyncio.Queue()

    def note_clash(self, pod: Pod, other: Pod) -> None:
        """Only a pod of another scheduler that is still unbound will be forgotten."""
        stored, profile = self._cluster.get(Pod, pod.key), self._scheduler.profile
        is_under_review = stored and not stored.node_name and pod.spec.scheduler_name != profile
        if is_under_review and other.spec.scheduler_name == profile and len(self._keys) < MOST_WAITING:
            self._defended.add(other.key)
            if other.key not in self._keys:
                self._keys.add(other.key)
                self._new.put_nowait(other.key)

    async def keep_sending(self, api: Api) -> None:
        """Side by side, so that a write which hangs in one namespace delays no other's."""
        async with anyio.create_task_group() as tasks:
            while True:
                tasks.start_soon(self._remind, api, await self._new.get())

    async def _remind(self, api: Api, key: str) -> None:
        try:
            while key in self._defended:
                self._defended.remove(key)
                await anyio.sleep(PAUSE_SECONDS)
                if (pod := self._cluster.get(Pod, key)) and pod.node_name:
                    await self._update(api, pod)
        finally:
            self._keys.remove(key)

    async def _update(self, api: Api, pod: Pod) -> None:
        decision = pod.annotations.get(DECISION, "").partition(MARK)[0]
        now = datetime.fromtimestamp(self._scheduler.now, UTC)
        metadata = {"uid": pod.uid, "annotations": {DECISION: f"{decision}{MARK}{now:%T} UTC"}}
        with suppress(ApiError):  # The next refusal brings another try.
            await api.patch(Pod, pod.key, {"metadata": metadata}, subresource="status")
