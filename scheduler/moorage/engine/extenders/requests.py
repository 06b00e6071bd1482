"""Pods whose attempts wait for extenders. They stay in flight, and hold up no other pod."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from moorage.engine.commands import CallExtenders
from moorage.engine.extenders.results import ExtenderResult
from moorage.engine.outbox import Outbox
from moorage.framework.config.extenders import Extender

# For each set of extenders. Further questions are not even drawn up yet, so they cost no memory and are fresh.
MAX_OPEN = 16

Route = tuple[Extender, ...]


@dataclass
class Request:
    draw_up: Callable[[], CallExtenders | None]  # None if there turns out to be nothing to ask.
    then: Callable[[CallExtenders | None, ExtenderResult], None]


class ExtenderRequests:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._lines: dict[Route, deque[Request]] = {}
        self._open: dict[CallExtenders, tuple[Route, Request]] = {}
        self._busy: Counter[Route] = Counter()

    def ask(self, route: Route, question: Request) -> None:
        self._lines.setdefault(route, deque()).append(question)

    def advance(self) -> bool:
        """Put the next question that may be put. False if there is none."""
        for route, line in self._lines.items():
            if line and self._busy[route] < MAX_OPEN:
                question = line.popleft()
                if (command := question.draw_up()) is None:
                    question.then(None, ExtenderResult())
                else:
                    self._busy[route] += 1
                    self._open[command] = (route, question)
                    self._outbox.send(command)
                return True
        return False

    def answered(self, command: CallExtenders, result: ExtenderResult) -> None:
        route, question = self._open.pop(command)
        self._busy[route] -= 1
        question.then(command, result)
