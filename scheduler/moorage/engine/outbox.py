"""Commands on their way from the engine to its driver."""

from collections.abc import Callable
from typing import Any

from moorage.engine.calls import describe
from moorage.engine.commands import Command, Notify, Problem
from moorage.model.pod import Pod


class Outbox:
    def __init__(self) -> None:
        self._commands: list[Command] = []

    def send(self, command: Command) -> None:
        self._commands.append(command)

    def drain(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self.send(Notify(pod, "Warning", reason, "Scheduling", note, pod.spec.scheduler_name))

    def problem(self, culprit: str, error: Exception) -> None:
        self.send(Problem(describe(culprit, error)))

    def guarded(self, callback: Callable[..., Any], *arguments: Any) -> Any:
        """Call a plugin outside any attempt. If it raises, that is logged and the answer is None."""
        try:
            return callback(*arguments)
        except Exception as error:
            self.problem(getattr(callback, "__qualname__", repr(callback)), error)
            return None
