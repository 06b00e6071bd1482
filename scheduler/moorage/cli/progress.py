"""Shows on a terminal what a long command is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moorage.model.text import printable


@contextmanager
def progress_line(first: str) -> Iterator[Callable[[str], None]]:
    """One line on a terminal, which is gone when the answer comes."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(first) as status:
        yield lambda doing: status.update(Text(printable(doing)))
