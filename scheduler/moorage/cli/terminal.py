"""Implements `Terminal` and `Connection`, for the subcommands that plugins add."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

import anyio
import structlog
import typer

from moorage.cli.options import kubeconfig_of, refuse, settings_of
from moorage.cluster.watch import Watch
from moorage.framework.api import ApiError, T
from moorage.framework.documents import DocumentError, read_documents
from moorage.framework.terminal import Connection
from moorage.kube.client import ApiClient
from moorage.kube.credentials import Credentials
from moorage.kube.kubeconfig import CredentialsError, default_namespace
from moorage.kube.mirror import Mirror
from moorage.kube.own_namespace import find_own_namespace
from moorage.kube.pool import Server
from moorage.kube.timing import Timeouts
from moorage.model.meta import Object
from moorage.model.text import printable
from moorage.whatif.inputs.live import drop_log_line

MAX_BYTES = 64 * 2**20


class _Connection(ApiClient):
    namespace = context_namespace = ""

    async def all(self, kind: type[T], namespace: str = "") -> list[T]:
        found = _Found()
        await Mirror(self.watches, Watch(kind, namespace=namespace), found).list()
        return [each for each in found.objects if isinstance(each, kind)]


class _Found:
    def __init__(self) -> None:
        self.objects: list[Object] = []

    def upsert(self, obj: Object) -> None:
        self.objects.append(obj)

    def delete(self, kind: type[Object], key: str) -> None: ...

    def listing(self, kind: type[Object]) -> None: ...

    def retain(self, kind: type[Object], keys: set[str]) -> None: ...


class CommandLine:
    def connect(
        self, work: Callable[[Connection], Awaitable[None]], kubeconfig: Path | None, config: Path | None
    ) -> None:
        settings = settings_of(config, None) if config else None
        kubeconfig = kubeconfig_of(kubeconfig, settings) if settings else kubeconfig

        async def connected() -> None:
            async with _Connection(Server(await Credentials.load(kubeconfig), Timeouts())) as connection:
                configured = settings.leader_election.resource_namespace if settings else ""
                connection.namespace = configured or await find_own_namespace(connection.watches)
                connection.context_namespace = default_namespace(kubeconfig)
                await work(connection)

        structlog.configure(processors=[drop_log_line])
        try:
            anyio.run(connected)
        except (ApiError, CredentialsError) as error:
            refuse(error)

    def read(self, file: Path) -> list[object]:
        try:
            return read_documents(sys.stdin.buffer if str(file) == "-" else file, max_bytes=MAX_BYTES)
        except DocumentError as error:
            self.refuse(f"{file}: {error}")

    def show(self, line: str, *, aside: bool = False) -> None:
        typer.echo(printable(line), err=aside)

    def refuse(self, message: str) -> NoReturn:
        refuse(ValueError(message))
