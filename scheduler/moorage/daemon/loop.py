"""The scheduling loop: make attempts for a few milliseconds, hand out the commands, let the rest run."""

import asyncio
import math
from collections.abc import Collection
from time import monotonic, thread_time

import structlog

from moorage.cluster.owners import Owner
from moorage.daemon.backlog import Backlog
from moorage.daemon.binder import Binder
from moorage.daemon.evictor import Evictor
from moorage.daemon.extenders.caller import ExtenderCaller
from moorage.daemon.metrics import Metrics
from moorage.daemon.recorder import Recorder
from moorage.daemon.reporter import Reporter
from moorage.daemon.risk_watch import RiskWatch
from moorage.daemon.stopwatch import Stopwatch
from moorage.daemon.store import EngineStore
from moorage.engine.commands import (
    Bind,
    CallExtenders,
    Cancel,
    Confirm,
    Evict,
    Notify,
    Problem,
    Proceed,
    ReadScale,
    Report,
)
from moorage.engine.decision import Decision
from moorage.kube.client import ApiClient
from moorage.kube.scales import ScaleReader
from moorage.model.pod import Pod

log = structlog.get_logger()

SLICE_SECONDS = 0.015  # Attempts in a row find their data in the processor's cache.
BURST_GAP_SECONDS = 0.25
LONG_SECONDS = 0.02  # The loop rests after a slice that took longer, and charges for such a step.
RESTS_FOR_DEBTORS = 4  # So the watches and writes may take four fifths of the loop from a namespace in debt.
RECENT_SECONDS = 2
NAP_SECONDS = 0.003
IDLE_CPU_SECONDS = 0.0005
SCALE_READERS = 8
UNFENCED_SECONDS = 1  # How long, in all, other pods wait for the bindings of unfenced ones.


class Loop:
    def __init__(self, store: EngineStore, client: ApiClient, metrics: Metrics) -> None:
        self.extenders = ExtenderCaller(store, client.server.complaints)
        self._stopwatch = Stopwatch(store.engine, metrics)
        self.binder = Binder(store, client, self.extenders, metrics, self._stopwatch)
        self.reporter = Reporter(client, self._in_burst)
        self.recorder = Recorder(client, self._events_must_wait)
        self.evictor = Evictor(store, client, self.recorder)
        self.risk_watch = RiskWatch(store.engine, self.recorder)
        self.scales = Backlog(self._read_scale, SCALE_READERS, lambda: False, 0)
        self._scale_reader = ScaleReader(client.plugins.request)
        self.turned_at = monotonic()
        self._store = store
        self._engine = store.engine
        self._client = client
        self._metrics = metrics
        self._popping = True
        self._behind = False  # The last slice ended with pods still to try.
        self._long_step_at = -math.inf
        self._unfenced: set[str] = set()
        self._unfenced_until = -math.inf
        self._landing: list[str] = []  # Unfenced pods that we are binding.
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at: float | None = None
        client.bindings.on_room = store.changed.set

    async def run(self) -> None:
        """Until `start` it only keeps the engine's time, and drops what the engine asks for."""
        changed = self._store.changed
        while True:
            self.turned_at = monotonic()
            changed.clear()
            if self._store.failure:
                raise self._store.failure
            self._slice()
            self._set_alarm()
            seconds = monotonic() - self.turned_at
            await asyncio.sleep(0)  # Lets the new binding tasks start, so that `_room` counts them.
            if seconds > LONG_SECONDS:
                await self._rest(seconds)
            if self._landing:
                await self._await_unfenced()
            if not (self._behind and self._room()):
                await changed.wait()

    async def _rest(self, seconds: float) -> None:
        """Leave the event loop to other tasks for up to this long, while they have a use for it.

        A request needs several turns of the event loop, and must not wait for a long step before each one.
        Namespaces in debt wait longer, since another's new pod may be behind theirs in the watch.
        """
        end = monotonic() + seconds
        while monotonic() < end:
            if await _idle_nap() and not self._client.bindings.ordinary_load:
                return
        end += (RESTS_FOR_DEBTORS - 1) * seconds
        while monotonic() < end and self._engine.queue.only_debtors_are_ready:
            if await _idle_nap():
                return

    async def _await_unfenced(self) -> None:
        """Until the watch shows such a pod bound, a former leader's binding may still put it on another node."""
        while self._landing and monotonic() < self._unfenced_until:
            pod = self._engine.cluster.get(Pod, self._landing[-1])
            if pod is None or pod.node_name:
                self._landing.pop()
            else:
                await asyncio.sleep(NAP_SECONDS)
        self._landing.clear()

    def start(self, server_version: tuple[int, int], unfenced: Collection[str] = ()) -> None:
        self._engine.tick(self._store.now())
        self._unfenced, self._unfenced_until = set(unfenced), monotonic() + UNFENCED_SECONDS
        for key in unfenced:
            self._engine.put_unfenced_first(key)
        self._engine.start(server_version)
        self._store.changed.set()

    def stop_popping(self) -> None:
        self._popping = self._behind = False

    def _in_burst(self) -> bool:
        """Whether pods are queued and bindings keep succeeding. Less urgent writes then give way."""
        return self._behind and monotonic() - self.binder.bound_at < BURST_GAP_SECONDS

    def _events_must_wait(self) -> bool:
        """Also while pods are in line for their `pre_bind` writes, where each would be told that it still waits."""
        plugins = self._client.plugins
        return self._in_burst() or self.reporter.backlog.busy or plugins.ordinary_load > plugins.slots

    def _room(self) -> int:
        """How many more bindings may be started. Slow namespaces are left out: they are paused instead.

        Once none waits for a slot, a whole lane's worth may. Attempts made in a row cost less CPU.
        """
        slots, load = self._client.bindings.slots, self._client.bindings.ordinary_load
        return 2 * slots - load if self._popping and load <= slots else 0

    def _slice(self) -> None:
        engine, began = self._engine, monotonic()
        end, room = began + SLICE_SECONDS, self._room()
        engine.tick(self._store.now())
        engine.pause(self._client.bindings.backed_up)
        room -= self._carry_out(began)
        while room > 0 and not self._landing and (began := monotonic()) < end:
            self._behind = self._stopwatch.step(began)
            room -= self._carry_out(began)
            if (seconds := self._store.longest_step.ended(began)) > LONG_SECONDS:
                self._charge_for(seconds)
            if not self._behind:
                return
        self._behind = self._popping

    def _charge_for(self, seconds: float) -> None:
        """On a busy machine, or with a plugin that counts no work, steps take longer than the engine reckons.

        A lone long step is let off: it may only have met a pause of the whole process.
        """
        now = monotonic()
        if now - seconds - self._long_step_at < RECENT_SECONDS:
            self._engine.step_took(seconds)
        self._long_step_at = now

    def _carry_out(self, began: float) -> int:
        """Returns how many bindings and evictions it started."""
        started = 0
        for command in self._engine.commands():
            match command:
                case Problem():
                    log.error("a plugin failed", error=command.message)
                case ReadScale(owner=owner):
                    self.scales.put(owner.namespace, owner, owner)
                case _ if not self._engine.started:
                    pass
                case Decision():
                    self._decided(command, monotonic() - began)
                case Bind() if self._popping:
                    self.reporter.drop(command.pod)
                    self.binder.start(command, began)
                    if began < self._unfenced_until and command.pod.key in self._unfenced:
                        self._landing.append(command.pod.key)
                    started += 1
                case Evict() if self._popping:
                    self.evictor.start(command)
                    started += 1
                case CallExtenders() if self._popping:
                    self.extenders.start(command)
                case Notify():
                    self.recorder.record(command)
                case Confirm():
                    self._client.confirm(command.pod)
                    self.extenders.confirm(command.pod)
                case Report():
                    self.reporter.report(command)
                case Proceed():
                    self.binder.proceed(command.bind)
                case Cancel():
                    self.reporter.drop(command.pod)
                    self.binder.cancel(command.pod)
                    self._client.own_writes.forget(command.pod)
        return started

    async def _read_scale(self, owner: Owner) -> None:
        self._store.scale_read(owner, await self._scale_reader.read(owner))

    def _decided(self, decision: Decision, seconds: float) -> None:
        self._metrics.algorithm.observe(seconds)
        if decision.result == "scheduled":  # It is counted and logged when its binding ends.
            return
        for plugin in filter(None, decision.refusers):
            self._metrics.refusals.labels(decision.profile, plugin).inc()
        if None in decision.post_filter.values():
            self._metrics.preemptions.inc()
        self._metrics.attempted(decision.profile, decision.result, seconds)
        if decision.result == "error":
            log.warning("attempt failed", pod=decision.pod.key, message=decision.message)
        else:
            log.info("pod waits", pod=decision.pod.key, message=decision.message)

    def _set_alarm(self) -> None:
        # At least each second: background tasks read the engine's clock, which only a tick moves.
        now, due = self._store.now(), self._engine.deadline
        deadline = min(math.floor(now) + 1, math.inf if due is None else due)
        if deadline == self._alarm_at:
            return
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = deadline
        # Timers count whole milliseconds, and one that rings early is of no use.
        self._alarm = asyncio.get_running_loop().call_later(max(deadline - now, 0) + 0.001, self._ring)

    def _ring(self) -> None:
        self._alarm_at = None
        self._store.changed.set()


async def _idle_nap() -> bool:
    """Sleep briefly, and tell whether no other task had work to do."""
    cpu = thread_time()
    await asyncio.sleep(NAP_SECONDS)
    return thread_time() - cpu < IDLE_CPU_SECONDS
