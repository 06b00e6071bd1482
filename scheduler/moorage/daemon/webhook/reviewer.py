"""Puts reviews to the engine. This is the only part of the webhook that runs on the scheduling loop."""

import asyncio
import math
from time import monotonic

from moorage.daemon.store import EngineStore
from moorage.daemon.webhook.admission import Request
from moorage.kube.lease import Election

FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.002, 0.04
BURST_SECONDS = 0.02  # Reviews may run for this long on end. Beyond it they get half of the loop at most.


class Reviewer:
    def __init__(self, store: EngineStore, election: Election | None) -> None:
        self._store, self._election = store, election
        self._turn = asyncio.Lock()
        self._rested_at = -math.inf

    async def review(self, request: Request, wait_until: float) -> str | None:
        """A review can come before the watch has shown its pod, so it waits for that up to `wait_until`.

        It also waits for a take-over to end, since the watch may not yet show the former leader's last bindings.
        """
        key, uid, pause = request.pod_key, request.pod_uid, FIRST_POLL_SECONDS
        while (left := wait_until - monotonic()) > 0:
            if self._store.engine.knows_pod(key, uid) and not self._is_taking_over():
                break
            await asyncio.sleep(min(pause, left))
            pause = min(2 * pause, LAST_POLL_SECONDS)
        async with self._turn:
            if (rest := self._rested_at - monotonic()) > 0:
                await asyncio.sleep(rest)
            began = monotonic()
            refusal = self._store.review_binding(key, request.node_name, uid, request.dry_run)
            self._rested_at = max(self._rested_at, began - BURST_SECONDS) + 2 * (monotonic() - began)
        return refusal

    def _is_taking_over(self) -> bool:
        election = self._election
        if election is None or election.shown is None or self._store.engine.started:
            return False
        return election.leading or not election.shown.spec.holder_identity
