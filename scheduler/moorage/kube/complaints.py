"""Warnings about lasting trouble, which must be seen but must not flood the log."""

from time import monotonic

import structlog

log = structlog.get_logger()

REPEAT_SECONDS = 30


class Complaints:
    def __init__(self) -> None:
        self._last: dict[tuple[str, str], float] = {}

    def warn(self, message: str, about: str = "", /, **fields: object) -> None:
        """Log `message`, unless it was logged of late about the same thing. Keep `about` to a few values."""
        now = monotonic()
        if now - self._last.get((message, about), float("-inf")) >= REPEAT_SECONDS:
            self._last[message, about] = now
            log.warning(message, **fields)

    def withdraw(self, message: str) -> bool:
        """Note that the trouble is over. True if there was any."""
        return self._last.pop((message, ""), None) is not None
