"""Writes Kubernetes events, the only writes that may be dropped."""

import socket
from collections import Counter, OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from time import monotonic, time_ns
from typing import NamedTuple

import anyio

from moorage.daemon.backlog import Backlog
from moorage.engine.commands import STILL_WAITING, Notify
from moorage.kube.client import UNCHECKED, ApiClient
from moorage.kube.errors import RequestError
from moorage.kube.json_text import encode
from moorage.kube.paths import collection_path
from moorage.model.meta import Kind

EVENT = Kind("events.k8s.io/v1", "Event", "events")
CAPACITY = 300_000  # A refusal and a binding for each pod of the largest supported cluster.
PATIENCE_SECONDS = 30
# Written during a burst, these slow its bindings, and they tell nothing that the pod itself does not.
SCHEDULED_PATIENCE_SECONDS = 120
REPEAT_SECONDS = 300
GIVE_UP_SECONDS = 600
NOTE_BYTES = 1024


class _Unsent(NamedTuple):
    """An event to write. It does not keep its pod in memory, since a burst leaves very many waiting."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    type: str
    reason: str
    action: str
    note: str
    profile: str
    nanoseconds: int


class Recorder:
    def __init__(self, client: ApiClient, must_give_way: Callable[[], bool]) -> None:
        self._others = Backlog(self._write, client.events.slots, must_give_way, PATIENCE_SECONDS)
        self._scheduled = Backlog(self._write, client.events.slots, must_give_way, SCHEDULED_PATIENCE_SECONDS)
        self.outcomes = Counter(written=0, folded=0, dropped=0)
        self._client = client
        self._host = socket.gethostname()
        self._warned: OrderedDict[int, float] = OrderedDict()  # When, by a hash of the warning.

    @property
    def unwritten(self) -> int:
        return len(self._others) + len(self._scheduled)

    async def run(self) -> None:
        """Side by side, so that no warning waits behind a whole burst's `Scheduled` events."""
        async with anyio.create_task_group() as tasks:
            for backlog in (self._others, self._scheduled):
                tasks.start_soon(backlog.run)

    def record(self, event: Notify) -> None:
        pod = event.pod
        key = (pod.uid, event.reason, event.note) if event.about else (pod.uid, event.reason)
        if self._folds(event):
            self.outcomes["folded"] += 1
            return
        backlog = self._scheduled if event.reason == "Scheduled" else self._others
        if backlog is self._scheduled and self._others.holds(
            pod.namespace, stale := (pod.uid, STILL_WAITING)
        ):
            self._others.drop(pod.namespace, stale)
            self.outcomes["folded"] += 1
        if backlog.holds(pod.namespace, key):
            self.outcomes["folded"] += 1
        elif self.unwritten >= CAPACITY:
            # The namespace with the most events loses one, so that it cannot crowd out the others'.
            max(self._others, self._scheduled, key=len).drop_from_longest_line()
            self._drop("too many are waiting")
        what = (event.type, event.reason, event.action, event.note, event.profile)
        about = event.about
        whom = (
            (about.api_version, about.kind, pod.namespace, about.name, about.uid)
            if about
            else ("v1", "Pod", pod.namespace, pod.name, pod.uid)
        )
        backlog.put(pod.namespace, key, _Unsent(*whom, *what, time_ns()))

    def _folds(self, event: Notify) -> bool:
        """A refusal that ends a wait is news even if it was given before: `explain` goes by the later of the two."""
        if event.reason == STILL_WAITING:
            self._is_repeat(hash((event.pod.uid, STILL_WAITING)))
        if event.type != "Warning":
            return False
        waited = hash((event.pod.uid, STILL_WAITING))
        ends_wait = event.reason == "FailedScheduling" and self._warned.pop(waited, 0) > 0
        return self._is_repeat(hash((event.pod.uid, event.reason, event.note))) and not ends_wait

    def _is_repeat(self, warning: int) -> bool:
        now, warned = monotonic(), self._warned
        while warned and (len(warned) >= CAPACITY or now - next(iter(warned.values())) > REPEAT_SECONDS):
            warned.popitem(last=False)
        if warning in warned:
            return True
        warned[warning] = now
        return False

    async def _write(self, event: _Unsent) -> None:
        path = collection_path(EVENT, event.namespace) + UNCHECKED
        try:
            await self._client.events.request("POST", path, self._manifest(event))
        except RequestError as error:
            if error.transient and time_ns() - event.nanoseconds < GIVE_UP_SECONDS * 10**9:
                raise
            if error.status != 409:  # The name is taken by an earlier try, whose reply was lost.
                self._drop(str(error))
                return
        self.outcomes["written"] += 1

    def _drop(self, why: str) -> None:
        self.outcomes["dropped"] += 1
        self._client.server.complaints.warn("dropping events", error=why)

    def _manifest(self, event: _Unsent) -> bytes:
        when = datetime.fromtimestamp(event.nanoseconds / 1e9, UTC)
        named = {"namespace": event.namespace, "name": event.name, "uid": event.uid}
        return encode(
            {
                "apiVersion": EVENT.api_version,
                "kind": EVENT.name,
                "metadata": {"name": f"{event.name[:230].rstrip('.-')}.{event.nanoseconds:x}"},
                "eventTime": when.isoformat(timespec="microseconds"),
                "regarding": {"apiVersion": event.api_version, "kind": event.kind, **named},
                "type": event.type,
                "reason": event.reason,
                "action": event.action,
                "note": _shorten(event.note),
                "reportingController": event.profile,
                "reportingInstance": f"{event.profile}-{self._host}"[:128],
            }
        )


def _shorten(note: str) -> str:
    encoded = note.encode(errors="replace")
    if len(encoded) > NOTE_BYTES:
        encoded = encoded[: NOTE_BYTES - 4] + b" ..."
    return encoded.decode(errors="ignore")
