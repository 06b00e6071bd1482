"""Commands on their way from the engine to its driver, and what plugins asked for in the middle of a step."""

from collections import deque
from collections.abc import Callable
from typing import Any

from moorage.engine.calls import FAULTS, describe
from moorage.engine.commands import Command, Notify, Problem
from moorage.model.pod import Pod


class Outbox:
    def __init__(self) -> None:
        self.on_work: Callable[[], None] = lambda: None
        self._commands: list[Command] = []
        self._deferred: deque[Callable[[], object]] = deque()

    def soon(self, action: Callable[[], object]) -> None:
        """Do it before the next attempt, and before commands are next handed out."""
        self._deferred.append(action)
        self.on_work()

    def catch_up(self) -> None:
        while self._deferred:
            self._deferred.popleft()()

    def send(self, command: Command) -> None:
        self._commands.append(command)

    def drain(self) -> list[Command]:
        self.catch_up()
        commands, self._commands = self._commands, []
        return commands

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self.send(Notify(pod, "Warning", reason, "Scheduling", note, pod.spec.scheduler_name))

    def problem(self, culprit: str, error: BaseException) -> None:
        self.send(Problem(describe(culprit, error)))

    def words(self, hook: Callable[..., Any], *arguments: Any) -> str:
        """What a describing hook says. If it raises, or its answer cannot be read, that is logged."""
        try:
            return str(hook(*arguments) or "")
        except FAULTS as error:
            self.problem(hook.__qualname__, error)
            return ""

    def guarded(self, callback: Callable[..., Any], *arguments: Any) -> Any:
        """Call a plugin outside any attempt. If it raises, that is logged and the answer is None."""
        try:
            return callback(*arguments)
        except FAULTS as error:
            self.problem(getattr(callback, "__qualname__", repr(callback)), error)
            return None
