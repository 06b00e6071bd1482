"""Bounds how many requests are under way, so that one namespace's slow requests hold up no other's.

An admission webhook can make every write in a namespace hang. A namespace with a request that has taken
SLOW_SECONDS counts as slow, until one of its requests ends promptly. Slow namespaces leave the ordinary slots
and share a second set, in which each can always have one request.
"""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import inf
from time import monotonic

SLOW_SECONDS = 0.5
REVIEW_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class Slot:
    namespace: str
    since: float = inf  # When its request was sent.


class Slots:
    """`on_slow` is called when a namespace turns slow, which frees the slots that it had."""

    def __init__(self, count: int, on_slow: Callable[[], None]) -> None:
        self.slow: set[str] = set()
        self._count = count
        self._on_slow = on_slow
        self._taken: dict[str, set[Slot]] = {}
        self._total = 0
        self._review_is_due = False

    def __len__(self) -> int:
        return self._total

    @property
    def taken_by_slow(self) -> int:
        return sum([len(self._taken.get(namespace, ())) for namespace in self.slow]) if self.slow else 0

    def next_of(
        self, namespaces: Collection[str], ready: Callable[[str], bool] = lambda _: True
    ) -> str | None:
        """The first of the ready namespaces for which there is a slot."""
        by_slow = self.taken_by_slow
        ordinary_free, slow_free = self._total - by_slow < self._count, by_slow < self._count
        for namespace in namespaces if ordinary_free else (each for each in self.slow if each in namespaces):
            if (namespace not in self.slow or slow_free or namespace not in self._taken) and ready(namespace):
                return namespace
        return None

    def take(self, namespace: str) -> Slot:
        slot = Slot(namespace)
        self._taken.setdefault(namespace, set()).add(slot)
        self._total += 1
        self._plan_review()
        return slot

    def give_back(self, slot: Slot, *, more_waiting: bool) -> None:
        namespace, taken = slot.namespace, self._taken[slot.namespace]
        taken.remove(slot)
        self._total -= 1
        if not taken:
            del self._taken[namespace]
        if namespace not in self.slow:
            return
        if not (taken or more_waiting) or (slot.since < inf and not _any_slow({slot, *taken})):
            self.slow.remove(namespace)

    def _plan_review(self) -> None:
        if self._taken and not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review)

    def _review(self) -> None:
        self._review_is_due = False
        self._plan_review()
        slow = {namespace for namespace, taken in self._taken.items() if _any_slow(taken)}
        if slow - self.slow:
            self.slow |= slow
            self._on_slow()


def _any_slow(slots: set[Slot]) -> bool:
    before = monotonic() - SLOW_SECONDS
    return any(slot.since < before for slot in slots)
