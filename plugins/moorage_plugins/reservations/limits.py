"""When a pod will have ended, as far as its time limits tell."""

import math
from datetime import datetime

from moorage import Cluster, Index, Job, Pod, Tallies, Tally

KUEUE_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"


def end_of(cluster: Cluster, pod: Pod, now: float) -> float:
    """Infinite with no limit. What has not started is taken to start now."""
    if due := pod.metadata.deletion_timestamp:
        return due.timestamp()
    end = _end(pod.status.start_time, pod.spec.active_deadline_seconds, pod.labels, now)
    owner = pod.controller
    if owner and owner.kind == "Job" and (job := cluster.get(Job, f"{pod.namespace}/{owner.name}")):
        return min(end, _end(job.status.start_time, job.spec.active_deadline_seconds, job.labels, now))
    return end


def _end(start: datetime | None, deadline: int | None, labels: dict[str, str], now: float) -> float:
    text = labels.get(KUEUE_LABEL, "")
    seconds = min(math.inf if deadline is None else deadline, int(text) if text.isdecimal() else math.inf)
    return seconds if seconds == math.inf else (start.timestamp() if start else now) + seconds


def can_finish(pod: Pod) -> bool:
    spec = pod.spec
    return spec.restart_policy != "Always" or spec.active_deadline_seconds is not None or pod.terminating


class Finishing(Index):
    """What the pods that can finish request, and how many of them may have a limit."""

    def __init__(self) -> None:
        self.requested: Tallies[str] = Tallies()
        self.timed = Tally()
        self.claiming = Tally()  # Those that have resource claims.

    def add(self, pod: Pod, sign: int = 1) -> None:
        if can_finish(pod):
            for name, amount in (*pod.requests.items(), ("pods", 1)):
                self.requested.add(name, pod.node_name, sign * amount)
            if pod.spec.resource_claims:
                self.claiming.add(pod.node_name, sign)
            has_limit = pod.spec.active_deadline_seconds is not None or KUEUE_LABEL in pod.labels
            if has_limit or pod.controller or pod.terminating:
                self.timed.add(pod.node_name, sign)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)
