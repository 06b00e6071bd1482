"""Leader election on a Lease, by client-go's rules: every write is conditional, and no two clocks are compared."""

import asyncio
import math
import socket
import time
from datetime import UTC, datetime
from typing import Any, ClassVar
from uuid import uuid4

import anyio
import msgspec
import structlog

from moorage.cluster.watch import Watch
from moorage.framework.config.settings import LeaderElection
from moorage.kube.errors import RequestError
from moorage.kube.json_text import UNDECODABLE, repaired
from moorage.kube.lane import Lane
from moorage.kube.mirror import Mirror
from moorage.kube.paths import collection_path, object_path
from moorage.kube.pool import ConnectionPool
from moorage.kube.timing import Backoff
from moorage.model.meta import Fields, Kind, Object

log = structlog.get_logger()


class LeaseSpec(Fields):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Object):
    kind: ClassVar[Kind] = Kind("coordination.k8s.io/v1", "Lease", "leases")
    spec: LeaseSpec = LeaseSpec()


def _now() -> float:
    """Linux's monotonic clock stands still while the machine is suspended, and a term must not."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """One term: `acquire`, then `hold`, then perhaps `release`."""

    def __init__(self, watches: ConnectionPool, settings: LeaderElection) -> None:
        self.identity = f"{socket.gethostname()}_{uuid4()}"
        self.key = f"{settings.resource_namespace}/{settings.resource_name}"
        self.handed_over = False  # The last leader gave the Lease back, so left no binding in doubt.
        self.renewal_seconds = 0.0  # How long the last renewal took.
        self._settings = settings
        # After a request that hangs, there is time for another on a new connection.
        self.lane = Lane(
            ConnectionPool(watches.server, settings.renew_deadline / 2, own_connections=True), 1, None
        )
        self._alarm = _Alarm(self.identity)
        watch = Watch(Lease, namespace=settings.resource_namespace)
        self.mirror = Mirror(watches, watch, self._alarm, fields=f"metadata.name={settings.resource_name}")
        self._stored: dict[str, Any] | None = None  # Whole, so that a write keeps what others put on it.
        self._annotations: dict[str, str] = {}
        self._spec = LeaseSpec()
        self._free_at = -math.inf  # When the last holder's term is surely over.
        self._leads_until = -math.inf

    @property
    def leading(self) -> bool:
        return _now() < self._leads_until

    @property
    def shown(self) -> Lease | None:
        """As the watch last showed it."""
        return self._alarm.lease

    def annotate(self, name: str, value: str) -> None:
        """Have this on the Lease while we hold it, from now on."""
        self._annotations[name] = value
        self._alarm.rung.set()

    def check(self) -> None:
        """Called before each write. A process that was frozen may resume a write before it notices its term is over."""
        if not self.leading:
            raise RequestError(0, "this replica does not hold the Lease", sent=False)

    async def acquire(self) -> None:
        while True:
            self._alarm.rung.clear()
            pause = self._settings.retry_period
            try:
                await self._read()
                if self._spec.holder_identity == self.identity:  # An earlier try's reply was lost.
                    return await self._renew()
                if _now() >= self._free_at:
                    return await self._take()
                pause = min(pause, self._free_at - _now())
            except RequestError as error:
                self._complain(error)
                await anyio.sleep(error.retry_after)
            with anyio.move_on_after(pause):
                await self._alarm.rung.wait()

    async def hold(self) -> str:
        """Returns only when the term is over, with the reason."""
        while self.leading:
            with anyio.move_on_after(self._leads_until - _now()):
                with anyio.move_on_after(self._settings.retry_period):
                    await self._alarm.rung.wait()
                self._alarm.rung.clear()
                if not await self._keep():
                    self._leads_until = -math.inf
                    return f"it is now held by {self._spec.holder_identity or 'nobody'}"
        return f"it was not renewed within {self._settings.renew_deadline:g} s"

    async def release(self) -> None:
        """Call it once `hold` is cancelled. A renewal that was under way may still land, hence the retries."""
        self._leads_until, backoff = -math.inf, Backoff()
        while True:
            try:
                await self._read()
                if self._spec.holder_identity == self.identity:
                    await self._write(holderIdentity="", leaseDurationSeconds=1)
                    log.info("gave the Lease back", lease=self.key)
                return
            except RequestError as error:
                self._complain(error)
                await anyio.sleep(backoff.pause(error.retry_after))

    async def _keep(self) -> bool:
        """Renew while the term lasts. False if the Lease is no longer ours."""
        backoff, outdated = Backoff(), False
        while self.leading:
            try:
                if outdated:
                    await self._read()
                    if self._stored and self._spec.holder_identity != self.identity:
                        return False
                await self._renew()
                break
            except RequestError as error:
                self._complain(error)
                outdated = True
                await anyio.sleep(min(backoff.pause(error.retry_after), self._settings.retry_period))
        return True

    async def _take(self) -> None:
        self.handed_over = self._stored is not None and not self._spec.holder_identity
        transitions = self._spec.lease_transitions + 1 if self._stored else 0
        await self._renew(acquireTime=_timestamp(), leaseTransitions=transitions)

    async def _renew(self, **fields: object) -> None:
        began, seconds = _now(), math.ceil(self._settings.lease_duration)
        await self._write(holderIdentity=self.identity, leaseDurationSeconds=seconds, **fields)
        self.renewal_seconds = _now() - began
        # We count from before the write and the others from after it, so our term ends first.
        self._leads_until = began + self._settings.renew_deadline

    async def _write(self, **fields: object) -> None:
        lease = self._stored or {"metadata": {"name": self._settings.resource_name}}
        spec = {**lease.get("spec", {}), "renewTime": _timestamp(), **fields}
        metadata = {
            **lease["metadata"],
            "annotations": lease["metadata"].get("annotations", {}) | self._annotations,
        }
        body = msgspec.json.encode({**lease, "metadata": metadata, "spec": spec})
        if self._stored:
            reply = await self.lane.request("PUT", object_path(Lease.kind, self.key), body)
        else:
            path = collection_path(Lease.kind, self._settings.resource_namespace)
            reply = await self.lane.request("POST", path, body)
        self._observe(reply)

    async def _read(self) -> None:
        try:
            self._observe(await self.lane.request("GET", object_path(Lease.kind, self.key)))
        except RequestError as error:
            if error.status != 404:
                raise
            if self._stored and self._spec.holder_identity:  # Deleting the Lease does not stop its holder.
                self._free_at = _now() + self._spec.lease_duration_seconds
            self._stored, self._spec = None, LeaseSpec()

    def _observe(self, reply: bytes) -> None:
        try:
            reply = repaired(reply)
            spec = msgspec.json.decode(reply, type=Lease).spec
        except UNDECODABLE as error:
            raise RequestError(500, f"the reply is not a Lease: {error}") from None
        if spec.holder_identity not in ("", self.identity, self._spec.holder_identity):
            log.info("another replica leads", lease=self.key, leader=spec.holder_identity)
        if spec != self._spec:
            self._free_at = _now() + (spec.lease_duration_seconds if spec.holder_identity else 0)
        self._stored, self._spec = msgspec.json.decode(reply), spec

    def _complain(self, error: RequestError) -> None:
        if error.sent and error.status != 409 and not error.missing_permission:
            warn = self.lane.pool.server.complaints.warn
            warn("cannot read or write the Lease", lease=self.key, error=str(error))


class _Alarm:
    """Rings when the watch shows the Lease changed by someone else. A watch may lag, so the Lease is then read."""

    def __init__(self, identity: str) -> None:
        self.rung = asyncio.Event()
        self.lease: Lease | None = None
        self._identity = identity

    def upsert(self, obj: Object) -> None:
        assert isinstance(obj, Lease)
        self.lease = obj
        if obj.spec.holder_identity != self._identity:
            self.rung.set()

    def delete(self, kind: type[Object], key: str) -> None:
        self.rung.set()

    def listing(self, kind: type[Object]) -> None:
        pass

    def retain(self, kind: type[Object], keys: set[str]) -> None:
        pass


def _timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
