"""Makes kube-scheduler see again that a pod of ours uses its host ports.

kube-scheduler keeps a node's ports as a set. When it forgets a pod whose binding was refused, it takes that pod's ports
out of the set, though our pod uses the same. It then chooses that node again and again, until our pod is next updated.
"""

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
        self._keys: set[str] = set()

    def note_clash(self, pod: Pod, other: Pod) -> None:
        """Only a pod of another scheduler that is still unbound will be forgotten."""
        stored, profile = self._cluster.get(Pod, pod.key), self._scheduler.profile
        is_under_review = stored and not stored.node_name and pod.spec.scheduler_name != profile
        if is_under_review and other.spec.scheduler_name == profile and len(self._keys) < MOST_WAITING:
            self._keys.add(other.key)

    async def keep_sending(self, api: Api) -> None:
        while True:
            keys, self._keys = self._keys, set()
            await anyio.sleep(PAUSE_SECONDS)
            for key in keys:
                if (pod := self._cluster.get(Pod, key)) and pod.node_name:
                    await self._update(api, pod)

    async def _update(self, api: Api, pod: Pod) -> None:
        decision = pod.annotations.get(DECISION, "").partition(MARK)[0]
        now = datetime.fromtimestamp(self._scheduler.now, UTC)
        metadata = {"uid": pod.uid, "annotations": {DECISION: f"{decision}{MARK}{now:%T} UTC"}}
        with suppress(ApiError):  # The next refusal brings another try.
            await api.patch(Pod, pod.key, {"metadata": metadata}, subresource="status")
