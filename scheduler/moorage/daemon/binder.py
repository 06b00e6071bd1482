"""Runs each assumed pod's binding hooks in a task of its own, and tells the engine the outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

import structlog

from moorage.daemon.extenders.caller import ExtenderCaller
from moorage.daemon.metrics import Metrics
from moorage.daemon.store import EngineStore
from moorage.engine.commands import Bind
from moorage.framework.api import Api
from moorage.framework.status import Code, Status
from moorage.kube.client import ApiClient
from moorage.model.node import Node
from moorage.model.pod import DECISION_ANNOTATION, Pod

log = structlog.get_logger()

Hook = Callable[[Pod, Node, Api], Awaitable[Status | None]]


@dataclass(slots=True)
class _Binding:
    command: Bind
    began: float
    posted: bool = False  # Past `pre_bind`, so the server may have it.
    ended: bool = False  # Its outcome is known.


class Binder:
    """Uses bare asyncio tasks: one is made for every pod, and anyio's cost several times as much."""

    def __init__(
        self, store: EngineStore, client: ApiClient, extenders: ExtenderCaller, metrics: Metrics
    ) -> None:
        self._extenders = extenders
        self.bound_at = float("-inf")  # When a binding last succeeded.
        self._store = store
        self._client = client
        self._metrics = metrics
        self._tasks: dict[asyncio.Task[None], _Binding] = {}
        self._cancellable: dict[str, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def in_doubt(self) -> int:
        return sum(binding.posted and not binding.ended for binding in self._tasks.values())

    def start(self, command: Bind, began: float) -> None:
        binding = _Binding(command, began)
        task = asyncio.create_task(self._run(binding))
        self._tasks[task] = binding
        self._cancellable[command.pod.uid] = task
        task.add_done_callback(self._ended)

    def cancel(self, pod: Pod) -> None:
        if task := self._cancellable.pop(pod.uid, None):
            task.cancel()

    async def settle(self) -> None:
        """Abandon the pods still in `pre_bind`, and wait for those that the server may have heard of."""
        for task, binding in self._tasks.items():
            if not binding.posted:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        uid = self._tasks.pop(task).command.pod.uid
        if self._cancellable.get(uid) is task:
            del self._cancellable[uid]
        if not task.cancelled() and (error := task.exception()):
            self._store.fail(error)

    async def _run(self, binding: _Binding) -> None:
        command = binding.command
        pod, profile = command.pod, command.profile
        failure = await self._bind(binding)
        binding.ended, seconds = True, monotonic() - binding.began
        if failure:
            plugin, status = failure
            self._store.bind_failed(command, plugin, status)
            self._metrics.attempted(
                profile.name, "error" if status.code is Code.ERROR else "unschedulable", seconds
            )
            log.warning("binding failed", pod=pod.key, node=pod.node_name, plugin=plugin, error=status.reason)
            return
        self._cancellable.pop(pod.uid, None)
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
            except Exception:
                log.exception("post_bind raised", plugin=hooked.name, pod=pod.key)

    async def _bind(self, binding: _Binding) -> tuple[str, Status] | None:
        """Returns the plugin that refused, and why."""
        command = binding.command
        for plugin in command.profile.pre_bind:
            status = await self._call(plugin.name, plugin.pre_bind, command)
            if status is not None and status.code is not Code.SKIP:
                return plugin.name, status
        binding.posted = True
        if extender := self._extenders.binder_of(command.pod):
            refusal = await self._extenders.bind(extender, command.pod)
            return None if refusal is None else (extender.name, refusal)
        for plugin in command.profile.bind:
            status = await self._call(plugin.name, plugin.bind, command)
            if status is None:
                return None
            if status.code is not Code.SKIP:
                return plugin.name, status
        return "", Status.error("every bind plugin skipped the pod")

    async def _call(self, plugin: str, hook: Hook, command: Bind) -> Status | None:
        try:
            status = await hook(command.pod, command.node, self._client)
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # Otherwise it only awaited something that was cancelled.
                raise asyncio.CancelledError from None
            return Status.error(f"{plugin}.{hook.__name__} raised {type(error).__name__}: {error}")
        if status is None or (isinstance(status, Status) and status.code is not Code.WAIT):
            return status
        return Status.error(f"{plugin}.{hook.__name__} returned {status!r}, not None or a refusal")
