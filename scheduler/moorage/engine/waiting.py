"""Our pods that have no node yet: their place in the queue, what wakes them, and what they are told."""

from collections.abc import Hashable, Mapping
from typing import Any

from moorage.engine.calls import describe
from moorage.engine.commands import Report
from moorage.engine.decision import Decision
from moorage.engine.hints import ANYTHING, NO_NODES, Hints
from moorage.engine.outbox import Outbox
from moorage.framework.config import Settings
from moorage.framework.config.defaults import KUBE_SCHEDULER_POINTS
from moorage.framework.events import Event
from moorage.framework.profile import Profile
from moorage.framework.status import Code
from moorage.model.pod import Pod
from moorage_queue import SchedulingQueue


class Waiting:
    def __init__(
        self, settings: Settings, profiles: Mapping[str, Profile], outbox: Outbox, sweep_after: float | None
    ) -> None:
        self.hints = Hints(outbox)
        self.queue: SchedulingQueue[Pod] = SchedulingQueue(
            self._order, self._gate, settings.initial_backoff, settings.max_backoff, sweep_after
        )
        self._profiles, self._outbox = profiles, outbox
        self._reports: dict[str, Report] = {}  # What each refused pod should say.
        self.unseen_by_autoscalers: set[str] = set()  # Pods that only rules of our own hold back.

    def put(self, pod: Pod) -> None:
        entry = self.queue.get(pod.key)
        if entry is None:
            self.queue.add(pod.key, pod)
            return
        self.queue.update(pod.key, pod, wake=_edited(entry.item, pod))
        if report := self._reports.get(pod.key):
            self._tell(Report(pod, report.reason, report.message, report.nominated_node))

    def remove(self, key: str) -> None:
        self.queue.remove(key)
        self.stop_reporting(key)

    def stop_reporting(self, key: str) -> None:
        self._reports.pop(key, None)
        self.unseen_by_autoscalers.discard(key)

    def announce(self, event: Event, cause: str = "") -> None:
        """`cause` is the key of the pod whose own coming or going this is."""
        if event.change:
            self.queue.notify(self.hints.signal(event, cause))

    def turn_away(self, decision: Decision) -> None:
        """Put the pod back, and say why on it."""
        key, message = decision.pod.key, decision.message
        entry = self.queue.get(key)
        assert entry is not None
        if decision.result == "error":
            self.queue.fail(key)
        else:
            self.queue.refuse(key, self._refusers(decision))
        self._tell(
            Report(entry.item, "SchedulerError" if decision.result == "error" else "Unschedulable", message)
        )
        self._outbox.warn(entry.item, "FailedScheduling", message)
        self._warn_of_autoscalers(decision)

    def _warn_of_autoscalers(self, decision: Decision) -> None:
        """They simulate with kube-scheduler's filters. If those pass a node, they see no need for another."""
        pod, rules = decision.pod, decision.sole_refusers(besides=KUBE_SCHEDULER_POINTS)
        if not rules:
            self.unseen_by_autoscalers.discard(pod.key)
            return
        self.unseen_by_autoscalers.add(pod.key)
        why = f"they do not know {' or '.join(rules)}, which alone keeps it off nodes that have room"
        note = f"Autoscalers will add no node for this pod: {why}"
        self._outbox.warn(pod, "AutoscalerWillNotHelp", note)

    def _refusers(self, decision: Decision) -> dict[Hashable, bool]:
        refusers: dict[Hashable, bool] = {}
        for plugin, code in decision.refusers.items():
            refuser = self.hints.refuser(decision.profile, plugin)
            refusers[refuser] = code is Code.PENDING and refuser != ANYTHING
        if any(refusal.raised for refusal in decision.refusals):
            refusers[ANYTHING] = False  # Its hints cover its rule, not whatever made it raise.
        for plugin in decision.post_filter:
            if (refuser := self.hints.refuser(decision.profile, plugin)) != ANYTHING:
                refusers.setdefault(refuser, False)
        return refusers or {NO_NODES: False}

    def _tell(self, report: Report) -> None:
        self._reports[report.pod.key] = report
        status = report.pod.status
        shown = status.condition("PodScheduled")
        if (
            shown is None
            or (shown.status, shown.reason, shown.message) != ("False", report.reason, report.message)
            or status.nominated_node_name != report.nominated_node
        ):
            self._outbox.send(report)

    def _order(self, pod: Pod) -> tuple[Any, ...]:
        key = self._outbox.guarded(self._profiles[pod.spec.scheduler_name].queue_sort.queue_sort, pod)
        return (key is None, key)  # A pod that could not be sorted goes last.

    def _gate(self, pod: Pod) -> Hashable | None:
        profile = self._profiles[pod.spec.scheduler_name]
        for plugin in profile.pre_enqueue:
            try:
                if plugin.pre_enqueue(pod) is not None:
                    return self.hints.refuser(profile.name, plugin.name)
            except Exception as error:
                self._outbox.problem(f"{plugin.name}.pre_enqueue for pod {pod.key}", error)
                self._outbox.warn(pod, "FailedScheduling", describe(f"{plugin.name}.pre_enqueue", error))
                return ANYTHING
        return None


def _edited(old: Pod, new: Pod) -> bool:
    """Whether anything changed but what a scheduler writes. Any plugin may read any of it."""
    return (old.spec, old.labels, old.annotations, old.controller) != (
        (new.spec, new.labels, new.annotations, new.controller)
    )
