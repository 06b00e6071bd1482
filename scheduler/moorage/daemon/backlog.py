"""Writes that can wait. They give way to more urgent ones, but only for so long."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Generic, TypeVar

import anyio

from moorage.kube.errors import RequestError
from moorage.kube.slots import Slot, Slots
from moorage.kube.timing import Backoff

T = TypeVar("T")

GIVE_WAY_SECONDS = 0.1


class Backlog(Generic[T]):
    """Namespaces take turns. Within one the oldest item goes first, and there is one item for each key.

    An item whose `write` raises RequestError goes to the back.
    """

    def __init__(
        self,
        write: Callable[[T], Awaitable[None]],
        writers: int,
        must_give_way: Callable[[], bool],
        patience: float,
    ) -> None:
        self._write = write
        self._must_give_way = must_give_way
        self._patience = patience
        self._lines: OrderedDict[str, OrderedDict[Hashable, tuple[float, T]]] = OrderedDict()
        self._waiting = 0
        self._changed = asyncio.Event()
        self._slots = Slots(writers, self._changed.set)
        self._backoffs: dict[str, Backoff] = {}  # Of the namespaces whose last write failed.

    def __len__(self) -> int:
        return self._waiting + len(self._slots)

    @property
    def busy(self) -> bool:
        """Whether any items wait, besides those of namespaces whose writes hang or fail."""
        return any(namespace not in self._slots.slow for namespace in self._lines)

    def holds(self, namespace: str, key: Hashable) -> bool:
        return key in self._lines.get(namespace, ())

    def put(self, namespace: str, key: Hashable, item: T) -> None:
        """An item that replaces another takes its place in the line."""
        since = self._lines[namespace][key][0] if self.holds(namespace, key) else monotonic()
        self._add(namespace, key, (since, item))

    def drop(self, namespace: str, key: Hashable) -> None:
        if self.holds(namespace, key):
            self._take(namespace, key)

    def drop_from_longest_line(self) -> None:
        if self._lines:
            namespace = max(self._lines, key=lambda each: len(self._lines[each]))
            self._take(namespace, next(iter(self._lines[namespace])))

    def clear(self) -> None:
        self._lines.clear()
        self._waiting = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                giving_way = self._must_give_way()
                is_due = self._is_overdue if giving_way else self._lines.__contains__
                while (namespace := self._slots.next_of(self._lines, is_due)) is not None:
                    self._lines.move_to_end(namespace)
                    key = next(iter(self._lines[namespace]))
                    tasks.create_task(
                        self._send(self._slots.take(namespace), key, self._take(namespace, key))
                    )
                if not (giving_way and self._lines):
                    await self._changed.wait()
                elif not self._slots:  # Waking for each new item would slow the writes that it gives way to.
                    await asyncio.sleep(GIVE_WAY_SECONDS)
                else:
                    with anyio.move_on_after(GIVE_WAY_SECONDS):
                        await self._changed.wait()

    async def _send(self, slot: Slot, key: Hashable, entry: tuple[float, T]) -> None:
        namespace, slot.since = slot.namespace, monotonic()
        try:
            await self._write(entry[1])
            self._backoffs.pop(namespace, None)
        except RequestError as error:
            if not self.holds(namespace, key):
                self._add(namespace, key, entry)
            # The slot stays taken meanwhile, so a namespace whose writes keep failing comes to count as slow.
            await asyncio.sleep(self._backoffs.setdefault(namespace, Backoff()).pause(error.retry_after))
            if namespace not in self._lines:
                self._backoffs.pop(namespace, None)
        finally:
            self._slots.give_back(slot, more_waiting=namespace in self._lines)
            self._changed.set()

    def _is_overdue(self, namespace: str) -> bool:
        since, _ = next(iter(self._lines[namespace].values()))
        return monotonic() - since >= self._patience

    def _add(self, namespace: str, key: Hashable, entry: tuple[float, T]) -> None:
        self._waiting += not self.holds(namespace, key)
        self._lines.setdefault(namespace, OrderedDict())[key] = entry
        self._changed.set()

    def _take(self, namespace: str, key: Hashable) -> tuple[float, T]:
        line = self._lines[namespace]
        entry = line.pop(key)
        self._waiting -= 1
        if not line:
            del self._lines[namespace]
        return entry
