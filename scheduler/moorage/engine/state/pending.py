"""Our pods that have no node yet: their place in the queue, what wakes them, and what they are told."""

from collections.abc import Callable, Hashable, Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from moorage.cluster.work import Work
from moorage.engine.calls import FAULTS, REFUSING, EndAttempt, call, checked
from moorage.engine.commands import Report
from moorage.engine.decision import Decision
from moorage.engine.extenders.results import Extenders
from moorage.engine.outbox import Outbox
from moorage.engine.state.hints import ANYTHING, NO_NODES, Hints, PodTest
from moorage.engine.state.holds import Holds
from moorage.framework.config import Settings
from moorage.framework.config.defaults import NATIVE_PLUGINS
from moorage.framework.events import Event
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod
from moorage_queue import Entry, SchedulingQueue, Signal


class PendingPods:
    def __init__(
        self,
        settings: Settings,
        profiles: Mapping[str, Profile],
        holds: Holds,
        outbox: Outbox,
        sweep_after: float | None,
        work: Work,
    ) -> None:
        self.hints = Hints(outbox, work, self._held_from)
        self.queue: SchedulingQueue[Pod] = SchedulingQueue(
            self._order,
            self._gate,
            settings.initial_backoff,
            settings.max_backoff,
            sweep_after,
            self.hints.likeness,
            self.hints.awaits,
            work,
            self.lane_of,
            self._lane_rank,
        )
        self.laning: Plugin | None = None  # As one plugin sorts for all profiles, one ranks their lanes.
        self._profiles, self._holds, self._outbox = profiles, holds, outbox
        self._reports: dict[str, Report] = {}  # What each refused pod should say.
        self.refusers: dict[str, list[tuple[str, str]]] = {}  # The profile and plugin of each, by pod.
        self._told_of_holds: set[str] = set()  # Pods whose message says that room is held.
        self._in_front: set[str] = set()
        self._unfenced: set[str] = set()
        self.gap_verdict: Callable[[Pod], tuple[str, Status] | None] = lambda pod: None  # Set by `Gaps`.
        self.scale_verdict: Callable[[Pod], tuple[str, Status] | None] = lambda pod: None  # Set by `Scales`.
        self._unchecked: set[str] = set()  # Pods for which `pre_enqueue` raised.
        self.unseen_by_autoscalers: set[str] = set()  # Pods that only rules of our own hold back.

    def put(self, pod: Pod) -> None:
        entry = self.queue.get(pod.key)
        if entry is None:
            self.queue.add(pod.key, pod, bucket=pod.namespace)
            return
        self.queue.update(pod.key, pod, wake=_edited(entry.item, pod))
        if report := self._reports.get(pod.key):
            self.tell(Report(pod, report.reason, report.message, report.nominated_node))

    def remove(self, key: str) -> None:
        self.queue.remove(key)
        self._unchecked.discard(key)
        self._in_front.discard(key)
        self._unfenced.discard(key)
        self.stop_reporting(key)

    def still_waits(self, entry: Entry[Pod]) -> bool:
        """A pod may be deleted or bound between two steps of its attempt."""
        return self.queue.get(entry.key) is entry

    def move_to_front(self, key: str) -> None:
        """Put the pod before those that equal it in the first part of their sort keys, which is priority."""
        if entry := self.queue.get(key):
            self._in_front.add(key)
            self.queue.update(key, entry.item, wake=True)

    def put_unfenced_first(self, key: str) -> None:
        """A former leader's binding of this pod may still land, so it takes its room before any other pod."""
        if entry := self.queue.get(key):
            self._unfenced.add(key)
            self.queue.update(key, entry.item, wake=True)

    def wake_refused_by(self, plugin: str) -> None:
        refusers = [self.hints.refuser(profile, plugin) for profile in self._profiles]
        self.queue.notify(Signal(plugin, dict.fromkeys(refusers, lambda *_: True), "", (None, None)))

    def stop_reporting(self, key: str) -> None:
        self._reports.pop(key, None)
        self.refusers.pop(key, None)
        self._told_of_holds.discard(key)
        self.unseen_by_autoscalers.discard(key)

    def announce(self, event: Event, cause: str = "") -> None:
        """`cause` is the key of the pod whose own coming or going this is."""
        self.hints.note_change(event.kind)
        if event.change and self.queue.is_listening:
            self.queue.notify(self.hints.signal(event, cause))

    def requeue(
        self, decision: Decision, *, may_go_early: bool = True, cost: float = 0, stretch: float = 1
    ) -> None:
        """Put the pod back, and say why on it.

        `cost` is the attempt's work in seconds, and `stretch` multiplies the backoff after an error.
        """
        for plugin in self._profiles[decision.profile].remarking if decision.result != "error" else ():
            decision.remarks += filter(None, [self._outbox.words(plugin.describe_pending, decision.pod)])
        key, message = decision.pod.key, decision.message
        entry = self.queue.get(key)
        assert entry is not None
        self.refusers[key] = [(decision.profile, plugin) for plugin in decision.refusers if plugin]
        (self._told_of_holds.add if decision.held else self._told_of_holds.discard)(key)
        if decision.result == "error":
            self.queue.fail(key, cost, stretch)
        else:
            # Any event may change an extender's mind, and only the backoff keeps it from being asked at each.
            may_go_early = may_go_early and Extenders.name not in {*decision.refusers, *decision.obstacles}
            self.queue.refuse(key, self._refusers(decision), may_go_early=may_go_early, cost=cost)
        reason = "SchedulerError" if decision.result == "error" else "Unschedulable"
        reason = (decision.verdict and decision.verdict[1].shown_as) or reason
        nomination = self._holds.nomination(key)
        self.tell(Report(entry.item, reason, message, nomination.node_name if nomination else ""))
        self._outbox.warn(entry.item, "FailedScheduling", message)
        self._warn_of_autoscalers(decision)

    def _warn_of_autoscalers(self, decision: Decision) -> None:
        """They simulate with kube-scheduler's filters. If those pass a node, they see no need for another."""
        pod, rules = decision.pod, decision.sole_refusers(besides=NATIVE_PLUGINS)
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
        for plugin in decision.also_awaited:
            if (refuser := self.hints.refuser(decision.profile, plugin)) != ANYTHING:
                refusers.setdefault(refuser, False)
        for plugin in decision.obstacles:
            refusers.setdefault(self.hints.refuser(decision.profile, plugin), False)
        if decision.post_filter:  # A victim may come to be offered, or cease to be forbidden.
            profile = self._profiles[decision.profile]
            for each in (*profile.forbidding, *profile.offering):
                refusers.setdefault(self.hints.refuser(profile.name, each.name), False)
        return refusers or {NO_NODES: False}

    def tell(self, report: Report) -> None:
        self._reports[report.pod.key] = report
        status = report.pod.status
        shown = status.condition("PodScheduled")
        says_it = shown and (shown.status, shown.reason, shown.message) == (
            "False",
            report.reason,
            report.message,
        )
        if (report.reason and not says_it) or status.nominated_node_name != report.nominated_node:
            self._outbox.send(report)

    def _held_from(self, refuser: Hashable, node_name: str) -> PodTest | None:
        """A pod whose message does not yet speak of held room is woken all the same, so that it will."""
        if not (isinstance(refuser, tuple) and node_name in self._holds.node_names):
            return None
        filters = self._profiles[refuser[0]].resource_filters
        if (plugin := next((each for each in filters if each.name == refuser[1]), None)) is None:
            return None
        enforces = partial(self._outbox.guarded, plugin.enforces_resource)
        is_kept_off = self._holds.leave_too_little(node_name, enforces)
        return lambda pod: pod.key in self._told_of_holds and is_kept_off(pod)

    def _order(self, pod: Pod) -> tuple[Any, ...]:
        if pod.key in self._unfenced:
            return (-1,)
        sort = self._profiles[pod.spec.scheduler_name].queue_sort
        try:
            return _order_of(tuple(sort.queue_sort(pod)), pod.key in self._in_front)
        except FAULTS as error:
            self._outbox.problem(f"{sort.name}.queue_sort for pod {pod.key}", error)
            return (1,)  # It goes last.

    def lane_of(self, pod: Pod) -> Hashable:
        profile = self._profiles.get(pod.spec.scheduler_name)
        if self.laning is None or profile is None or self.laning.name not in profile.weights:
            return None
        lane: Hashable = self._outbox.guarded(_lane_by, self.laning, pod)
        return lane

    def _lane_rank(self, lane: Hashable) -> tuple[Any, ...]:
        assert self.laning is not None
        return self._outbox.guarded(_rank_of, self.laning, lane) or ()

    def _gate(self, pod: Pod) -> Hashable | None:
        """If a hook raises, the pod is let in so that its attempt can fail, with a message and a backoff."""
        verdict = self.pre_enqueue(pod)
        # So is a pod that a gap holds up, since only an attempt tells a pod why it waits.
        if verdict and (verdict[1].code is Code.ERROR or verdict == self.gap_verdict(pod)):
            self._unchecked.add(pod.key)
            return None
        return verdict and self.hints.refuser(pod.spec.scheduler_name, verdict[0])

    def gate_verdict(self, pod: Pod) -> tuple[str, Status] | None:
        """Why the pod may not be tried now: something is yet to be read, or a `pre_enqueue` had failed."""
        verdict = self.pre_enqueue(pod) if pod.key in self._unchecked else self._own_verdict(pod)
        if verdict is None:
            self._unchecked.discard(pod.key)
        return verdict

    def pre_enqueue(self, pod: Pod) -> tuple[str, Status] | None:
        try:
            for plugin in self._profiles[pod.spec.scheduler_name].pre_enqueue:
                if (answer := call(plugin, plugin.pre_enqueue, pod)) is not None:
                    return plugin.name, checked(plugin, "pre_enqueue", answer, *REFUSING)
        except EndAttempt as stop:
            return stop.plugin, stop.status
        return self._own_verdict(pod)

    def _own_verdict(self, pod: Pod) -> tuple[str, Status] | None:
        return self.gap_verdict(pod) or (self.scale_verdict(pod) if pod.metadata.annotations else None)


@lru_cache(maxsize=256)  # Equal keys that are one object compare at once.
def _order_of(key: tuple[Any, ...], in_front: bool) -> tuple[Any, ...]:
    parts = tuple(map(_comparable, key))
    return 0, parts[:1], not in_front, parts[1:]


def _lane_by(plugin: Plugin, pod: Pod) -> Hashable:
    hash(lane := plugin.queue_lane(pod))
    return lane


def _rank_of(plugin: Plugin, lane: Hashable) -> tuple[Any, ...]:
    return tuple(map(_comparable, plugin.lane_rank(lane)))


def _comparable(part: Any) -> tuple[int, Any]:
    """Any two keys must compare, whatever a plugin puts in them: numbers, then text, then None."""
    if part is None:
        return 2, 0
    if isinstance(part, datetime):
        return 0, part.timestamp()
    return (1, part) if isinstance(part, str) else (0, float(part))


def _edited(old: Pod, new: Pod) -> bool:
    """Whether anything changed but what a scheduler writes. Any plugin may read any of it."""
    return (old.spec, old.labels, old.annotations, old.controller, old.status.resource_claim_statuses) != (
        (new.spec, new.labels, new.annotations, new.controller, new.status.resource_claim_statuses)
    )
