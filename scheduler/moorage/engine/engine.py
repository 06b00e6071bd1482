"""The scheduler as a state machine, with no I/O and no clock of its own, so with no locks and no snapshot.

A driver feeds it objects and the time, calls `step` while there is work, carries out `commands`, and reports
how bindings and evictions ended.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Set
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

from moorage.cluster.watch import Watch
from moorage.cluster.work import UNITS_PER_SECOND
from moorage.engine.calls import FAULTS, Verdict
from moorage.engine.commands import Bind, CallExtenders, Command, Evict
from moorage.engine.cycle.attempt import TRY_CAP, Attempt, Steps
from moorage.engine.cycle.explain import diagnose, dry_search
from moorage.engine.cycle.schedule_group import put_partly_bound_first
from moorage.engine.cycle.schedule_one import schedule_one
from moorage.engine.decision import Decision, Diagnosis
from moorage.engine.extenders.results import ExtenderResult
from moorage.engine.handle import Handle
from moorage.engine.mistakes.ignored import rules_ignored
from moorage.engine.risks.risks import Risks
from moorage.engine.state.evictions import cannot_evict
from moorage.engine.state.gaps import Gaps
from moorage.engine.state.pod_changes import follow_pod
from moorage.engine.state.polls import Polls
from moorage.engine.state.scales import Scales
from moorage.engine.state.state import EngineState
from moorage.engine.state.subscriptions import Subscriptions
from moorage.engine.vetting.clashes import may_send, prepared
from moorage.engine.vetting.overfills import Overfills
from moorage.engine.vetting.review import RETRY, review
from moorage.framework.config import Settings
from moorage.framework.events import Event, event_of
from moorage.framework.hold import Hold
from moorage.framework.hooks import grouping_of
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod, share_requests
from moorage.model.workloads import Workload
from moorage_queue import Entry, Place

T = TypeVar("T")

SWEEP_SECONDS = 300
# What its namespace is charged. Pods whose bindings keep failing would otherwise fill the lane of bindings.
FAILED_BINDING_SECONDS = 0.006


class Engine:
    """`on_work` is called when a plugin has asked for something, which its async code may do at any time."""

    def __init__(
        self,
        settings: Settings,
        now: float,
        sweep_after: float | None = SWEEP_SECONDS,
        on_work: Callable[[], None] = lambda: None,
    ) -> None:
        self._state = state = EngineState(settings, now, sweep_after)
        self.cluster, self.queue, self.profiles = state.cluster, state.pending.queue, state.profiles
        self.overfills, self.sharing = Overfills(state), state.sharing
        self.started = False
        self._last_pod = Pod()
        self._last_step: tuple[Entry[Pod], float] | None = None  # Whose it was, and its counted seconds.
        state.outbox.on_work = on_work
        self.tick(now)
        self.cluster.group_by(grouping_of(settings.installed))
        for each in settings.profiles:
            self.profiles[each.name] = Profile(
                each, settings, self.cluster, partial(Handle, state, each.name)
            )
        state.equip_for_plugins()
        self._attempts: dict[
            Entry[Pod], tuple[Attempt, Steps[None]]
        ] = {}  # Those that have more steps to take.
        self._subscriptions = Subscriptions()
        self._subscriptions.gather(self.cluster.indexes, self.profiles.values(), state.pending.hints)
        for watch in self.watches:
            self.cluster.watch(watch.kind)
        self.polls = Polls(self.profiles, state.pending, state.clock, state.outbox)
        self.scales = Scales(state.holds.groups, state.pending, state.clock, state.outbox)
        self.waits = state.assumptions.waits
        self.gaps = Gaps(
            self.cluster, state.pending, self.profiles, self._subscriptions.watches, state.outbox
        )

    @property
    def watches(self) -> list[Watch[Any]]:
        """What the driver must list and watch."""
        return list(self._subscriptions.watches.values())

    @property
    def deadline(self) -> float | None:
        """When `tick` next has something to do."""
        deadlines = (self._state.clock.deadline, self.queue.deadline)
        return min((each for each in deadlines if each is not None), default=None)

    # What goes in.

    def tick(self, now: float) -> None:
        self._state.clock.now = now
        self.queue.tick(now)
        self._state.clock.fire()

    def upsert(self, new: Object) -> None:
        """Raises ValueError, and changes nothing, if the object holds a quantity that cannot be read."""
        kind, key = type(new), new.key
        old = self.cluster.get(kind, key)
        marks_changed = False
        if isinstance(new, Pod):
            new = self._state.corrections.of_pod(new)
            share_requests(new, old if isinstance(old, Pod) else self._last_pod)  # Replicas come in a row.
            _ = new.requests
            self._last_pod = new
        elif isinstance(new, Node):
            _ = new.allocatable
        elif isinstance(new, Workload):
            new, marks_changed = self._state.corrections.of_workload(new)
        if old is not None and old.uid != new.uid:
            self._change(kind, key, old, None)
            old = None
        if old is None or old != new:
            self._change(kind, key, old, new)
        if marks_changed and self.started:
            assert isinstance(new, Workload)
            self._correct_again(self._state.corrections.pods_of(new, self.cluster.all(Pod).values()))

    def delete(self, kind: type[Object], key: str) -> None:
        if (old := self.cluster.get(kind, key)) is not None:
            self._change(kind, key, old, None)
            if kind is Pod:
                self._state.corrections.forget_pod(key)
            elif isinstance(old, Workload):
                self._state.corrections.note_marks(old, [])

    def listing(self, kind: type[Object]) -> None:
        """A fresh list begins, which `retain` will end."""
        if kind is Pod:
            self.overfills.defer()

    def retain(self, kind: type[Object], keys: Set[str]) -> None:
        """A fresh list had just these."""
        for key in self.cluster.all(kind).keys() - keys:
            self.delete(kind, key)
        if kind is Pod:
            self.overfills.resume()

    def start(self, server_version: tuple[int, int] = (1, 34)) -> None:
        """Every first list is in, so attempts may begin."""
        if self._state.corrections.any_on_workloads:  # Pods may have been listed before their workloads.
            self._correct_again(list(self.cluster.all(Pod).values()))
        self.started = True
        # Only from 1.35 does a binding clear the nominated node.
        self._state.assumptions.nominating = server_version >= (1, 35)
        for profile in self.profiles.values():
            for plugin in profile.plugins:
                self._state.outbox.guarded(plugin.start)
        for entry in self.queue:
            if entry.item.status.nominated_node_name:
                self._state.holds.nominate(entry.item, entry.item.status.nominated_node_name)
        for pod in [each for each in self.cluster.all(Pod).values() if each.metadata.annotations]:
            self._warn_if_ignored(pod)
            if self.queue.get(pod.key) and self.scales.verdict(
                pod
            ):  # It was listed before its Job or claims.
                self.queue.update(pod.key, pod, wake=True)
        put_partly_bound_first(self._state)
        self._state.cluster.warm()

    def put_unfenced_first(self, key: str) -> None:
        self._state.pending.put_unfenced_first(key)

    def pause(self, namespaces: Set[str]) -> None:
        """Their writes are backed up. Attempt none of their pods, until a later call leaves them out."""
        self.queue.pause(namespaces)

    def pre_binding(self, command: Bind, plugin: Plugin) -> None:
        """That plugin's `pre_bind` is being called."""
        self._state.assumptions.pre_binding(command, plugin)

    def binding_through(self, command: Bind, extender: str) -> None:
        if self._state.assumptions.stands(command):
            whom = f"for {extender} to bind it to node {command.node.name}"
            self.waits.begin(command.pod, "extender", lambda: whom)

    def prepared(self, command: Bind) -> bool:
        """Its `pre_bind` hooks have passed. On False, wait for `Proceed` or `Cancel` before asking `may_send`."""
        return prepared(self._state, command)

    def may_send(self, command: Bind) -> bool:
        """Ask between `pre_bind` and `bind`. On False the pod has lost its room, and no answer is expected."""
        if self._state.assumptions.unsent and self._state.assumptions.stands(command):
            self.waits.end(command.pod.key)
        return may_send(self._state, command)

    def bound(self, command: Bind) -> None:
        self._state.assumptions.bound(command)

    def bind_failed(self, command: Bind, plugin: str, status: Status) -> None:
        if entry := self.queue.get(command.pod.key):
            self.queue.charge(entry, FAILED_BINDING_SECONDS)
        self._state.assumptions.failed(command, plugin, status, contested=RETRY in status.reason)

    def extenders_answered(self, command: CallExtenders, result: ExtenderResult) -> None:
        self._state.extender_requests.answered(command, result)

    def eviction_failed(self, command: Evict, reason: str) -> None:
        """The preemptor loses its nomination, and tries again after a backoff."""
        pod, entry = command.preemptor, self.queue.get(command.preemptor.key)
        if not (self._state.evictions.failed(command, reason) and entry):
            return
        if entry.place is Place.IN_FLIGHT:
            self.queue.activate(pod.key)  # Its attempt may be counting on the victim's going.
        else:
            self._state.holds.release(pod.key)
            verdict = ("", Status.error(f"preemption: {cannot_evict(command.victim, pod, reason)}"))
            self._state.pending.requeue(Decision(pod, pod.spec.scheduler_name, (), verdict=verdict))

    def knows_pod(self, key: str, uid: str = "") -> bool:
        pod = self.cluster.get(Pod, key)
        return pod is not None and uid in ("", pod.uid)

    def review_binding(self, key: str, node_name: str, *, uid: str = "", dry_run: bool = False) -> str | None:
        """Vet another scheduler's binding. Returns why it is refused, or None to admit it."""
        if not self.knows_pod(key, uid):
            return None
        return review(self._state, self.cluster.all(Pod)[key], node_name, dry_run)

    # What comes out.

    def step(self) -> bool:
        """Take one capped step of one attempt, if there is one to take. Most attempts are a single step."""
        self._state.outbox.catch_up()
        entry, self._last_step = self.queue.pop() if self.started else None, None
        if entry is None:
            return self.started and self.queue.is_behind
        work = self.cluster.work
        began = work.total
        attempt, steps = self._attempts.pop(entry) if entry in self._attempts else self._begin(entry)
        for _ in steps:
            self._attempts[attempt.entry] = (attempt, steps)
            break
        # A plugin may have asked for far more than the cap, and then none of that was done.
        if (spent := work.total - began) > TRY_CAP:
            spent = min(spent, 2 * attempt.try_cap)
        self._last_step = entry, spent / UNITS_PER_SECOND
        self.queue.charge(*self._last_step)
        return True

    def step_took(self, seconds: float) -> None:
        """Charge the last step's namespace for the time that its counted work does not account for."""
        if self._last_step and seconds > self._last_step[1]:
            self.queue.charge(self._last_step[0], seconds - self._last_step[1])

    def commands(self) -> list[Command]:
        return self._state.outbox.drain()

    # What drivers may ask, besides reading `cluster` and `queue`.

    @property
    def now(self) -> float:
        return self._state.clock.now

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def assumed_pods(self) -> int:
        return len(self._state.assumptions)

    @property
    def unseen_by_autoscalers(self) -> Set[str]:
        """The keys of the pods that only rules of our own hold back."""
        return self._state.pending.unseen_by_autoscalers

    @property
    def refused_by(self) -> Counter[tuple[str, str]]:
        """How many pods each plugin keeps waiting, by profile and plugin."""
        return Counter(chain.from_iterable(self._state.pending.refusers.values()))

    @property
    def unreviewed_bindings(self) -> int:
        """How many pods other schedulers have bound without `review_binding` having admitted them."""
        return self._state.foreign.unreviewed

    @property
    def follows_groups(self) -> bool:
        """False if no enabled plugin reads them. Then workloads are not watched, and `risks` knows too little."""
        return self._state.holds.groups is not None

    @cached_property
    def risks(self) -> Risks:
        return Risks(self._state)

    def holds(self) -> list[Hold]:
        return list(self._state.holds)

    def pre_enqueue(self, pod: Pod) -> Verdict | None:
        """Which plugin holds the pod out of the queue, and why."""
        return self._state.pending.pre_enqueue(pod)

    def dry_search(self, pod: Pod) -> Decision:
        return dry_search(self._state, pod)

    def diagnose(self, pod: Pod) -> Diagnosis:
        """The engine is of no use afterwards."""
        return diagnose(self._state, pod)

    def ask(self, hook: Callable[..., Iterable[T]], *arguments: Any) -> list[T]:
        """Call one of a plugin's describing hooks. What it raises is only a Problem."""
        try:
            return list(hook(*arguments) or ())
        except FAULTS as error:
            self._state.outbox.problem(hook.__qualname__, error)
            return []

    def give_up_on(self, key: str) -> None:
        """Make no further attempt for this pod."""
        self._state.pending.remove(key)

    def _correct_again(self, pods: list[Pod]) -> None:
        corrections = self._state.corrections
        for pod in pods:
            before = corrections.readings.get(pod.key)
            if (corrected := corrections.of_pod(corrections.original(pod))) is not pod and corrected != pod:
                self._change(Pod, pod.key, pod, corrected)
            elif before and before.doubt:
                self.queue.activate(pod.key)

    def _warn_if_ignored(self, pod: Pod) -> None:
        if warning := rules_ignored(pod, self.profiles):
            self._state.outbox.send(warning)

    def _begin(self, entry: Entry[Pod]) -> tuple[Attempt, Steps[None]]:
        attempt = Attempt(self._state, entry)
        return attempt, schedule_one(attempt)

    def _change(self, kind: type[Object], key: str, old: Any, new: Any) -> None:
        self.cluster.store(kind, key, new)
        events = self._follow_pod(key, old, new) if kind is Pod else [event_of(old, new)]
        if (
            kind is Pod
            and new
            and new.metadata.annotations
            and self.started
            and not (old and old.annotations == new.annotations)
        ):
            self._warn_if_ignored(new)
        if kind is Node and old and not (new and new.labels == old.labels):
            self._state.holds.node_left_its_domains(key)
        for listener in self._subscriptions.listeners.get(kind, ()):
            self._state.outbox.guarded(listener, old, new)
        for event in events:
            self._state.pending.announce(event, key if kind is Pod else "")

    def _follow_pod(self, key: str, old: Pod | None, new: Pod | None) -> list[Event]:
        state = self._state
        if not (self.started and new and new.node_name) or new.finished or (old and old.node_name):
            return follow_pod(state, key, new)
        if old and key not in state.assumptions:
            state.foreign.note_binding(new)
        unopposed = state.assumptions.lands_unopposed(new)
        events = follow_pod(state, key, new)
        if not unopposed:
            self.overfills.pod_bound(new)
        return events
