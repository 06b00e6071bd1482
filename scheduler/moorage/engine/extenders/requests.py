"""Whose turn it is at each extender. Real ones reserve as they filter, so each gets one pod at a time."""

from collections import Counter
from collections.abc import Callable

from moorage.engine.commands import CallExtenders
from moorage.engine.extenders.results import ExtenderResult
from moorage.framework.config.extenders import Extender
from moorage.model.pod import Pod
from moorage_queue import Entry, Heap

Route = tuple[Extender, ...]  # The extenders that one call goes through, in order.


class ExtenderRequests:
    """An attempt is known here by its entry in the queue. `resume` is called when it can go on."""

    def __init__(self, concurrency: int, resume: Callable[[Entry[Pod]], None]) -> None:
        self._concurrency, self._resume = concurrency, resume
        self._turns: Counter[Extender] = Counter()
        self._lines: dict[Route, Heap[Entry[Pod]]] = {}
        self._callers: dict[CallExtenders, Entry[Pod]] = {}
        self._results: dict[CallExtenders, ExtenderResult] = {}

    def take_turn(self, route: Route, entry: Entry[Pod]) -> bool:
        """False if the attempt must wait in line. It has its turn when it is resumed."""
        if not self._is_free(route):
            self._lines.setdefault(route, Heap()).push(entry, entry.order)
            return False
        self._turns.update(route)
        return True

    def end_turn(self, route: Route) -> None:
        self._turns.subtract(route)
        while heads := [
            (head[1], head[0], each)
            for each, line in self._lines.items()
            if self._is_free(each) and (head := line.first())
        ]:
            _, entry, next_route = min(heads, key=lambda head: head[0])
            self._lines[next_route].discard(entry)
            self._turns.update(next_route)
            self._resume(entry)

    def sent(self, command: CallExtenders, entry: Entry[Pod]) -> None:
        self._callers[command] = entry

    def answered(self, command: CallExtenders, result: ExtenderResult) -> None:
        self._results[command] = result
        self._resume(self._callers.pop(command))

    def take_result(self, command: CallExtenders) -> ExtenderResult:
        return self._results.pop(command)

    def _is_free(self, route: Route) -> bool:
        return all(self._turns[extender] < self._concurrency for extender in route)
