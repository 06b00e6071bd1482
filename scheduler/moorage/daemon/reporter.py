"""Writes the `PodScheduled` condition, which tells people and autoscalers why a pod waits."""

from collections.abc import Callable
from datetime import UTC, datetime

from moorage.daemon.backlog import Backlog
from moorage.engine.commands import Report
from moorage.kube.client import UNCHECKED, ApiClient
from moorage.kube.errors import RequestError
from moorage.kube.json_text import encode
from moorage.kube.paths import object_path
from moorage.model.pod import Pod

PATIENCE_SECONDS = 5
STRATEGIC_MERGE = "application/strategic-merge-patch+json"  # Leaves the other conditions alone.


class Reporter:
    """Holds at most one report for each waiting pod, so it needs no other bound and drops none."""

    def __init__(self, client: ApiClient, must_give_way: Callable[[], bool]) -> None:
        self.backlog = Backlog(self._write, client.statuses.slots, must_give_way, PATIENCE_SECONDS)
        self._client = client

    async def run(self) -> None:
        await self.backlog.run()

    def report(self, report: Report) -> None:
        self.backlog.put(report.pod.namespace, report.pod.uid, report)

    def drop(self, pod: Pod) -> None:
        self.backlog.drop(pod.namespace, pod.uid)

    async def _write(self, report: Report) -> None:
        if report.nominated_node and not report.reason and self._client.is_binding(report.pod):
            return  # Too late to tell anybody anything, and it would void the binding.
        path = object_path(Pod.kind, report.pod.key, "status") + UNCHECKED
        try:
            write = self._client.statuses.request("PATCH", path, _patch(report), STRATEGIC_MERGE)
            await self._client.own_writes.follow(report.pod, write)
        except RequestError as error:
            if error.status in (404, 409):  # The pod has moved on, and the engine will hear of it.
                return
            if not error.missing_permission:
                self._client.server.complaints.warn(
                    "cannot write a pod's condition", pod=report.pod.key, error=str(error)
                )
            if error.transient or error.status == 403:
                raise


def _patch(report: Report) -> bytes:
    pod = report.pod
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": report.reason,
        "message": report.message,
    }
    former = pod.status.condition("PodScheduled")
    if former is None or former.status != "False" or former.last_transition_time is None:
        condition["lastTransitionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    status: dict[str, object] = {"nominatedNodeName": report.nominated_node or None}
    if report.reason:
        status["conditions"] = [condition]
    return encode({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status})
