"""Trying something on a copy of a world."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar

from moorage.whatif.inputs.manifest import InputError

T = TypeVar("T")


def in_a_copy(function: Callable[[], T]) -> T:
    """Calls it in a fork of this process. That takes milliseconds, where to load a large cluster takes seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def answer() -> None:
        try:
            sender.send(function())
        except InputError as error:
            sender.send(error)

    child = context.Process(target=answer)
    child.start()
    sender.close()
    with receiver:
        result: T | InputError = receiver.recv()
    child.join()
    if isinstance(result, InputError):
        raise result
    return result
