"""Reads a cluster once. It lists, and does nothing else."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
import structlog

from moorage.cluster.watch import Watch
from moorage.kube.credentials import Credentials
from moorage.kube.errors import RequestError
from moorage.kube.mirror import Mirror, Store
from moorage.kube.pool import Pool, Server
from moorage.kube.timing import Timeouts
from moorage.model.node import Node
from moorage.model.pod import Pod


class LiveError(Exception):
    """Its text is ready to print."""


def read_cluster(kubeconfig: Path | None, watches: Iterable[Watch[Any]], store: Store) -> list[str]:
    """Feed every object to the store. Returns notes on what could not be read; may raise CredentialsError."""
    structlog.configure(processors=[_drop])  # The client logs for a daemon. Here troubles become notes.
    return anyio.run(_read, kubeconfig, list(watches), store)


async def _read(kubeconfig: Path | None, watches: list[Watch[Any]], store: Store) -> list[str]:
    credentials = await Credentials.load(kubeconfig)
    server = Server(credentials, Timeouts())
    pool = Pool(server, server.timeouts.page)
    # The scheduler's own namespace is a setting of the daemon, which whoever asks here need not know.
    mirrors = [Mirror(pool, replace(watch, namespace=""), store) for watch in watches]
    failures: dict[Mirror, RequestError] = {}

    async def read(mirror: Mirror) -> None:
        try:
            await mirror.list()
        except RequestError as error:
            failures[mirror] = error

    try:
        async with anyio.create_task_group() as tasks:
            for mirror in mirrors:
                tasks.start_soon(read, mirror)
    finally:
        await pool.close()
    for mirror in mirrors:
        if (error := failures.get(mirror)) and (mirror.type in (Node, Pod) or error.status != 403):
            raise LiveError(f"cannot list {mirror.type.kind.plural} at {credentials.current.server}: {error}")
    return _notes(mirrors, failures)


def _notes(mirrors: list[Mirror], forbidden: Iterable[Mirror]) -> list[str]:
    notes = [
        f"{count} of the {mirror.type.kind.plural} could not be decoded, and are left out."
        for mirror in mirrors
        if (count := mirror.counts["undecodable"])
    ]
    if kinds := sorted({mirror.type.kind.plural for mirror in forbidden}):
        notes.append(f"You may not list {', '.join(kinds)}, so the answer takes it that there are none.")
    return notes


def _drop(*_: object) -> Any:
    raise structlog.DropEvent
