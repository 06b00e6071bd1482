"""The pieces of state that make up one engine, wired together."""

from functools import partial

from moorage.cluster.state import ClusterState
from moorage.engine.clock import Clock
from moorage.engine.extenders.requests import ExtenderRequests
from moorage.engine.outbox import Outbox
from moorage.engine.state.assumptions import Assumptions
from moorage.engine.state.evictions import Evictions
from moorage.engine.state.holds import Holds
from moorage.engine.state.pending import PendingPods
from moorage.framework.config import Settings
from moorage.framework.events import Event
from moorage.framework.profile import Profile


class EngineState:
    def __init__(self, settings: Settings, now: float, sweep_after: float | None) -> None:
        self.settings = settings
        self.profiles: dict[str, Profile] = {}
        self.clock = Clock(now)
        self.outbox = Outbox()
        self.extender_requests = ExtenderRequests(self.outbox)
        self.cluster = ClusterState(self.outbox.problem)
        self.holds = Holds(self.cluster.pods, self.clock, self._hold_ended)
        self.pending = PendingPods(
            settings, self.profiles, self.holds, self.outbox, sweep_after, self.cluster.work
        )
        self.assumptions = Assumptions(self.cluster, self.pending, self.holds, self.clock, self.outbox)
        self.evictions = Evictions(self.cluster, self.assumptions, self.outbox)

    def _hold_ended(self, event: Event, key: str) -> None:
        self.outbox.soon(partial(self.pending.announce, event, key))
