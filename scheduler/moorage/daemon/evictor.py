"""Evicts the victims of preemption, in tasks of their own so that the loop never waits for one."""

from datetime import UTC, datetime

import anyio
import structlog

from moorage.daemon.recorder import Recorder
from moorage.daemon.reporter import STRATEGIC_MERGE
from moorage.daemon.store import EngineStore
from moorage.daemon.tasks import Tasks
from moorage.engine.commands import Evict, Notify
from moorage.kube.client import UNCHECKED, ApiClient, deletion
from moorage.kube.errors import RequestError
from moorage.kube.json_text import encode
from moorage.kube.paths import object_path
from moorage.kube.timing import Backoff
from moorage.model.pod import Pod

log = structlog.get_logger()

TRIES = 4


class Evictor:
    def __init__(self, store: EngineStore, client: ApiClient, recorder: Recorder) -> None:
        self.evicted = 0
        self._store, self._client, self._recorder = store, client, recorder
        self.tasks = Tasks(store.fail)

    def start(self, command: Evict) -> None:
        self.tasks.start(self._run(command))

    async def _run(self, command: Evict) -> None:
        victim, preemptor = command.victim, command.preemptor
        try:
            await self._evict(victim, preemptor.spec.scheduler_name)
        except RequestError as error:
            if _is_gone(error, victim):  # The watch will show that, and wake the preemptor.
                log.info("victim is already gone", pod=victim.key, preemptor=preemptor.key)
            else:
                log.warning("eviction failed", pod=victim.key, preemptor=preemptor.key, error=str(error))
                self._store.eviction_failed(command, str(error))
            return
        self.evicted += 1
        log.info("pod evicted", pod=victim.key, node=victim.node_name, preemptor=preemptor.key)
        # By UID, since the victim's owner may have no right to know other namespaces' names.
        note = f"Preempted by pod {preemptor.uid} on node {victim.node_name}"
        self._recorder.record(
            Notify(victim, "Normal", "Preempted", "Preempting", note, preemptor.spec.scheduler_name)
        )

    async def _evict(self, victim: Pod, profile: str) -> None:
        path, backoff = object_path(Pod.kind, victim.key, "status") + UNCHECKED, Backoff()
        for tries_left in reversed(range(TRIES)):
            try:
                await self._client.bindings.request("PATCH", path, _marking(victim, profile), STRATEGIC_MERGE)
                await self._client.bindings.request(
                    "DELETE", object_path(Pod.kind, victim.key), deletion(victim.uid)
                )
                return
            except RequestError as error:
                if error.turned_away or not (error.transient and tries_left):
                    raise
                await anyio.sleep(backoff.pause(error.retry_after))


def _is_gone(error: RequestError, victim: Pod) -> bool:
    """Both writes name the victim's UID, so the server refuses them if another pod has taken its name."""
    mismatches = {
        404: "",
        409: f"the UID in the precondition ({victim.uid}) does not match",  # Of the deletion.
        422: f'metadata.uid: Invalid value: "{victim.uid}": field is immutable',  # Of the marking.
    }
    return error.status in mismatches and mismatches[error.status] in str(error) and not error.turned_away


def _marking(victim: Pod, profile: str) -> bytes:
    """Jobs' failure policies and people both tell a preemption from a fault by this condition."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{profile}: preempting to accommodate a higher priority pod",
        "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    return encode({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}})
