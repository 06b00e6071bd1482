"""Making room for a pod by evicting pods of lower priority."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from moorage import Change, Node, Nodes, On, Plugin, Pod, Status, Watch
from moorage_plugins.default_preemption.budgets import Budgets
from moorage_plugins.default_preemption.priorities import HeldByPriority, Priorities, Prospects
from moorage_plugins.default_preemption.victims import Cost, Site, is_leaving
from moorage_plugins.node_resources_fit import lack_of

NO_VICTIMS = "No preemption victims found for incoming pod"
NO_HELP = "Preemption is not helpful for scheduling"
NOT_ENOUGH = "node(s) would not fit it even without their pods of lower priority"


class Plan(NamedTuple):
    cost: Cost
    site: Site
    victims: list[Pod] | None  # None while the cost is only a lower bound.


class DefaultPreemption(Plugin):
    """Arrays put the nodes in order of promise, and only the cheapest few are put to a trial of the filters."""

    # How many nodes are compared: the absolute number or, if that is 0, the percentage.
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100

    def __init__(self) -> None:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")
        self._priorities = self.cluster.index(Priorities)
        self._budgets = self.cluster.index(Budgets)

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        if pod.spec.preemption_policy == "Never":
            return Status.unresolvable("preemption: not eligible due to preemptionPolicy=Never.")
        lower = self._priorities.below(pod.priority)
        if not lower:
            return Status.unresolvable(self._why_not(len(candidates), 0))
        if self._room_is_coming(pod):
            self.scheduler.nominate(pod, self.scheduler.nominated_node(pod))
            return Status.unschedulable(
                "preemption: not eligible due to a terminating pod on the nominated node."
            )
        # Only a resource that a filter missed is known to be enforced.
        wanted = {
            name: amount for name, amount in (*pod.requests.items(), ("pods", 1)) if lack_of(name) in reasons
        }
        self._budgets.count_losses(self.scheduler)
        prospects = self.cluster.index(HeldByPriority).prospects(candidates, wanted, lower)
        plan = self._cheapest(pod, candidates, prospects, wanted, only_resources=len(wanted) == len(reasons))
        if plan is None:
            return Status.unschedulable(self._why_not(len(candidates), int(prospects.has_victims.sum())))
        self.scheduler.nominate(pod, plan.site.node.name)
        for victim in plan.victims or ():
            self._budgets.spend(victim)
            self.scheduler.evict(victim, pod, breaks_budget=victim.key in plan.site.guarded)
        return None

    def _room_is_coming(self, pod: Pod) -> bool:
        node = self.cluster.get(Node, self.scheduler.nominated_node(pod))
        return node is not None and Site(self.cluster, self.scheduler, pod, node).fits_without(())

    def _cheapest(
        self, pod: Pod, nodes: Nodes, prospects: Prospects, wanted: Mapping[str, int], only_resources: bool
    ) -> Plan | None:
        coming: dict[str, list[Pod]] = {}
        for other in self.scheduler.held_against(pod, nodes):
            coming.setdefault(other.node_name, []).append(other)
        best = None
        for shortlist in self._shortlists(nodes, prospects, coming):
            guesses = []
            for index in shortlist:
                site = Site(self.cluster, self.scheduler, pod, nodes[index])
                victims = site.victims_by_resources(wanted, coming.get(site.node.name, ()))
                if victims is not None and only_resources:
                    guesses.append(Plan(site.cost(victims), site, victims))
                elif victims is not None:
                    guesses.append(Plan(site.least_cost(prospects.highest[index]), site, None))
            best = _try_best_first(guesses, best)
            if best and not best.cost.broken_budgets:
                break
        return best

    def _shortlists(self, nodes: Nodes, prospects: Prospects, held: Iterable[str]) -> Iterator[list[int]]:
        possible = np.flatnonzero(prospects.possible)
        keys = (prospects.victims, prospects.highest, nodes.named(held))  # The last counts most.
        order = possible[np.lexsort([key[possible] for key in keys])]
        size = self.min_candidate_nodes_absolute or max(
            len(nodes) * self.min_candidate_nodes_percentage // 100, 1
        )
        return (order[start : start + size].tolist() for start in range(0, len(order), size))

    def _why_not(self, candidates: int, with_victims: int) -> str:
        total = len(self.cluster.nodes)
        counts = {
            NO_HELP: total - candidates,
            NO_VICTIMS: candidates - with_victims,
            NOT_ENOUGH: with_victims,
        }
        tally = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))
        return f"preemption: 0/{total} nodes are available: {tally}."

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._wake_nominees)

    def _wake_nominees(self, old: Pod | None, new: Pod | None) -> None:
        """Once the last victim is gone the room stands empty, so a preemptor serves no backoff."""
        if old is not None and old.node_name and (new is None or new.finished):
            for pod in self.scheduler.nominees(old.node_name):
                lower = (each for each in self.cluster.pods_on(old.node_name) if each.priority < pod.priority)
                if not any(is_leaving(self.scheduler, each) for each in lower):
                    self.scheduler.activate(pod)

    def likeness(self, pod: Pod) -> Hashable:
        return None if self.scheduler.nominated_node(pod) else (pod.priority, pod.spec.preemption_policy)

    def events(self) -> Iterable[On[Any]]:
        yield On(Pod, Change.ADD | Change.DELETE | Change.RESOURCES, self._pod_changed)
        yield On(Node, Change.ANY, self._node_changed)

    def _pod_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        other = old or new
        assert other is not None
        if nominated := self.scheduler.nominated_node(pod):
            return new is not None and other.node_name == nominated  # It may have taken the room.
        # Pods that it could have evicted were never in its way.
        return old is not None and old.priority >= pod.priority and self._has_victims(pod, old.node_name)

    def _node_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if nominated := self.scheduler.nominated_node(pod):
            return (new or old or pod).name == nominated
        resized = new is not None and (old is None or old.allocatable != new.allocatable)
        return resized and new is not None and self._has_victims(pod, new.name)

    def _has_victims(self, pod: Pod, node_name: str) -> bool:
        if (
            pod.spec.preemption_policy == "Never"
            or min(self._priorities.pods, default=pod.priority) >= pod.priority
        ):
            return False
        return any(each.priority < pod.priority for each in self.cluster.pods_on(node_name))


def _try_best_first(guesses: list[Plan], best: Plan | None) -> Plan | None:
    for cost, site, guessed in sorted(guesses, key=lambda plan: plan.cost):
        if best is not None and cost >= best.cost:
            break
        victims = guessed if guessed is not None and site.fits_without(guessed) else site.victims_by_trial()
        if (
            victims is not None
            and (victims or site.leaving)
            and (best is None or site.cost(victims) < best.cost)
        ):
            best = Plan(site.cost(victims), site, victims)
    return best
