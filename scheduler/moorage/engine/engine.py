"""The scheduler as a state machine, with no I/O and no clock of its own, so with no locks and no snapshot.

A driver feeds it objects and the time, calls `step` for each attempt, carries out `commands`, and reports
how bindings ended.
"""

from collections import deque
from collections.abc import Callable, Set
from functools import partial
from typing import Any

from moorage.cluster.state import ClusterState
from moorage.cluster.watch import Watch
from moorage.engine.asks import warnings
from moorage.engine.assumptions import Assumptions
from moorage.engine.clock import Clock
from moorage.engine.commands import Bind, Cancel, Command
from moorage.engine.handle import Handle
from moorage.engine.holds import Holds
from moorage.engine.outbox import Outbox
from moorage.engine.post_filter import post_filter
from moorage.engine.search import search
from moorage.engine.subscriptions import Subscriptions
from moorage.engine.waiting import Waiting
from moorage.framework.config import Settings
from moorage.framework.events import Change, Event, event_of
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import Pod

SWEEP_SECONDS = 300


class Engine:
    def __init__(self, settings: Settings, now: float, sweep_after: float | None = SWEEP_SECONDS) -> None:
        self.on_work: Callable[[], None] = lambda: None  # Called when a plugin has asked for something.
        self.profiles: dict[str, Profile] = {}
        self._started = False
        self._clock = Clock(now)
        self._outbox = Outbox()
        self._deferred: deque[Callable[[], None]] = deque()
        self.cluster = ClusterState(self._outbox.problem)
        self._waiting = Waiting(settings, self.profiles, self._outbox, sweep_after)
        self.holds = Holds(
            self._clock, lambda event, cause: self._soon(partial(self._waiting.announce, event, cause))
        )
        self._assumptions = Assumptions(self.cluster, self._waiting, self.holds, self._clock, self._outbox)
        self._subscriptions = Subscriptions()
        self.queue = self._waiting.queue
        self.queue.tick(now)
        self.unseen_by_autoscalers = self._waiting.unseen_by_autoscalers
        self._load_profiles(settings)

    @property
    def watches(self) -> list[Watch[Any]]:
        """What the driver must list and watch."""
        return list(self._subscriptions.watches.values())

    @property
    def deadline(self) -> float | None:
        """When `tick` next has something to do."""
        return min(
            (each for each in (self._clock.deadline, self.queue.deadline) if each is not None), default=None
        )

    # What goes in.

    def tick(self, now: float) -> None:
        self._clock.now = now
        self.queue.tick(now)
        self._clock.fire()

    def upsert(self, new: Object) -> None:
        """Raises ValueError, and changes nothing, if the object holds a quantity that cannot be read."""
        if isinstance(new, Pod):
            _ = new.requests
        elif isinstance(new, Node):
            _ = new.allocatable
        kind, key = type(new), new.key
        old = self.cluster.get(kind, key)
        if old is not None and old.uid != new.uid:
            self._change(kind, key, old, None)
            old = None
        if old is None or old != new:
            self._change(kind, key, old, new)

    def delete(self, kind: type[Object], key: str) -> None:
        if (old := self.cluster.get(kind, key)) is not None:
            self._change(kind, key, old, None)

    def retain(self, kind: type[Object], keys: Set[str]) -> None:
        """A fresh list had just these."""
        for key in self.cluster.all(kind).keys() - keys:
            self.delete(kind, key)

    def start(self) -> None:
        """Every first list is in, so attempts may begin."""
        self._started = True
        for profile in self.profiles.values():
            for plugin in profile.plugins:
                self._outbox.guarded(plugin.start)

    def bound(self, command: Bind) -> None:
        self._assumptions.bound(command)

    def bind_failed(self, command: Bind, plugin: str, status: Status) -> None:
        self._assumptions.failed(command, plugin, status)

    # What comes out.

    def step(self) -> bool:
        """Make one attempt, if there is one to make."""
        self._catch_up()
        entry = self.queue.pop() if self._started else None
        if entry is None:
            return False
        profile = self.profiles[entry.item.spec.scheduler_name]
        for reason, note in warnings(profile, entry.item):
            self._outbox.warn(entry.item, reason, note)
        decision = search(self.cluster, self.holds, profile, entry.item)
        if decision.node is None:
            post_filter(self.cluster.nodes, profile, decision)
        else:
            self._assumptions.assume(entry, profile, decision)
        if decision.node is None:
            self._waiting.turn_away(decision)
        self._outbox.send(decision)
        return True

    def commands(self) -> list[Command]:
        self._catch_up()
        return self._outbox.drain()

    # Following the cluster.

    def _change(self, kind: type[Object], key: str, old: Any, new: Any) -> None:
        self.cluster.store(kind, key, new)
        event = self._move_pod(key, new) if kind is Pod else event_of(old, new)
        for listener in self._subscriptions.listeners.get(kind, ()):
            self._outbox.guarded(listener, old, new)
        if event:
            self._waiting.announce(event, key if kind is Pod else "")

    def _move_pod(self, key: str, pod: Pod | None) -> Event | None:
        """Bring the pod's room and its place in the queue in line with what the API server shows."""
        if pod is not None and not (pod.node_name or pod.finished or pod.terminating):
            return self._keep_waiting(pod)
        placed = pod if pod is not None and pod.node_name and not pod.finished else None
        assumed = key in self._assumptions
        if assumed:
            self._assumptions.settle(key, pod.node_name if pod else "")
        elif entry := self.queue.get(key):
            self._outbox.send(Cancel(entry.item))
        self._waiting.remove(key)
        before = self.cluster.place(key, placed)
        if placed:
            self.holds.release(key)
        if before and placed and before.node_name != placed.node_name:
            self._waiting.announce(event_of(before, None), key)
            before = None
        if before is None and placed is None:
            return None
        event = event_of(before, placed)
        # The condition that our own binding sets is no news.
        return event._replace(change=event.change & ~Change.CONTENT) if assumed else event

    def _keep_waiting(self, pod: Pod) -> Event | None:
        assumed = pod.key in self._assumptions
        if pod.spec.scheduler_name in self.profiles and (not assumed or self.queue.get(pod.key)):
            self._waiting.put(pod)
        # A pod that was bound is unbound again only after etcd was restored from a backup.
        before = None if assumed else self.cluster.place(pod.key, None)
        return event_of(before, None) if before else None

    def _load_profiles(self, settings: Settings) -> None:
        parts = (
            self.cluster,
            self.profiles,
            self._waiting,
            self._assumptions,
            self.holds,
            self._clock,
            self._outbox,
        )
        for each in settings.profiles:
            handle = partial(
                Handle, *parts, self._soon, settings.leader_election.resource_namespace, each.name
            )
            self.profiles[each.name] = Profile(each, settings, self.cluster, handle)
        self._subscriptions.gather(self.cluster.indexes, self.profiles.values(), self._waiting.hints)
        for watch in self.watches:
            self.cluster.watch(watch.kind)

    def _soon(self, action: Callable[[], None]) -> None:
        self._deferred.append(action)
        self.on_work()

    def _catch_up(self) -> None:
        while self._deferred:
            self._deferred.popleft()()
