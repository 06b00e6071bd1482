"""Calling plugins, which may raise or answer nonsense. Neither may ever count as agreement."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from moorage.framework.plugin import Plugin
from moorage.framework.status import Code, Status
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.text import error_text

REFUSING = (Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.PENDING)


# What a hook may raise without stopping the scheduler. `sys.exit` raises the second.
FAULTS = (Exception, SystemExit)

Verdict = tuple[str, Status]  # A plugin's name, and its answer about a pod as a whole.


class EndAttempt(Exception):
    """A plugin's answer ends the attempt."""

    def __init__(self, plugin: str, status: Status) -> None:
        self.plugin = plugin
        self.status = status

    @property
    def verdict(self) -> Verdict:
        return self.plugin, self.status


@dataclass
class Raised:
    error: BaseException


def describe(culprit: str, error: BaseException) -> str:
    return f"{culprit} raised {error_text(error)}"


def failure(plugin: Plugin, hook: str, error: BaseException) -> EndAttempt:
    if isinstance(error, EndAttempt):  # Another plugin failed, in a call that this one made.
        return error
    return EndAttempt(plugin.name, Status.error(describe(f"{plugin.name}.{hook}", error)))


def call(plugin: Plugin, hook: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return hook(*arguments)
    except FAULTS as error:
        raise failure(plugin, hook.__name__, error) from error


@contextmanager
def blaming(plugin: Plugin, hook: str) -> Iterator[None]:
    """Like `call`, for a hook whose answer may also fail as it is read."""
    try:
        yield
    except FAULTS as error:
        raise failure(plugin, hook, error) from error


def call_for_each(hook: Callable[[Pod, Node], Any], pod: Pod, nodes: Iterable[Node]) -> list[Any]:
    """A per-node hook's answers. What it raises for a node stands in the place of its answer."""
    answers = []
    for node in nodes:
        try:
            answers.append(hook(pod, node))
        except FAULTS as error:
            answers.append(Raised(error))
    return answers


def checked(plugin: Plugin, hook: str, answer: object, *allowed: Code) -> Status:
    """The answer, if it is a Status that the hook may give. An Error ends the attempt."""
    if not isinstance(answer, Status):
        problem = f"{plugin.name}.{hook} must return None or a Status, not {type(answer).__name__}"
    elif answer.code in allowed:
        return answer
    elif answer.code is Code.ERROR:
        problem = f"{plugin.name}.{hook} failed: {answer.reason}"
    else:
        problem = f"{plugin.name}.{hook} may not answer {answer.code.value}"
    raise EndAttempt(plugin.name, Status.error(problem))
