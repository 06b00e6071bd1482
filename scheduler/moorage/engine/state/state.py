"""All that one engine knows between attempts, wired together."""

from collections.abc import Callable
from functools import partial

from moorage.cluster.budgets import Budgets
from moorage.cluster.groups import Groups
from moorage.cluster.priorities import Priorities
from moorage.cluster.state import ClusterState
from moorage.engine.clock import Clock
from moorage.engine.extenders.requests import ExtenderRequests
from moorage.engine.mistakes.corrections import Corrections
from moorage.engine.outbox import Outbox
from moorage.engine.replicas.sharing import Sharing
from moorage.engine.state.assumptions import Assumptions
from moorage.engine.state.draft import Draft
from moorage.engine.state.evictions import Evictions
from moorage.engine.state.foreign import ForeignPods
from moorage.engine.state.holds import Holds
from moorage.engine.state.pending import PendingPods
from moorage.framework.config import Settings
from moorage.framework.events import Event
from moorage.framework.hooks import overrides
from moorage.framework.profile import Profile


class EngineState:
    def __init__(self, settings: Settings, now: float, sweep_after: float | None) -> None:
        self.settings = settings
        self.profiles: dict[str, Profile] = {}
        self.clock = Clock(now)
        self.outbox = Outbox()
        self.corrections = Corrections(settings.installed.values())
        self.draft: Draft | None = None  # Of the try that is under way.
        self.cluster = ClusterState(self.outbox.problem)
        self.sharing = Sharing(self.cluster, settings.feature_gates["ReplicaSharing"])
        self.holds = Holds(self.cluster, self.clock, self.outbox, self._announce)
        self.pending = PendingPods(
            settings, self.profiles, self.holds, self.outbox, sweep_after, self.cluster.work
        )
        self.assumptions = Assumptions(self.cluster, self.pending, self.holds, self.clock, self.outbox)
        self.foreign = ForeignPods(
            self.profiles, self.holds, self.clock, settings.leader_election.resource_namespace
        )
        self.evictions = Evictions(
            self.cluster,
            self.assumptions,
            self.clock,
            self.outbox,
            self.pending.queue.activate,
            self.foreign.admitted,
        )
        self.extender_requests = ExtenderRequests(
            settings.extender_concurrency, partial(self.pending.queue.resume, at_once=True)
        )

    def equip_for_plugins(self) -> None:
        """Once the profiles exist, set up what their plugins turn out to need."""
        profiles = self.profiles.values()
        self.holds.rivals.plugins = {each.name: each for profile in profiles for each in profile.contending}
        self.holds.groups = next((each for each in self.cluster.indexes if isinstance(each, Groups)), None)
        self.cluster.index(Priorities)
        plugins = (plugin for profile in profiles for plugin in profile.plugins)
        self.pending.laning = next((each for each in plugins if overrides(type(each), "queue_lane")), None)
        self.holds.lane_of = self.pending.lane_of
        if any(profile.post_filter for profile in profiles):
            self.evictions.budgets = self.cluster.index(Budgets)

    def when_applied(self, action: Callable[[], object]) -> None:
        """During a try the action joins its plan. At any other time it is run before the next step."""
        if self.draft is None:
            self.outbox.soon(action)
        else:
            self.draft.actions.append(action)

    def _announce(self, event: Event, key: str) -> None:
        self.pending.announce(event, key)
