"""Reads a cluster once. It writes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import msgspec
import structlog
from msgspec import Raw

from moorage.cluster.owners import Owner, Scale
from moorage.cluster.watch import Watch
from moorage.framework.config import Settings
from moorage.kube.credentials import Credentials
from moorage.kube.errors import RequestError
from moorage.kube.kubeconfig import CredentialsError, default_namespace
from moorage.kube.mirror import GapListener, Mirror, Store
from moorage.kube.own_namespace import find_own_namespace
from moorage.kube.pool import ConnectionPool, Server
from moorage.kube.scales import ScaleReader
from moorage.kube.timing import Timeouts
from moorage.model.meta import Kind, Object, raw_json
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.whatif.inputs.manifest import CLUSTER, InputError, Manifest


def context_namespace(kubeconfig: Path | None) -> str:
    """The one that kubectl would use."""
    try:
        return default_namespace(kubeconfig)
    except CredentialsError as error:
        raise InputError(str(error)) from None


def as_installed(settings: Settings, kubeconfig: Path | None) -> Settings:
    """For when no configuration was given: with the namespace in which the scheduler's own objects seem to be."""

    async def find() -> str:
        pool = await _connect(kubeconfig)
        try:
            return await find_own_namespace(pool)
        except RequestError:
            return settings.leader_election.resource_namespace  # The lists will fail too, and say why.
        finally:
            await pool.close()

    return replace(
        settings, leader_election=replace(settings.leader_election, resource_namespace=anyio.run(find))
    )


def read_events(kubeconfig: Path | None, pod: Pod) -> bytes | None:
    return _read_list(
        kubeconfig, f"/api/v1/namespaces/{pod.namespace}/events?fieldSelector=involvedObject.uid%3D{pod.uid}"
    )


def read_leases(kubeconfig: Path | None, name: str) -> bytes | None:
    """Those of that name in all namespaces."""
    return _read_list(
        kubeconfig, f"/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D{quote(name)}"
    )


def _read_list(kubeconfig: Path | None, path: str) -> bytes | None:
    """As JSON, or None if it cannot be had."""

    async def read() -> bytes | None:
        pool = await _connect(kubeconfig)
        try:
            return await pool.request("GET", path)
        except RequestError:
            return None
        finally:
            await pool.close()

    return anyio.run(read)


def read_scale(kubeconfig: Path | None, owner: Owner) -> Scale:
    async def read() -> Scale:
        pool = await _connect(kubeconfig)
        try:
            return await ScaleReader(pool.request).read(owner)
        finally:
            await pool.close()

    return anyio.run(read)


def read_cluster(
    kubeconfig: Path | None, watches: Iterable[Watch[Any]], store: Store, gaps: GapListener
) -> list[str]:
    """Feed every object to the store. Returns notes on what could not be read."""
    return anyio.run(_read, kubeconfig, list(watches), partial(Mirror, store=store, gaps=gaps), gaps)


def read_manifests(
    kubeconfig: Path | None, watches: Iterable[Watch[Any]]
) -> tuple[list[Manifest], list[str]]:
    """As `read_cluster`, but gives the objects whole, so that files can be laid over them."""
    shallow = [replace(watch, kind=_metadata_only(watch.kind.kind)) for watch in watches]
    store = _Collector(watch.kind.kind for watch in shallow)
    notes = anyio.run(_read, kubeconfig, shallow, partial(Mirror, store=store, raw=True))
    return [manifest for manifests in store.by_kind.values() for manifest in manifests], notes


def _metadata_only(kind: Kind) -> type[Object]:
    return msgspec.defstruct(kind.name, [], bases=(Object,), namespace={"kind": kind})  # type: ignore[return-value]


class _Collector:
    """A store that keeps the kinds in the order given, whichever list is answered first."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self.by_kind: dict[Kind, list[Manifest]] = {kind: [] for kind in kinds}

    def upsert(self, obj: Object) -> None:
        self.by_kind[obj.kind].append(Manifest.read(CLUSTER, Raw(raw_json(obj)), *obj.kind[:2]))

    def delete(self, kind: type[Object], key: str) -> None: ...

    def listing(self, kind: type[Object]) -> None: ...

    def retain(self, kind: type[Object], keys: set[str]) -> None: ...


async def server_of(kubeconfig: Path | None) -> Server:
    structlog.configure(
        processors=[drop_log_line]
    )  # The client logs for a daemon. Here troubles become notes.
    try:
        return Server(await Credentials.load(kubeconfig), Timeouts())
    except CredentialsError as error:
        raise InputError(str(error)) from None


async def _connect(kubeconfig: Path | None) -> ConnectionPool:
    server = await server_of(kubeconfig)
    return ConnectionPool(server, server.timeouts.page)


async def _read(
    kubeconfig: Path | None,
    watches: list[Watch[Any]],
    mirror_of: Callable[[ConnectionPool, Watch[Any]], Mirror],
    gaps: GapListener | None = None,
) -> list[str]:
    pool = await _connect(kubeconfig)
    mirrors = [mirror_of(pool, watch) for watch in watches]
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
            while not all(mirror.settled.is_set() or mirror in failures for mirror in mirrors):  # noqa: ASYNC110
                await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()  # Any list that is left is of an optional kind, and hangs.
    finally:
        await pool.close()
    for mirror in mirrors:
        kind, failure = mirror.type.kind, failures.get(mirror)
        if failure and not mirror.optional and (kind in (Node.kind, Pod.kind) or failure.status != 403):
            raise InputError(
                f"cannot list {kind.plural} at {pool.server.credentials.current.server}: {failure}"
            )
    forbidden = [mirror for mirror, failure in failures.items() if failure.status == 403]
    if gaps:
        for mirror in forbidden:  # The scheduler may have rights that whoever asks here lacks.
            gaps.listed(mirror.type)
    return _notes(mirrors, forbidden)


def _notes(mirrors: list[Mirror], forbidden: list[Mirror]) -> list[str]:
    notes = [
        f"{count} of the {mirror.type.kind.plural} could not be decoded, and are left out, "
        f"such as {min(mirror.unreadable)}."
        for mirror in mirrors
        if (count := len(mirror.unreadable))
    ]
    if kinds := sorted({mirror.type.kind.plural for mirror in forbidden}):
        notes.append(f"You may not list {', '.join(kinds)}, so the answer takes it that there are none.")
    unlisted = {each.type.kind.plural for each in mirrors if not (each.listed.is_set() or each in forbidden)}
    if unlisted:
        notes.append(
            f"The API server fails to list {', '.join(sorted(unlisted))}, so pods that need them wait."
        )
    return notes


def drop_log_line(*_: object) -> Any:
    raise structlog.DropEvent
