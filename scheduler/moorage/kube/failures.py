"""For how long the lists and watches of one kind have kept failing."""

from time import monotonic


class Failures:
    def __init__(self) -> None:
        self.seconds = (
            0.0  # From the first failure in a row to the latest, so that a lone one counts for nothing.
        )
        self._first: float | None = None
        self._in_stream = False

    def add(self, *, in_stream: bool) -> None:
        """`in_stream` if the server had accepted the watch, which then broke, ended early or went silent."""
        if self._first is None:
            self._first = monotonic()
        self.seconds, self._in_stream = monotonic() - self._first, in_stream

    def watch_opened(self) -> None:
        """That ends the trouble, unless the last watch also opened and then failed."""
        if not self._in_stream:
            self.clear()

    def clear(self) -> None:
        self.seconds, self._first = 0.0, None
