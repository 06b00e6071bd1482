"""Runs each assumed pod's binding hooks in a task of its own, and tells the engine the outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic

import structlog

from moorage.daemon.extenders.caller import ExtenderCaller
from moorage.daemon.metrics import Metrics
from moorage.daemon.stopwatch import Stopwatch
from moorage.daemon.store import EngineStore
from moorage.daemon.tasks import Tasks
from moorage.engine.commands import Bind
from moorage.framework.api import Api
from moorage.framework.status import Code, Status
from moorage.kube.client import ApiClient
from moorage.model.node import Node
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.model.text import error_text

log = structlog.get_logger()

Hook = Callable[[Pod, Node, Api], Awaitable[Status | None]]


@dataclass(slots=True)
class _Binding:
    command: Bind
    began: float
    is_timed: bool
    posted: bool = False  # Past `pre_bind`, so the server may have it.
    released: asyncio.Future[None] | None = None  # While it waits for the pods that were placed with it.
    task: asyncio.Task[None] = field(init=False)


class Binder:
    def __init__(
        self,
        store: EngineStore,
        client: ApiClient,
        extenders: ExtenderCaller,
        metrics: Metrics,
        stopwatch: Stopwatch,
    ) -> None:
        self.tasks = Tasks(store.fail)
        self.bound_at = float("-inf")  # When a binding last succeeded.
        self._extenders = extenders
        self._store = store
        self._client = client
        self._metrics, self._stopwatch = metrics, stopwatch
        self._open: dict[str, _Binding] = {}  # Those whose outcome is not known yet, by the pod's UID.

    @property
    def in_doubt(self) -> int:
        return sum(binding.posted for binding in self._open.values())

    def start(self, command: Bind, began: float) -> None:
        binding = self._open[command.pod.uid] = _Binding(command, began, self._stopwatch.times_binding(began))
        binding.task = self.tasks.start(self._run(binding))

    def cancel(self, pod: Pod) -> None:
        if binding := self._open.pop(pod.uid, None):
            binding.task.cancel()

    def proceed(self, command: Bind) -> None:
        binding = self._open.get(command.pod.uid)
        if binding and binding.command is command and binding.released and not binding.released.done():
            binding.released.set_result(None)

    async def settle(self) -> None:
        """Abandon the pods still in `pre_bind`, and wait for those that the server may have heard of."""
        for binding in self._open.values():
            if not binding.posted:
                binding.task.cancel()
        await self.tasks.settle()

    async def _run(self, binding: _Binding) -> None:
        command = binding.command
        pod, profile = command.pod, command.profile
        failure = await self._pre_bind(binding)
        if failure is None and not self._store.prepared(command):
            binding.released = asyncio.get_running_loop().create_future()
            await binding.released
        if failure is None and self._store.may_send(command):
            binding.posted = True
            failure = await self._bind(binding)
        seconds = monotonic() - binding.began
        if self._open.get(pod.uid) is binding:
            del self._open[pod.uid]
        if failure:
            plugin, status = failure
            self._store.bind_failed(command, plugin, status)
            if plugin:
                self._metrics.refusals.labels(profile.name, plugin).inc()
            self._metrics.attempted(
                profile.name, "error" if status.code is Code.ERROR else "unschedulable", seconds
            )
            log.warning("binding failed", pod=pod.key, node=pod.node_name, plugin=plugin, error=status.reason)
            return
        if not binding.posted:  # It has lost its room, and the engine has put it back in the queue.
            return
        self.bound_at = monotonic()
        self._store.bound(command)
        self._metrics.attempted(profile.name, "scheduled", seconds)
        self._metrics.bound(command.attempts, self._store.now() - command.queued_at)
        log.info(
            "pod bound", pod=pod.key, node=pod.node_name, decision=pod.annotations.get(DECISION_ANNOTATION)
        )
        for hooked in profile.post_bind:
            try:
                await hooked.post_bind(pod, command.node, self._client)
            except (Exception, SystemExit):
                log.exception("post_bind raised", plugin=hooked.name, pod=pod.key)

    async def _pre_bind(self, binding: _Binding) -> tuple[str, Status] | None:
        """Returns the plugin that refused, and why."""
        for plugin in binding.command.profile.pre_bind:
            self._store.engine.pre_binding(binding.command, plugin)
            status = await self._timed(binding, "PreBind", plugin.name, plugin.pre_bind)
            if status is not None and status.code is not Code.SKIP:
                return plugin.name, status
        return None

    async def _bind(self, binding: _Binding) -> tuple[str, Status] | None:
        command = binding.command
        if extender := self._extenders.binder_of(command.pod):
            self._store.engine.binding_through(command, extender.name)
            refusal = await self._extenders.bind(extender, command.pod)
            return None if refusal is None else (extender.name, refusal)
        for plugin in command.profile.bind:
            status = await self._timed(binding, "Bind", plugin.name, plugin.bind)
            if status is None:
                return None
            if status.code is not Code.SKIP:
                return plugin.name, status
        return "", Status.error("every bind plugin skipped the pod")

    def _timed(self, binding: _Binding, point: str, plugin: str, hook: Hook) -> Awaitable[Status | None]:
        async def timed() -> Status | None:
            began = monotonic()
            status = await self._call(plugin, hook, binding.command)
            self._stopwatch.binding_hook_took(
                (binding.command.profile.name, point, plugin), status, monotonic() - began
            )
            return status

        return timed() if binding.is_timed else self._call(plugin, hook, binding.command)

    async def _call(self, plugin: str, hook: Hook, command: Bind) -> Status | None:
        try:
            status = await hook(command.pod, command.node, self._client)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # Otherwise it only awaited something that was cancelled.
                raise asyncio.CancelledError from None
            return Status.error(f"{plugin}.{hook.__name__} raised {error_text(error)}")
        if status is None or (isinstance(status, Status) and status.code is not Code.WAIT):
            return status
        return Status.error(f"{plugin}.{hook.__name__} returned {status!r}, not None or a refusal")
