"""The background task that brings the records in line with the memory, and drops what will not return."""

import asyncio

import anyio

from moorage import Api, ApiError, Scheduler
from moorage_plugins.stable_scheduling.node_memory import NodeMemory
from moorage_plugins.stable_scheduling.node_records import NOTHING, Record, record_name, write
from moorage_plugins.stable_scheduling.ties import Ties

RETRY_SECONDS = 2
WRITES_AT_ONCE = 16


class RecordKeeper:
    def __init__(self, memory: NodeMemory, scheduler: Scheduler, ties: Ties, forget_after: float) -> None:
        self._memory, self._scheduler = memory, scheduler
        self._ties, self._forget_after = ties, forget_after
        self._orphaned_at: dict[str, float] = {}
        # The version that we last patched, and when. A second write conflicts until the watch shows a newer one.
        self._tried: dict[str, tuple[Record | None, float]] = {}
        self._last_error = ""
        memory.listeners.append(self._begin_again)

    def _begin_again(self, key: str) -> None:
        """What is imported has the whole of `forgetAfterSeconds` for its workload to come."""
        self._orphaned_at.pop(key, None)

    async def run(self, api: Api) -> None:
        unsaved = asyncio.Event()
        self._memory.on_unsaved = unsaved.set
        sweep_at = 0.0
        try:
            while True:
                if anyio.current_time() >= sweep_at:
                    self.forget_orphans()
                    sweep_at = anyio.current_time() + min(60, self._forget_after / 2)
                unsaved.clear()
                await self._save_all(api)
                with anyio.move_on_after(min(RETRY_SECONDS, self._forget_after)):
                    await unsaved.wait()
                await anyio.sleep(0.02)  # In a burst, many members then share one write.
        finally:
            self._memory.on_unsaved = None

    def forget_orphans(self) -> None:
        """A namespace that has too many records loses those of orphans sooner, though not at the first sight."""
        now, known = anyio.current_time(), self._orphaned_at
        self._orphaned_at = {
            key: known.get(key, now) for key in self._memory if not self._ties.may_return(key)
        }
        excess: dict[str, int] = {}
        for key, since in sorted(self._orphaned_at.items(), key=lambda each: each[1]):
            namespace = key.partition("/")[0]
            if namespace not in excess:
                excess[namespace] = -self._ties.records_left(namespace)
            if now - since >= self._forget_after or (key in known and excess[namespace] > 0):
                self._memory[key] = NOTHING
                excess[namespace] -= not self._memory.content(record_name(key))

    async def _save_all(self, api: Api) -> None:
        now, records = anyio.current_time(), self._memory.records
        self._tried = {
            name: (record, at)
            for name, (record, at) in self._tried.items()
            if record is records.get(name) and now - at < RETRY_SECONDS
        }
        due = iter([name for name in self._memory.unsaved() if name not in self._tried])

        async def save_some() -> None:
            for name in due:
                await self._save(api, name)

        async with anyio.create_task_group() as tasks:
            for _ in range(WRITES_AT_ONCE):
                tasks.start_soon(save_some)

    async def _save(self, api: Api, name: str) -> None:
        record = self._memory.records.get(name)
        if name in self._memory.unreadable:
            return
        self._tried[name] = (record, anyio.current_time())
        try:
            await write(api, self._scheduler.namespace, name, record, self._memory.sending(name))
            self._last_error = ""
        except ApiError as error:
            raced = error.status == 409 or (record is not None and error.status == 404)
            if not raced and str(error.status) != self._last_error:
                self._last_error = str(error.status)
                self._scheduler.log_error(
                    f"cannot save ConfigMap {self._scheduler.namespace}/{name}, and will try again: {error}"
                )
