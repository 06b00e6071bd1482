"""One plugin's `self.scheduler`.

A plugin may call it from inside a hook, while the engine is in the middle of a try. So what it asks for joins the
plan that is being made, or is put off until the step is over.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from moorage.cluster.groups import Group
from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.owners import Owners
from moorage.cluster.tally import Tally
from moorage.engine.calls import EndAttempt
from moorage.engine.commands import Notify, Problem
from moorage.engine.cycle.disruption import Disruption
from moorage.engine.cycle.feasibility import refusal_of, refused_by_others
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.group.domains import may_ever_use, slots_for
from moorage.engine.cycle.group.wanted_room import WantedRoom
from moorage.engine.cycle.schedule_group import group_of
from moorage.engine.cycle.victim_search import VictimSearch
from moorage.engine.risks.risks import Risks
from moorage.engine.state.draft import Eviction, RoomWanted
from moorage.engine.state.holds import held_on, stand_in
from moorage.engine.state.state import EngineState
from moorage.framework.finding import Finding, Move
from moorage.framework.hold import Hold
from moorage.framework.preemption import Cost, Victims
from moorage.framework.status import Status
from moorage.framework.together import Together
from moorage.model.pod import Pod, placed_on

SOONEST = 0.001  # An action that sets itself again must not keep one tick from ending.


class Handle:
    """Implements `Scheduler`, where each method is described."""

    def __init__(self, state: EngineState, profile: str, plugin: str) -> None:
        self.profile = profile
        self.namespace = state.settings.leader_election.resource_namespace
        self.ignored_resources = state.settings.ignored_resources
        self._state, self._plugin = state, plugin

    @property
    def now(self) -> float:
        return self._state.clock.now

    def enforces(self, resource: str) -> bool:
        return self._state.profiles[self.profile].enforces(resource)

    def when_applied(self, action: Callable[[], object]) -> None:
        self._state.when_applied(partial(self._state.outbox.guarded, action))

    def after(self, seconds: float, key: Hashable, action: Callable[[], object]) -> None:
        guarded, name = partial(self._state.outbox.guarded, action), (self.profile, self._plugin, key)
        hash(name)  # A mistake must fail the hook, and not whatever runs later.
        self._unless_undone(partial(self._state.clock.at, self.now + max(seconds, SOONEST), name, guarded))

    def refusal(self, pod: Pod, node_name: str) -> Status | None:
        state = self._state
        with state.cluster.trial() as trial:
            trial.remove(pod)
            unplaced = placed_on(pod, "") if pod.node_name else pod
            verdict = refusal_of(state, state.profiles[self.profile], unplaced, node_name)
        return None if verdict is None else verdict[1]

    def refused_by_others(self, pod: Pod, nodes: Nodes) -> Mask:
        return refused_by_others(self._state, self._state.profiles[self.profile], pod, nodes, self._plugin)

    def verdict(self, pod: Pod) -> Status | None:
        try:
            Filters(self._state.profiles[self.profile], pod, self._state.cluster, [])
        except EndAttempt as end:
            return end.status
        return None

    def may_use(self, pod: Pod, nodes: Nodes) -> Mask:
        return nodes.take(may_ever_use(self._state.cluster, self._state.profiles[self.profile], pod, set()))

    def together(self, pod: Pod) -> Together | None:
        found = group_of(self._state.profiles[self.profile], pod)
        return found[1] if found else None

    def outranks(self, pod: Pod, others: Sequence[Pod]) -> bool:
        plugins, guarded = self._state.profiles[self.profile].outranking, self._state.outbox.guarded
        return any(guarded(each.outranks, pod, others) for each in plugins)

    def in_queue_order(self, keys: Iterable[str]) -> Iterator[Pod]:
        entries = self._state.pending.queue.in_order(keys)
        return (each.item for each in entries if each.key not in self._state.cluster.pods)

    def rank_again(self, lanes: Iterable[Hashable] | None = None) -> None:
        self._state.pending.queue.rank_again(lanes)

    def activate(self, pod: Pod) -> None:
        self._state.when_applied(partial(self._state.pending.queue.activate, pod.key))

    def allow(self, pod: Pod) -> None:
        _expect(pod=(pod, Pod))
        self._state.when_applied(partial(self._state.assumptions.allow, pod, self._plugin))

    def reject(self, pod: Pod, reason: str) -> None:
        _expect(pod=(pod, Pod))
        self._state.when_applied(partial(self._state.assumptions.reject, pod, self._plugin, str(reason)))

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        _expect(pod=(pod, Pod))
        self._state.when_applied(partial(self._state.outbox.warn, pod, str(reason), str(note)))

    def inform(self, pod: Pod, reason: str, note: str) -> None:
        _expect(pod=(pod, Pod))
        owner = self._state.cluster.index(Owners).of(pod)
        event = Notify(pod, "Normal", str(reason), "Scheduling", str(note), self.profile, owner)
        self._state.when_applied(partial(self._state.outbox.send, event))

    def next_move(self, group: Group, may_move: Callable[[Pod], bool]) -> tuple[Finding, Move] | None:
        return Risks(self._state).next_move(group, may_move)

    def log_error(self, message: str) -> None:
        self._state.outbox.soon(partial(self._state.outbox.send, Problem(f"{self._plugin}: {message}")))

    # Holds.

    def hold(
        self,
        pod: Pod,
        node_name: str,
        seconds: float | None,
        *,
        applies_to: Callable[[Pod], bool] | None = None,
        claimed_by: Group | None = None,
    ) -> None:
        _expect(pod=(pod, Pod), node_name=(node_name, str), claimed_by=(claimed_by, Group | None))
        if not (applies_to is None or callable(applies_to)):
            raise TypeError(f"applies_to must be a function, not {type(applies_to).__name__}")
        until = None if seconds is None else self.now + seconds
        self._unless_undone(
            partial(self._put, Hold(held_on(pod, node_name), self._plugin, until, applies_to, claimed_by))
        )

    def hold_resources(
        self,
        key: str,
        node_name: str,
        amounts: Mapping[str, int],
        seconds: float | None,
        *,
        priority: int = 0,
        applies_to: Callable[[Pod], bool] | None = None,
        claimed_by: Group | None = None,
    ) -> None:
        pod = stand_in(key, node_name, amounts, priority)
        self.hold(pod, node_name, seconds, applies_to=applies_to, claimed_by=claimed_by)

    def find_room(
        self,
        like: Sequence[Pod],
        amounts: Mapping[str, int],
        nodes: Nodes,
        *,
        below_priority: float = -math.inf,
    ) -> dict[str, dict[str, int]]:
        return WantedRoom(self._state, self._state.profiles[self.profile], like, amounts, nodes).spread(
            below_priority
        )

    def capacity_for(
        self, requests: Mapping[str, int], nodes: Nodes, *, below_priority: float = -math.inf
    ) -> float:
        profile = self._state.profiles[self.profile]
        wanted = {name: amount for name, amount in requests.items() if amount > 0 and profile.enforces(name)}
        free = WantedRoom(self._state, profile, (), wanted, nodes).free(soon=True, below=below_priority)
        return float(slots_for(wanted, free, math.inf).sum())

    def release(self, key: str) -> None:
        _expect(key=(key, str))
        self._unless_undone(partial(self._release, key))

    def holds(self) -> list[Hold]:
        return [hold for hold in self._state.holds if hold.owner == self._plugin]

    def held_against(self, pod: Pod, nodes: Nodes) -> list[Pod]:
        holds = self._state.holds
        held = nodes.select(nodes.named(holds.node_names))
        return [other for node in held for other in holds.against(pod, node.name)]

    def held_node(self, key: str) -> str:
        hold = self._state.holds.get(key)
        return hold.pod.node_name if hold else ""

    def held_members(self, pod: Pod) -> Tally:
        return self._state.holds.members_against(pod)

    def _put(self, hold: Hold) -> None:
        if hold.pod.key not in self._state.cluster.pods:
            self._state.holds.put(hold)

    def _release(self, key: str) -> None:
        self._state.holds.release(key)
        self._state.pending.queue.refile(key)  # What a parked pod waits for may depend on its nomination.

    def _unless_undone(self, change: Callable[[], None]) -> None:
        """Outside a try it takes effect at once, before any pod can take the room."""
        if self._state.draft is None:
            change()
        else:
            self._state.when_applied(change)

    # Preemption.

    def find_victims(
        self,
        pod: Pod,
        candidates: Nodes,
        below_priority: float,
        *,
        only: Callable[[Pod], bool] | None = None,
        compare: int = 100,
    ) -> Victims | Status:
        search = VictimSearch(self._state, self._state.profiles[self.profile], pod, below_priority, only)
        if (draft := self._state.draft) and draft.searches is not None and len(candidates):
            draft.searches.append((self._plugin, search, candidates))
            return Victims(candidates[0].name, [], Cost())
        return search.cheapest(candidates, compare)

    def breaking_budgets(self, victims: Iterable[Pod]) -> set[str]:
        return Disruption(self._state, self._state.profiles[self.profile], None).breaking_budgets(victims)

    def nominate(self, pod: Pod, node_name: str) -> None:
        _expect(pod=(pod, Pod), node_name=(node_name, str))
        if room := self._room_wanted_by(pod):
            room.node_name = node_name
        else:
            self._unless_undone(partial(self._nominate, pod, node_name))

    def nominated_node(self, pod: Pod) -> str:
        nomination = self._state.holds.nomination(pod.key)
        return nomination.node_name if nomination else ""

    def nominees(self, node_name: str = "") -> list[Pod]:
        holds = self._state.holds
        return [hold.pod for hold in (holds.on(node_name) if node_name else holds) if hold.shown]

    def evict(self, victim: Pod, preemptor: Pod, *, breaks_budget: bool = False) -> None:
        _expect(victim=(victim, Pod), preemptor=(preemptor, Pod))
        eviction = Eviction(victim, preemptor, self._plugin, bool(breaks_budget))
        if room := self._room_wanted_by(preemptor):
            room.evictions.append(eviction)
        else:
            self._state.when_applied(partial(self._state.evictions.begin, eviction))

    def being_evicted(self) -> list[Pod]:
        return self._state.evictions.under_way

    def is_evicting(self, pod: Pod) -> bool:
        return pod.key in self._state.evictions

    def _nominate(self, pod: Pod, node_name: str) -> None:
        self._state.holds.nominate(pod, node_name, self._plugin)
        self._state.pending.queue.refile(pod.key)

    def _room_wanted_by(self, pod: Pod) -> RoomWanted | None:
        room = self._state.draft and self._state.draft.room_wanted
        return room if room and room.decision.pod.key == pod.key else None


def _expect(**arguments: tuple[object, Any]) -> None:
    """They are used after the hook has returned, when a mistake could no longer fail just that hook."""
    for name, (value, kind) in arguments.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be a {getattr(kind, '__name__', kind)}, not {type(value).__name__}")
