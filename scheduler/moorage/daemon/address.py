"""Where the daemon's servers listen."""

from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    host: str  # "" is every interface.
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Listening(NamedTuple):
    routes: Address
    webhook: tuple[Address, Path] | None = None  # With the folder of its certificate.


class ListenError(Exception):
    """The text is ready to print."""

    def __init__(self, address: Address, cause: OSError) -> None:
        super().__init__(f"cannot listen on {address}: {cause.strerror}")
