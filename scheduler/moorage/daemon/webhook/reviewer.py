"""Puts reviews to the engine. This is the only part of the webhook that runs on the scheduling loop."""

import asyncio
import math
from collections import deque
from time import monotonic

from moorage.daemon.store import EngineStore
from moorage.daemon.webhook.admission import Request
from moorage.kube.lease import Election

FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.002, 0.04
BURST_SECONDS = 0.02  # Reviews may run for this long on end. Beyond it they get half of the loop at most.


class Reviewer:
    def __init__(self, store: EngineStore, election: Election | None) -> None:
        self._store, self._election = store, election
        self._line: deque[tuple[Request, asyncio.Future[str | None]]] = deque()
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
        refusal: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._line.append((request, refusal))
        if len(self._line) == 1:
            self._serve_line()
        return await refusal

    def _serve_line(self) -> None:
        """Many in one turn of the loop: in a burst of our own bindings, reviews arrive faster than it turns."""
        while self._line:
            if (rest := self._rested_at - (began := monotonic())) > 0:
                asyncio.get_running_loop().call_later(rest, self._serve_line)
                return
            request, refusal = self._line.popleft()
            if not refusal.cancelled():
                refusal.set_result(
                    self._store.review_binding(
                        request.pod_key, request.node_name, request.pod_uid, request.dry_run
                    )
                )
            self._rested_at = max(self._rested_at, began - BURST_SECONDS) + 2 * (monotonic() - began)

    def _is_taking_over(self) -> bool:
        election = self._election
        if election is None or election.shown is None or self._store.engine.started:
            return False
        return election.leading or not election.shown.spec.holder_identity
