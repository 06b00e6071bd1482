"""The time as the driver last told it, and what is due later."""

from collections.abc import Callable, Hashable

from moorage_queue import Heap


class Clock:
    def __init__(self, now: float) -> None:
        self.now = now
        self._due: Heap[Hashable] = Heap()
        self._actions: dict[Hashable, Callable[[], None]] = {}

    @property
    def deadline(self) -> float | None:
        first = self._due.first()
        return None if first is None else first[1]

    def at(self, when: float, key: Hashable, action: Callable[[], None]) -> None:
        """Replaces what was set under that key."""
        self._due.push(key, when)
        self._actions[key] = action

    def cancel(self, key: Hashable) -> None:
        self._due.discard(key)
        self._actions.pop(key, None)

    def fire(self) -> None:
        while (key := self._due.pop_up_to(self.now)) is not None:
            self._actions.pop(key)()
