"""Which pods must leave one node for a preemptor to fit there."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from math import inf
from operator import sub

from moorage.engine.cycle.disruption import SEARCHING, Disruption
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.state.state import EngineState
from moorage.framework.preemption import Cost
from moorage.framework.profile import Profile
from moorage.model.node import Node
from moorage.model.pod import Pod


class NodeVictims:
    """A node, and those of its pods that may be evicted. Those that are leaving anyway cost nothing."""

    def __init__(
        self,
        state: EngineState,
        profile: Profile,
        disruption: Disruption,
        pod: Pod,
        node: Node,
        leaving: list[Pod],
        staying: list[Pod],
    ) -> None:
        self.node, self.leaving = node, leaving
        self.refused_by: str | None = None  # The plugin that refuses the node even with all of them gone.
        self._state, self._profile, self._disruption, self._pod = state, profile, disruption, pod
        state.cluster.spend(20 + 3 * len(staying), SEARCHING)
        staying = disruption.by_importance(staying)
        self._guarded = disruption.breaking_budgets(staying)
        # The order in which they are spared if they can be: guarded pods first, each kind by importance.
        self._staying = (
            sorted(staying, key=lambda each: each.key not in self._guarded) if self._guarded else staying
        )

    def fits_without(self, victims: list[Pod]) -> bool:
        with self._state.cluster.trial(after_evictions=True) as trial:
            for each in (*self.leaving, *victims, *self._disruption.evicted_with(victims)):
                trial.remove(each)
            return self._fits()

    def by_resources(self, wanted: Mapping[str, int]) -> list[Pod] | None:
        """By arithmetic alone, which is exact unless a filter objects to something besides what is `wanted`."""
        return self._sparing_budgets(partial(self._by_resources, wanted))

    def by_trial(self) -> list[Pod] | None:
        """Take all of them off, and put back each with which the preemptor still passes every filter."""
        return self._sparing_budgets(self._by_trial)

    def _sparing_budgets(self, choose: Callable[[], list[Pod] | None]) -> list[Pod] | None:
        """If the pod that would break a budget cannot be spared, another of that budget's pods may be."""
        victims, breaking = choose(), self._disruption.breaking_budgets
        if not (victims and self._guarded and (broken := breaking(victims))):
            return victims
        order, again = self._staying, self._disruption.sharing_a_budget(victims, broken)
        guarded = sorted(order, key=lambda each: each.key not in self._guarded and each.key not in again)
        # One large pod may do for several small ones.
        charged = self._disruption.sharing_a_budget(order, self._guarded | again)
        self._state.cluster.spend(len(charged) * (1 + len(self._pod.requests) // 4), SEARCHING)
        by_size = sorted(order, key=lambda each: self._size(each) if each.key in charged else inf)
        breakers_first = sorted(by_size, key=lambda each: each.key not in broken)
        for retry in (each for each in (guarded, by_size, breakers_first) if each != order):
            self._staying = retry
            if broken and (other := choose()) is not None and len(fewer := breaking(other)) < len(broken):
                victims, broken = other, fewer
        self._staying = order
        return victims

    def _size(self, pod: Pod) -> float:
        """As a share of what the preemptor asks for."""
        return sum(
            pod.requests.get(name, 0) / amount for name, amount in self._pod.requests.items() if amount
        )

    def _by_resources(self, wanted: Mapping[str, int]) -> list[Pod] | None:
        cluster, node = self._state.cluster, self.node
        held = self._state.holds.against(self._pod, node.name)
        leaving = [each for each in self.leaving if each.node_name == node.name]
        cluster.spend(len(wanted) * (2 + len(held)), SEARCHING)
        # For each resource that is short: what each pod that stays takes, and what is spare if all of them go.
        takes, spare = [], []
        for name, amount in wanted.items():
            free = node.allocatable.get(name, 0) - cluster.requested_on(node.name, name) - amount
            if held or leaving:
                free += sum(_amounts(leaving, name)) - sum(_amounts(held, name))
            if free < 0:
                cluster.spend(len(self._staying), SEARCHING)
                takes.append(_amounts(self._staying, name))
                spare.append(free + sum(takes[-1]))
        if min(spare, default=0) < 0:
            return None
        victims = []
        for each, taken in zip(self._staying, zip(*takes, strict=True), strict=False):
            left = list(map(sub, spare, taken))
            if min(left) < 0:
                victims.append(each)
            else:
                spare = left
        return victims

    def _by_trial(self) -> list[Pod] | None:
        with self._state.cluster.trial(after_evictions=True) as trial:
            for each in (*self.leaving, *self._staying):
                trial.remove(each)
            if refused := refusal_of(self._state, self._profile, self._pod, self.node.name):
                self.refused_by = refused[0]
                return None
            victims = []
            for each in self._staying:
                trial.add(each)
                if not self._fits():
                    trial.remove(each)
                    victims.append(each)
        return victims if not self._disruption.evicted_with(victims) or self.fits_without(victims) else None

    def cost(self, victims: list[Pod]) -> Cost:
        others = self._disruption.evicted_with(victims)
        broken = len(self._disruption.breaking_budgets([*victims, *others])) if self._guarded or others else 0
        return self._disruption.cost(victims, broken)

    def _fits(self) -> bool:
        return refusal_of(self._state, self._profile, self._pod, self.node.name) is None


def least_cost(
    state: EngineState, disruption: Disruption, node: Node, wanted: Mapping[str, int], highest: float
) -> Cost:
    """A bound that asks no plugin, given that the highest victim on the node has at least that priority."""
    cluster, evictions, admitted = state.cluster, state.evictions, state.foreign.admitted
    pods, lost = cluster.pods_on(node.name), state.draft.lost if state.draft else ()
    cluster.spend(8 + len(pods) * (1 + len(wanted) // 4), SEARCHING)
    for each in pods:
        key = each.key
        if each.metadata.deletion_timestamp or key in evictions or key in admitted or key in lost:
            return Cost()  # Its room may come for nothing.
    pods, fewest = [each for each in pods if each.spec.priority <= highest], 1
    for name, amount in wanted.items():
        lack = amount + cluster.requested_on(node.name, name) - node.allocatable.get(name, 0)
        if lack > 0:
            freed = list(accumulate(sorted(_amounts(pods, name), reverse=True)))
            fewest = max(fewest, bisect_left(freed, lack) + 1)
    return disruption.least_cost(pods, highest, fewest)


def _amounts(pods: list[Pod], resource: str) -> list[int]:
    return [1] * len(pods) if resource == "pods" else [each.requests.get(resource, 0) for each in pods]
