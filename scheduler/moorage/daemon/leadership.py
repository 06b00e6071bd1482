"""A replica's term as leader: what must come before its first binding, and before it gives the Lease back."""

from collections.abc import Callable, Sequence
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from moorage.engine.engine import Engine
from moorage.framework.config.settings import LeaderElection
from moorage.kube.client import ApiClient
from moorage.kube.fence import Fence
from moorage.kube.lease import Election
from moorage.kube.mirror import Mirror
from moorage.kube.slots import SLOW_SECONDS
from moorage.model.pod import Pod

log = structlog.get_logger()

RELEASE_SECONDS = 3


class Leadership:
    def __init__(self, client: ApiClient, settings: LeaderElection, on_lost: Callable[[], None]) -> None:
        self.election = Election(client.watches, settings)
        self.lost = False
        self._client = client
        self._on_lost = on_lost
        self._holding = anyio.CancelScope()
        self._fenced = False  # The fence against earlier leaders' bindings is up.
        for lane in client.lanes.values():
            lane.pool.before_sending = self.election.check

    async def win(self, background: TaskGroup, mirrors: Sequence[Mirror], engine: Engine) -> list[str]:
        """Returns when the state holds all that any earlier leader has bound, or ever will.

        The exceptions are the pods that could not be fenced, whose keys it returns.
        """
        election = self.election
        background.start_soon(election.mirror.run)
        log.info("standing by", lease=election.key, identity=election.identity)
        await election.acquire()
        background.start_soon(self._hold)
        log.info("won the Lease", lease=election.key, handed_over=election.handed_over)
        fence = Fence(self._client, engine.profiles, election.identity)
        if not election.handed_over:
            waiting = await fence.put_up(background, lambda: election.renewal_seconds < SLOW_SECONDS)
            log.info(
                "fenced the waiting pods", pods=waiting - len(fence.unfenced), unfenced=len(fence.unfenced)
            )
        unfenced = list(fence.unfenced)  # One that is fenced later may have been bound since the catching up.
        self._fenced = True
        stir = partial(fence.stir, lambda: [entry.item for entry in engine.queue])
        async with anyio.create_task_group() as tasks:
            for mirror in mirrors:
                tasks.start_soon(mirror.catch_up, stir if mirror.type is Pod else None)
        return unfenced

    async def resign(self, bindings_in_doubt: int) -> None:
        """A Lease that is given back tells the next leader that it need not fence."""
        if not self.election.leading:
            return
        if bindings_in_doubt or not self._fenced:
            log.warning("a binding may still land; leaving the Lease to expire", lease=self.election.key)
            return
        self._holding.cancel()
        # Events only tell what was done, and the next leader would not write them.
        self._client.events.pool.before_sending = lambda: None
        with anyio.move_on_after(RELEASE_SECONDS):
            await self.election.release()

    async def _hold(self) -> None:
        with self._holding:
            reason = await self.election.hold()
            if not self._holding.cancel_called:
                log.error("lost the Lease", lease=self.election.key, reason=reason)
                self.lost = True
                self._on_lost()
