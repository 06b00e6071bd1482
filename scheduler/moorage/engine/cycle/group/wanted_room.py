"""Room that a group wants besides its waiting members: how much there is, where to keep it, and whom it costs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from moorage.cluster.held import NodesWithHolds
from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.priorities import Priorities
from moorage.engine.cycle.disruption import SEARCHING, Disruption
from moorage.engine.cycle.group.domains import Floats, may_ever_use
from moorage.engine.cycle.victim_search import VictimSearch
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.model.pod import Pod, placed_on

COUNTING = "the room that its group needs"
MOST_EXAMPLES = 16
CHOICE = 4  # Victims are chosen among pods that free this many times what lacks.


class WantedRoom:
    """It counts the nodes that any of the examples may use. Use it within one step."""

    def __init__(
        self,
        state: EngineState,
        profile: Profile,
        examples: Sequence[Pod],
        amounts: Mapping[str, int],
        nodes: Nodes,
    ) -> None:
        self._state, self._cluster, self._profile, self._nodes = state, state.cluster, profile, nodes
        self._amounts = {
            name: amount for name, amount in amounts.items() if amount > 0 and profile.enforces(name)
        }
        self._examples = [placed_on(each, "") for each in examples[:MOST_EXAMPLES]]
        self.refusers: set[str] = set()
        usable = np.full(len(nodes), not examples)
        for pod in self._examples:
            usable |= nodes.take(may_ever_use(self._cluster, profile, pod, self.refusers))
        self._cluster.spend(len(self._amounts) * (10 + len(nodes) // 100), COUNTING)
        self._usable = {name: self._usable_for(name, usable) for name in self._amounts}

    def _usable_for(self, resource: str, usable: Mask) -> Mask:
        """What no present member asks for, and none of their nodes has, is for later members on other nodes."""
        asked = any(resource in each.requests for each in self._examples)
        return usable if asked or self._nodes.allocatable(resource)[usable].any() else np.ones_like(usable)

    def free(self, *, soon: bool, below: float = -math.inf) -> dict[str, Floats]:
        """With `soon`, pods that are leaving count as gone. So do those of a priority `below` that."""
        nodes, holds = self._nodes, self._state.holds
        self._cluster.spend(len(self._amounts) * (10 + len(nodes) // 100), COUNTING)
        urgent = max(self._examples, key=lambda each: each.priority, default=None)
        seen = NodesWithHolds(nodes, holds.resources_against(urgent)) if urgent else nodes
        free = {name: seen.free(name).astype(float) for name in self._amounts}
        lower = list(self._cluster.index(Priorities).freed(nodes, list(free), below))
        for name in free if lower else ():
            free[name] += lower[-1][1][name]
        leaving = [each for each in self.leaving() if each.priority >= below] if soon else []
        row = {node.name: at for at, node in enumerate(nodes)} if leaving else {}
        for pod in (each for each in leaving if each.node_name in row):
            for name in free:
                free[name][row[pod.node_name]] += _amount(pod, name)
        return {name: np.maximum(each, 0) * self._usable[name] for name, each in free.items()}

    def lacking(self, *, soon: bool) -> dict[str, float]:
        totals = {name: self._amounts[name] - each.sum() for name, each in self.free(soon=soon).items()}
        return {name: float(lack) for name, lack in totals.items() if lack > 0}

    def spread(self, below: float) -> dict[str, dict[str, int]]:
        """By node, as much as can be had. Nodes that have most of everything come first, as pods need all at once."""
        soon = bool(self.lacking(soon=False))
        free, left, found = self.free(soon=soon, below=below), dict(self._amounts), dict[str, Counter[str]]()
        if not free:
            return {}
        shares = np.min([each / left[name] for name, each in free.items()], axis=0)
        order = np.argsort(-shares, kind="stable")
        for in_proportion in (True, False):
            for name, each in free.items():
                there = np.minimum(each, np.ceil(shares * self._amounts[name])) if in_proportion else each
                taken = np.diff(np.minimum(np.cumsum(there[order]), left[name]), prepend=0)
                for at, amount in zip(order[taken > 0].tolist(), taken[taken > 0].tolist(), strict=True):
                    found.setdefault(self._nodes[at].name, Counter())[name] += int(amount)
                    each[at] -= amount
                left[name] -= int(taken.sum())
        return {name: dict(amounts) for name, amounts in found.items()}

    def victims(self, search: VictimSearch, lacking: Mapping[str, float]) -> list[Pod] | None:
        """The cheapest first, until nothing lacks, and then less those that can be spared after all."""
        disruption, frees = Disruption(self._state, self._profile, None), self._candidates(search, lacking)
        self._cluster.spend(15 * len(frees), SEARCHING)

        def share(pod: Pod) -> float:
            return sum(min(amount / lacking[name], 1) for name, amount in frees[pod.key][1].items())

        pods = [pod for pod, _ in frees.values()]
        pods.sort(
            key=lambda each: (disruption.cost([each], 0)[:-1], str(disruption.ties_of(each)), -share(each))
        )
        guarded = disruption.breaking_budgets(pods)
        left, chosen = Counter(lacking), []
        for pod in sorted(pods, key=lambda each: each.key in guarded):
            if any(left[name] > 0 for name in frees[pod.key][1]):
                left.subtract(frees[pod.key][1])
                chosen.append(pod)
        if max(left.values()) > 0:
            return None
        needed = []
        for pod in reversed(chosen):
            if all(left[name] + amount <= 0 for name, amount in frees[pod.key][1].items()):
                left.update(frees[pod.key][1])
            else:
                needed.append(pod)
        return needed

    def _candidates(
        self, search: VictimSearch, lacking: Mapping[str, float]
    ) -> dict[str, tuple[Pod, dict[str, int]]]:
        """By key, pods of the lowest priorities, each with what its going would free."""
        nodes, found, total = self._nodes, dict[str, tuple[Pod, dict[str, int]]](), Counter[str]()
        on_node: dict[int, list[Pod]] = {}
        for priority, freed in self._cluster.index(Priorities).freed(nodes, list(lacking), math.inf):
            shares = np.sum(
                [freed[name] * self._usable[name] / lack for name, lack in lacking.items()], axis=0
            )
            for at in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist():
                if at not in on_node:
                    on_node[at] = search.candidates_on(nodes[at].name)[1]
                self._cluster.spend(2 + len(on_node[at]), SEARCHING)
                for pod in (
                    each for each in on_node[at] if each.priority <= priority and each.key not in found
                ):
                    amounts = {name: _amount(pod, name) for name in lacking if self._usable[name][at]}
                    if amounts := {name: amount for name, amount in amounts.items() if amount}:
                        found[pod.key] = pod, amounts
                        total.update(amounts)
                times = min(total[name] / lack for name, lack in lacking.items())
                if times >= 1 and (
                    self._cluster.work.is_running_short or (times >= CHOICE and len(found) > 100)
                ):
                    return found
        return found

    def leaving(self) -> list[Pod]:
        evictions, pods = self._state.evictions, self._cluster.pods
        names = {name for name, _ in self._cluster.index(Priorities).terminating["pods"].items()}
        near = [each for name in names for each in self._cluster.pods_on(name)]
        near += [pods[each.key] for each in evictions.under_way if each.key in pods]
        self._cluster.spend(len(near), COUNTING)
        return list({each.key: each for each in near if evictions.is_leaving(each)}.values())


def _amount(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.requests.get(resource, 0)
