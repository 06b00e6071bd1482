"""Passes what happens outside to the engine. Each call first sets the engine's clock, and wakes the loop."""

import asyncio
from time import monotonic, time

from moorage.cluster.owners import Owner, Scale
from moorage.daemon.longest import Longest
from moorage.engine.commands import Bind, CallExtenders, Evict
from moorage.engine.engine import Engine
from moorage.engine.extenders.results import ExtenderResult
from moorage.framework.config import Settings
from moorage.framework.plugin import Plugin
from moorage.framework.polling import Polled
from moorage.framework.status import Status
from moorage.model.meta import Object

TICK_SECONDS = 0.001  # Objects come in batches, and to set the clock for each would be a waste.


class EngineStore:
    def __init__(self, settings: Settings) -> None:
        self._epoch = time() - monotonic()
        self.changed = asyncio.Event()
        self.engine = Engine(settings, self.now(), on_work=self.changed.set)
        self.longest_step = Longest()
        self.failure: BaseException | None = None

    def now(self) -> float:
        """Seconds since 1970 that never jump, whatever is done to the system's clock."""
        return self._epoch + monotonic()

    def upsert(self, obj: Object) -> None:
        began = monotonic()
        self._enter().upsert(obj)
        self.longest_step.ended(began)

    def delete(self, kind: type[Object], key: str) -> None:
        began = monotonic()
        self._enter().delete(kind, key)
        self.longest_step.ended(began)

    def listing(self, kind: type[Object]) -> None:
        self.engine.listing(kind)

    def retain(self, kind: type[Object], keys: set[str]) -> None:
        self._enter().retain(kind, keys)

    def review_binding(self, key: str, node_name: str, uid: str, dry_run: bool) -> str | None:
        began = monotonic()
        try:
            return self._enter().review_binding(key, node_name, uid=uid, dry_run=dry_run)
        except Exception as error:
            self.fail(error)
            return None
        finally:
            self.longest_step.ended(began)

    def prepared(self, command: Bind) -> bool:
        self.changed.set()  # Others may have been waiting for it.
        return self.engine.prepared(command)

    def may_send(self, command: Bind) -> bool:
        if self.engine.may_send(command):
            return True
        self.changed.set()
        return False

    def bound(self, command: Bind) -> None:
        self._enter().bound(command)

    def bind_failed(self, command: Bind, plugin: str, status: Status) -> None:
        self._enter().bind_failed(command, plugin, status)

    def extenders_answered(self, command: CallExtenders, result: ExtenderResult) -> None:
        self._enter().extenders_answered(command, result)

    def eviction_failed(self, command: Evict, reason: str) -> None:
        self._enter().eviction_failed(command, reason)

    def polled(self, plugin: Plugin, polled: Polled) -> None:
        self._enter().polls.ended(plugin, polled)

    def scale_read(self, owner: Owner, scale: Scale) -> None:
        self._enter().scales.read(owner, scale)

    def fail(self, error: BaseException) -> None:
        """Have the loop raise it: after a fault of our own, only a restart mends the state."""
        self.failure = error
        self.changed.set()

    def _enter(self) -> Engine:
        if (now := self.now()) - self.engine.now > TICK_SECONDS:
            self.engine.tick(now)
        self.changed.set()
        return self.engine
