"""The search for the node on which room is cheapest to make, behind `Scheduler.find_victims`.

Arrays put the nodes in order of promise. Of the most promising, those that may still be the cheapest get a guess
at their victims, and the best guesses are put to a trial of the filters.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.groups import requested_in_named_groups
from moorage.cluster.held import NodesWithHolds
from moorage.cluster.nodes import Mask, Nodes, Rows, rows_of
from moorage.cluster.priorities import Priorities
from moorage.cluster.work import TooCostly
from moorage.engine.calls import blaming, call
from moorage.engine.cycle.attempt import TRY_CAP
from moorage.engine.cycle.disruption import SEARCHING, Disruption
from moorage.engine.cycle.victims import NodeVictims, least_cost
from moorage.engine.state.state import EngineState
from moorage.framework.plugin import Plugin
from moorage.framework.preemption import Cost, Victims
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.node import Node
from moorage.model.pod import Pod

NO_VICTIMS = "No preemption victims found for incoming pod"
NO_HELP = "Preemption is not helpful for scheduling"
NOT_ENOUGH = "node(s) would not fit it even without their pods of lower priority"
TOO_COSTLY = "node(s) have pods that are too costly to try out"
LOWEST = -(2**31)  # Of priorities.
LAST_RESORT = Cost(broken_budgets=2**31)  # In place of a bound for which no work is left.
# A group's members share this many comparisons of nodes, but each gets a few.
COMPARED_FOR_A_GROUP, FEWEST_COMPARED = 200, 3


class Prospects(NamedTuple):
    """For each node, as far as resources can tell."""

    has_victims: Mask
    highest: NDArray[np.float64]  # Its highest victim has at least this priority. Infinite if none will do.
    victims: NDArray[np.float64]  # About this many must go, if they are of a size.


class Obstacle(NamedTuple):
    """A filter that only the going of certain pods can satisfy."""

    plugin: Plugin
    refused: Mask  # Among all nodes.
    avoided: set[Hashable]  # The keys that those pods take.


class Guess(NamedTuple):
    cost: Cost
    choice: NodeVictims
    victims: list[Pod] | None  # None while the cost is only a lower bound.


class VictimSearch:
    def __init__(
        self, state: EngineState, profile: Profile, pod: Pod, below: float, only: Callable[[Pod], bool] | None
    ) -> None:
        self._state, self._cluster, self._profile = state, state.cluster, profile
        self._pod, self._below, self._only = pod, below, only
        self._disruption = Disruption(state, profile, pod)
        room = state.draft and state.draft.room_wanted
        self._room = room if room and room.decision.pod.key == pod.key else None
        useless = self._room.useless if self._room else None
        self._useless = (
            set() if useless is None else useless.setdefault((below, getattr(only, "__code__", only)), set())
        )
        self._costly = set() if useless is None else useless.setdefault(TOO_COSTLY, set())
        self._offered: dict[str, Pod] = {}
        for plugin in profile.offering:
            with blaming(plugin, "offered_victims"):
                self._offered.update((each.key, each) for each in plugin.offered_victims(pod))
        self._cluster.spend(len(self._offered), SEARCHING)
        self._going: set[str] = set()  # The keys of the pods that are known to be free to go.
        self._spared_for_now: Pod | None = None  # A pod that would be a victim, had its eviction not failed.

    def cheapest(self, candidates: Nodes, compare: int) -> Victims | Status:
        if coming := self._room_that_is_coming():
            return coming
        if self._cluster.index(Priorities).lowest >= self._below and not self._offered:
            return Status.unresolvable(self._why_not(len(candidates), 0))
        first_choices = [
            call(plugin, plugin.preempts_first_on, self._pod) for plugin in self._profile.steering
        ]
        favoured = (
            candidates.select(candidates.named(filter(None, first_choices))) if any(first_choices) else None
        )
        first = self._cheapest_among(favoured, compare) if favoured is not None and len(favoured) else None
        if isinstance(first, Victims) and not first.cost.broken_budgets:
            return first
        best = self._cheapest_among(candidates, compare)
        spares_none = isinstance(best, Status) or (
            isinstance(first, Victims) and first.cost.broken_budgets <= best.cost.broken_budgets
        )
        return first if isinstance(first, Victims) and spares_none else best

    def _cheapest_among(self, candidates: Nodes, compare: int) -> Victims | Status:
        wanted = self._profile.enforced_requests(self._pod)
        prospects = self._prospects(candidates, wanted)
        obstacles, only_resources = self._obstacles(candidates)
        guess = partial(self._guess, candidates, wanted, obstacles, only_resources)
        best = None
        for shortlist in self._shortlists(candidates, prospects, compare):
            bounds = [self._bound(candidates[at], wanted, prospects.highest.item(at)) for at in shortlist]
            best = self._try_in_turn(self._cheapest_first(shortlist, bounds, guess), best)
            if best and (self._is_harmless(best) or self._cluster.work.is_running_short):
                break
        return best or self._none_found(len(candidates), int(prospects.has_victims.sum()))

    def _is_harmless(self, found: Victims) -> bool:
        """A group's members have too little work each to look on for a node where nobody else is lost."""
        in_group = self._state.draft is not None and self._state.draft.size > 1
        return not found.cost.broken_budgets and (in_group or found.cost.victims <= len(found.pods))

    def most_promising(self, nodes: Nodes) -> list[str]:
        """The names of those on which evictions may make room, best first."""
        prospects = self._prospects(nodes, self._profile.enforced_requests(self._pod))
        return [node.name for node in nodes.select(self._by_promise(nodes, prospects))]

    def candidates_on(self, node_name: str) -> tuple[list[Pod], list[Pod]]:
        """The pods that are leaving anyway, and those that may be evicted."""
        pods, evictions = self._cluster.pods_on(node_name), self._state.evictions
        self._cluster.spend(8 + len(pods), SEARCHING)
        admitted = self._state.foreign.admitted
        leaving, staying = [each for each in pods if each.key in admitted] if admitted else [], []
        for each in filter(self._is_eligible, pods):
            if each.key in admitted:
                continue
            if each.metadata.deletion_timestamp is None and each.key not in evictions:
                staying.append(each)
            elif evictions.is_leaving(each):
                leaving.append(each)
        return leaving, list(filter(self._may_go, staying)) if self._disruption.may_spare_any else staying

    def _room_that_is_coming(self) -> Victims | None:
        """The pod's nominated node, if it fits there once the pods that are leaving have left."""
        nomination = self._state.holds.nomination(self._pod.key)
        node = self._cluster.get(Node, nomination.node_name) if nomination else None
        if node is None or (self._room and not self._room.among.named([node.name]).any()):
            return None
        leaving = self._state.evictions.leaving_for(self._pod.key, node.name)
        fits = self._choice(node, leaving, []).fits_without([])
        return Victims(node.name, [], Cost()) if fits else None

    # What arrays can tell.

    def _prospects(self, nodes: Nodes, wanted: Mapping[str, int]) -> Prospects:
        self._cluster.spend(len(wanted) * (10 + len(nodes) // 100), SEARCHING)
        lacking = {name: float(amount) - nodes.free(name) for name, amount in wanted.items()}
        lacking = {name: lack for name, lack in lacking.items() if (lack > 0).any()}
        highest, victims, pods = np.full(len(nodes), np.inf), np.zeros(len(nodes)), np.zeros(len(nodes))
        for priority, freed in self._cluster.index(Priorities).freed(
            nodes, [*{*lacking, "pods"}], self._below
        ):
            pods = freed["pods"]
            now, share = (pods > 0) & np.isinf(highest), np.zeros(len(nodes))
            for name, lack in lacking.items():
                now &= freed[name] >= lack * (1 - 1e-12)  # Floats must not rule out what just fits.
                share = np.maximum(share, lack / np.maximum(freed[name], 1))
            highest[now] = priority
            victims[now] = np.ceil(share * pods)[now]
        has_victims = pods > 0
        if self._offered:  # Their priorities are at least the limit.
            offering = nodes.named({each.node_name for each in self._offered.values()})
            highest[offering & np.isinf(highest)] = min(
                self._below, *(each.priority for each in self._offered.values())
            )
            has_victims |= offering
        if admitted := self._state.foreign.admitted:  # They may yet go for nothing, whatever their priority.
            self._cluster.spend(len(admitted) // 4, SEARCHING)
            highest[
                nodes.named(
                    {self._cluster.pods[key].node_name for key in admitted if key in self._cluster.pods}
                )
            ] = LOWEST
        return Prospects(has_victims, highest, victims)

    def _obstacles(self, candidates: Nodes) -> tuple[list[Obstacle], bool]:
        """The filters that say which pods are in their way, and whether only resources are short."""
        if self._room is None or self._room.decision.verdict:
            return [], False
        profile, masks = self._profile, dict[str, Mask]()
        for refusal in self._room.decision.refusals:
            masks.setdefault(refusal.plugin, np.zeros(len(self._cluster.nodes), np.bool_))[refusal.where] = (
                True
            )
        masks = {name: mask for name, mask in masks.items() if candidates.take(mask).any()}
        for plugin in profile.resource_filters:
            masks.pop(plugin.name, None)
        obstacles = []
        for plugin in profile.filters:
            if plugin.name in masks and plugin.name not in profile.reading_any_pod:
                with blaming(plugin, "contention"):
                    contention = plugin.contention(self._pod)
                    avoided = (
                        {*contention.avoids_on_node, *contention.avoids_anywhere} if contention else set()
                    )
                obstacles.append(Obstacle(plugin, masks[plugin.name], avoided))
        return obstacles, not masks

    def _by_promise(self, nodes: Nodes, prospects: Prospects) -> Rows:
        possible = np.flatnonzero(np.isfinite(prospects.highest) & ~nodes.named(self._useless))
        self._cluster.spend(20 + len(possible) // 10, SEARCHING)
        with_holds = NodesWithHolds(nodes, self._state.holds.resources_against(self._pod))
        held = with_holds.requested("pods") > nodes.requested("pods")
        keys = [
            prospects.victims,
            self._needs_members(nodes),
            prospects.highest,
            held,
        ]  # The last counts most.
        if (draft := self._state.draft) and draft.lost:
            self._cluster.spend(len(draft.lost) // 4, SEARCHING)
            pods = self._cluster.pods
            keys.insert(-1, ~nodes.named(pods[key].node_name for key in draft.lost if key in pods))
        return possible[np.lexsort([key[possible] for key in keys])]

    def _needs_members(self, nodes: Nodes) -> Mask:
        """Where pods of a group that a plugin names must go, whose loss may cost that whole group."""
        needs, groups = np.zeros(len(nodes), np.bool_), self._state.holds.groups
        if groups is not None and (requested := requested_in_named_groups(groups)):
            for name, amount in self._pod.requests.items():
                if name in requested:
                    needs |= nodes.allocatable(name) - nodes.counts(requested[name]) < amount
        return needs

    def _shortlists(self, nodes: Nodes, prospects: Prospects, compare: int) -> Iterator[list[int]]:
        order = self._by_promise(nodes, prospects)
        members = self._state.draft.size if self._state.draft else 1
        size = max(
            min(compare, max(COMPARED_FOR_A_GROUP // members, FEWEST_COMPARED)) if members > 1 else compare, 1
        )
        return (order[start : start + size].tolist() for start in range(0, len(order), size))

    # Node by node.

    def _bound(self, node: Node, wanted: Mapping[str, int], highest: float) -> Cost:
        if self._cluster.work.is_running_short:
            return LAST_RESORT
        return least_cost(self._state, self._disruption, node, wanted, highest)

    def _cheapest_first(
        self, shortlist: list[int], bounds: list[Cost], guess: Callable[[int, Cost], Guess | None]
    ) -> Iterator[Guess]:
        """A guess asks plugins about each pod of a node, so it is put off until the node's bound is the lowest."""
        made: list[tuple[Cost, int, Guess]] = []
        for bound, place in sorted((bound, place) for place, bound in enumerate(bounds)):
            while made and (made[0][:2] < (bound, place) or self._cluster.work.is_running_short):
                yield heappop(made)[-1]
            if new := guess(shortlist[place], bound):
                heappush(made, (new.cost, place, new))
        yield from (each for *_, each in sorted(made))

    def _guess(
        self,
        nodes: Nodes,
        wanted: Mapping[str, int],
        obstacles: list[Obstacle],
        only_resources: bool,
        index: int,
        bound: Cost,
    ) -> Guess | None:
        node, row, began = nodes[index], rows_of(nodes)[index], self._cluster.work.total
        leaving, staying = self.candidates_on(node.name)
        going = [*leaving, *staying, *self._disruption.evicted_with(staying)]
        if all(self._clears(obstacle, going) for obstacle in obstacles if obstacle.refused[row]):
            for allowed in self._allowed_sets(staying, wanted):
                choice = self._choice(node, leaving, allowed)
                if (victims := choice.by_resources(wanted)) is not None:
                    break
            if victims is not None and only_resources:
                return Guess(choice.cost(victims), choice, victims)
            if victims is not None:
                return Guess(bound, choice, None)
        self._rule_out(node, began)
        return None

    def _allowed_sets(self, staying: list[Pod], wanted: Mapping[str, int]) -> Iterator[list[Pod]]:
        """If plugins will not let all of them go: as many as may of the least important, and then of the largest."""
        disruption = self._disruption
        if not disruption.forbidder_of(staying, self._pod):
            yield staying
            return
        order = disruption.by_importance(staying)[::-1]
        for _ in range(2):
            allowed: list[Pod] = []
            for each in order:
                allowed += [each] * (not disruption.forbidder_of([*allowed, each], self._pod))
            yield allowed
            order.sort(
                key=lambda pod: -sum(pod.requests.get(name, 0) / amount for name, amount in wanted.items())
            )

    def _try_in_turn(self, guesses: Iterable[Guess], best: Victims | None) -> Victims | None:
        work = self._cluster.work
        for cost, choice, guessed in guesses:
            if best is not None and (cost >= best.cost or work.is_running_short):
                break
            began = work.total
            try:
                victims = (
                    guessed if guessed is not None and choice.fits_without(guessed) else choice.by_trial()
                )
            except TooCostly:
                if (
                    work.total - began > TRY_CAP // 2
                ):  # Its pods are to blame, so the next try passes it over.
                    self._costly.add(choice.node.name)
                    self._rule_out(choice.node, began)
                raise
            if victims is None or not (victims or choice.leaving):
                if self._room and choice.refused_by is not None:
                    self._room.obstacles.add(choice.refused_by)
                self._rule_out(choice.node, began)
                continue
            found = Victims(choice.node.name, victims, choice.cost(victims))
            best = found if best is None or found.cost < best.cost else best
        return best

    def _choice(self, node: Node, leaving: list[Pod], staying: list[Pod]) -> NodeVictims:
        return NodeVictims(self._state, self._profile, self._disruption, self._pod, node, leaving, staying)

    def _is_eligible(self, pod: Pod) -> bool:
        return (pod.spec.priority < self._below or pod.key in self._offered) and (
            self._only is None or self._only(pod)
        )

    def _may_go(self, victim: Pod) -> bool:
        if victim.key in self._going:
            return True
        others = self._disruption.evicted_with([victim])
        for each in (victim, *others):
            if self._disruption.why_spared(each):
                if self._state.evictions.recent_failure(each):
                    self._spared_for_now = each
                return False
        if not all(map(self._is_eligible, others)):
            return False
        self._going.update(each.key for each in others)
        return True

    def _clears(self, obstacle: Obstacle, going: list[Pod]) -> bool:
        """Whether any of the pods may be what the filter objects to."""
        if not obstacle.avoided:
            return False
        self._cluster.spend(4 * len(going), SEARCHING)
        with blaming(obstacle.plugin, "contention"):
            taken = (obstacle.plugin.contention(each) for each in going)
            return any(each and not obstacle.avoided.isdisjoint(each.takes) for each in taken)

    def _rule_out(self, node: Node, began: int) -> None:
        """A single pod's try that is begun again need not look at the node, so that work counts as cached."""
        self._useless.add(node.name)
        if self._room and self._room.useless is not None:
            self._cluster.work.cached += self._cluster.work.total - began

    # Saying why not.

    def _none_found(self, candidates: int, with_victims: int) -> Status:
        state, spared = self._state, self._spared_for_now
        if spared and (failure := state.evictions.recent_failure(spared)):
            wake = partial(state.pending.queue.activate, self._pod.key)
            state.clock.at(failure.retry_at, (VictimSearch, self._pod.key), wake)
            return Status.unschedulable(f"preemption: {self._disruption.why_spared(spared)}")
        return Status.unschedulable(self._why_not(candidates, with_victims))

    def _why_not(self, candidates: int, with_victims: int) -> str:
        total = len(self._cluster.nodes)
        counts = {
            NO_HELP: total - candidates,
            NO_VICTIMS: candidates - with_victims,
            NOT_ENOUGH: max(with_victims - len(self._costly), 0),
            TOO_COSTLY: len(self._costly),
        }
        tally = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))
        return f"preemption: 0/{total} nodes are available: {tally}."
