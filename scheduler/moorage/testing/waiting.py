"""Waiting on a condition instead of for a guessed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Calls `condition` until it gives something true, and returns that. `what` names it in the error."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
