"""Answers the API server's reviews, from a thread of its own. Whatever goes wrong, the binding is admitted."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from time import monotonic

import aiohttp
import anyio
import structlog

from moorage.daemon.address import Address
from moorage.daemon.metrics import Metrics
from moorage.daemon.side_thread import run_on, side_loop
from moorage.daemon.store import EngineStore
from moorage.daemon.webhook.admission import Request, answer, read_request
from moorage.daemon.webhook.exchange import BadRequest
from moorage.daemon.webhook.leader import FORWARDED, advertise, forward, other_leader, reachable_at
from moorage.daemon.webhook.listener import MAX_CONNECTIONS, Listener
from moorage.daemon.webhook.mounted import MountedCertificate
from moorage.daemon.webhook.reviewer import Reviewer
from moorage.kube.json_text import UNDECODABLE
from moorage.kube.lease import Election
from moorage.kube.pool import Server
from moorage.kube.timing import RateLimit

log = structlog.get_logger()

# Counted from a request's arrival. The API server gives up at 2 s.
UNKNOWN_POD_SECONDS, FORWARD_SECONDS, ANSWER_SECONDS = 1, 1.5, 1.8
REQUESTS_PER_SECOND = 2000
# A thread waits this long for a busy one's interpreter lock, after each of its system calls. Python's 5 ms would
# make the handshakes of a hundred new connections take seconds.
SWITCH_SECONDS = 0.0002


class Webhook:
    """Making one takes the port, and raises ListenError."""

    def __init__(
        self,
        address: Address,
        cert_dir: Path,
        store: EngineStore,
        election: Election | None,
        server: Server,
        metrics: Metrics,
    ) -> None:
        self._metrics = metrics
        self._listener = Listener(address)
        self.certificate = MountedCertificate(cert_dir)
        self._election, self._server = election, server
        self._reviewer, self._scheduling = Reviewer(store, election), asyncio.get_running_loop()
        self._rate = RateLimit(REQUESTS_PER_SECOND, MAX_CONNECTIONS)

    async def run(self) -> None:
        log.info("the webhook is listening", address=str(self._listener.address))
        self._advertise()
        sys.setswitchinterval(SWITCH_SECONDS)
        stopping = asyncio.Event()
        with self._listener.socket, side_loop("webhook") as loop:
            serving = asyncio.ensure_future(run_on(loop, self._serve(stopping)))
            try:
                await self.certificate.follow(self._advertise)
            finally:
                loop.call_soon_threadsafe(stopping.set)
                with anyio.CancelScope(shield=True):
                    await serving

    def _advertise(self) -> None:
        if self._election is None or not self.certificate.fingerprint:
            return
        try:
            address = reachable_at(self._listener.address, self._server.credentials.current.server)
        except OSError as error:
            log.warning(
                "standbys cannot forward reviews here: give --webhook-listen a host", error=str(error)
            )
        else:
            advertise(self._election, address, self.certificate.fingerprint)

    # From here on, it runs on the webhook's thread.

    async def _serve(self, stopping: asyncio.Event) -> None:
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS // 2)
        async with aiohttp.ClientSession(connector=connector) as self._http:
            on_bad = self._metrics.reviews.labels("malformed").inc
            accepting = asyncio.create_task(
                self._listener.run(self._handle, on_bad, lambda: self.certificate.context)
            )
            await stopping.wait()
            accepting.cancel()
            await asyncio.wait([accepting])

    async def _handle(self, headers: Mapping[bytes, bytes], body: bytes) -> bytes:
        began = monotonic()
        await self._rate.wait()
        await asyncio.sleep(
            0
        )  # Requests that a peer has sent ahead must not keep the other connections waiting.
        try:
            request = read_request(body)
        except UNDECODABLE:
            raise BadRequest(HTTPStatus.BAD_REQUEST) from None
        reply = None if FORWARDED.encode() in headers else await self._ask_leader(body, began)
        reply = reply or await self._ask_engine(request, began)
        self._metrics.review_seconds.observe(monotonic() - began)
        return reply

    async def _ask_leader(self, body: bytes, began: float) -> bytes | None:
        """None if that is this replica, or it does not answer. A standby then reviews by what it knows itself."""
        if self._election is None or (leader := other_leader(self._election)) is None:
            return None
        try:
            async with asyncio.timeout(began + FORWARD_SECONDS - monotonic()):
                reply = await forward(self._http, leader, body)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            self._server.complaints.warn(
                "cannot forward a review to the leader",
                address=leader.address,
                error=str(error) or "timed out",
            )
            return None
        self._metrics.reviews.labels("forwarded").inc()
        return reply

    async def _ask_engine(self, request: Request, began: float) -> bytes:
        if not request.node_name:
            self._metrics.reviews.labels("malformed").inc()
            return answer(request, None)
        refusal, result = None, "late"
        with suppress(TimeoutError):
            async with asyncio.timeout(began + ANSWER_SECONDS - monotonic()):
                refusal = await run_on(
                    self._scheduling, self._reviewer.review(request, began + UNKNOWN_POD_SECONDS)
                )
            result = "admitted" if refusal is None else "refused"
        self._metrics.reviews.labels(result).inc()
        return answer(request, refusal)
