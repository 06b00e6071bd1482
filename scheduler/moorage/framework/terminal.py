"""What a plugin's own subcommand of `moorage` is given, as its context's `obj`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn, Protocol

from moorage.framework.api import Api, T


class Connection(Api, Protocol):
    """The API server, with the rights of whoever runs the command."""

    @property
    def namespace(self) -> str:
        """Where the scheduler keeps objects of its own."""

    @property
    def context_namespace(self) -> str:
        """The one that kubectl would use."""

    async def all(self, kind: type[T], namespace: str = "") -> list[T]: ...


class Terminal(Protocol):
    """Whatever fails ends the command with a message and exit code 2."""

    def connect(
        self, work: Callable[[Connection], Awaitable[None]], kubeconfig: Path | None, config: Path | None
    ) -> None:
        """Run the work against the cluster."""

    def read(self, file: Path) -> list[object]:
        """The documents of a YAML or JSON file. `-` is standard input."""

    def show(self, line: str, *, aside: bool = False) -> None:
        """Print it with control characters escaped. An aside goes to standard error."""

    def refuse(self, message: str) -> NoReturn: ...
