"""The room that will be free soonest for one job."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage import Cluster, Node, Nodes, Pod, Scheduler, Selector
from moorage_plugins.reservations.claims import fewest_to_end
from moorage_plugins.reservations.limits import Finishing, can_finish, end_of

FEWEST_COMPARED, MOST_TIMED = 16, 500  # Of nodes, besides one for each pod.
MAX_REFUSALS = 20  # Of nodes by the filters, for one shape.
MOST_TRIED = 32  # In the place of MOST_TIMED for a pod with claims, whose nodes each cost a few trials.
MAX_DOMAINS = 64


class Wait(NamedTuple):
    """For room on one node. Less is sooner: with no limits, the node that lacks least is the best guess."""

    until: float
    lacking: float  # As a share of what the pod asks for.
    node_name: str


class Spot(NamedTuple):
    pod: Pod
    wait: Wait


class Soonest:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler, self._finishing = cluster, scheduler, cluster.index(Finishing)

    def find(self, pods: Sequence[Pod], within: Sequence[Selector] | None) -> list[Spot] | None:
        """None if they would not fit even if every pod that can finish did."""
        nodes = self._cluster.nodes
        domains = (
            [nodes]
            if within is None
            else (nodes.select(nodes.matching(each)) for each in within[:MAX_DOMAINS])
        )
        found = filter(None, (self._in_domain(pods, each) for each in domains))
        return min(found, key=_lateness, default=None)

    def wait_on(self, pod: Pod, node: Node, beside: Sequence[Pod] = ()) -> Wait | None:
        """`beside` are pods of its job that are to go there too."""
        wait = self._wait_for_resources(pod, node, beside)
        if wait is None or not pod.spec.resource_claims:
            return wait
        cluster, now = self._cluster, self._scheduler.now
        ends = sorted(
            (end_of(cluster, each, now), each.key) for each in cluster.pods_on(node.name) if can_finish(each)
        )
        ending = [cluster.pods[key] for _, key in ends]
        count = fewest_to_end(cluster, self._scheduler, [pod, *beside], node.name, ending)
        if not count:
            return None if count is None else wait
        until = ends[count - 1][0]
        return max(wait, Wait(until, count if until == math.inf else 0, node.name))

    def _wait_for_resources(self, pod: Pod, node: Node, beside: Sequence[Pod]) -> Wait | None:
        cluster, now, lacking = self._cluster, self._scheduler.now, {}
        wanted = self._wanted(pod)
        for name, amount in wanted.items():
            asked = amount + sum(_amount(each, name) for each in beside)
            if (lack := cluster.requested_on(node.name, name) + asked - node.allocatable.get(name, 0)) > 0:
                lacking[name] = lack
        if not lacking:
            return Wait(0, 0, node.name)
        share = max(lack / wanted[name] for name, lack in lacking.items())
        if not self._finishing.timed[node.name]:  # No end is known, so their order does not matter.
            is_enough = all(
                self._finishing.requested[name][node.name] >= lack for name, lack in lacking.items()
            )
            return Wait(math.inf, share, node.name) if is_enough else None
        ends = [
            (end_of(cluster, each, now), each.key, each)
            for each in cluster.pods_on(node.name)
            if can_finish(each)
        ]
        for end, _, each in sorted(ends):
            lacking = {name: lack - _amount(each, name) for name, lack in lacking.items()}
            if max(lacking.values()) <= 0:
                return Wait(end, share if end == math.inf else 0, node.name)
        return None

    def _in_domain(self, pods: Sequence[Pod], nodes: Nodes) -> list[Spot] | None:
        """Each choice is put to the filters, with the pods that can finish taken off its node."""
        spots, shapes = list[Spot](), dict[Any, list[Pod]]()
        for pod in pods:
            shapes.setdefault(
                (tuple(pod.requests.items()), tuple(pod.spec.node_selector.items())), []
            ).append(pod)
        chosen: dict[str, list[Pod]] = {}
        for alike in shapes.values():
            waits, refusals = self._waits(alike, nodes, chosen), 0
            for pod in alike:
                while waits and not self._fits(pod, waits[0], spots):
                    heapq.heappop(waits)
                    waits = waits if (refusals := refusals + 1) < MAX_REFUSALS + len(pods) else []
                if not waits:
                    return None
                spots.append(Spot(pod, wait := heapq.heappop(waits)))
                chosen.setdefault(wait.node_name, []).append(pod)
                # The last stands for the next one: beside itself, a pod's claims would count only once.
                if again := self.wait_on(
                    alike[-1], self._cluster.all(Node)[wait.node_name], chosen[wait.node_name]
                ):
                    heapq.heappush(waits, again)
        return spots

    def _waits(self, alike: Sequence[Pod], nodes: Nodes, chosen: Mapping[str, list[Pod]]) -> list[Wait]:
        """A heap. Arrays rule out most nodes, and pick those whose pods are worth a look."""
        pod, finishing = alike[0], self._finishing
        possible, lacking = np.ones(len(nodes), np.bool_), np.zeros(len(nodes))
        for name, amount in self._wanted(pod).items():
            free = nodes.free(name)
            possible &= free + nodes.counts(finishing.requested[name]) >= amount
            lacking = np.maximum(lacking, 1 - free / amount)
        if possible.any():
            possible &= self._scheduler.may_use(pod, nodes)
        if pod.spec.resource_claims and possible.any():
            claiming = nodes.counts(finishing.claiming)
            with self._cluster.trial(
                after_evictions=True
            ):  # It frees the claims of pods that have just ended.
                refused = self._scheduler.refused_by_others(pod, nodes)
            possible &= (claiming > 0) | ~refused
            lacking = lacking + claiming * refused
        names = nodes.cached(Soonest, _order_of_names)
        order = np.lexsort((names, lacking))
        order = order[possible[order]]
        timed = order[nodes.counts(finishing.timed)[order] > 0][
            : MOST_TRIED if pod.spec.resource_claims else MOST_TIMED
        ]
        looked_at = nodes.select(np.union1d(order[: len(alike) + len(chosen) + FEWEST_COMPARED], timed))
        return sorted(
            filter(None, (self.wait_on(pod, node, chosen.get(node.name, ())) for node in looked_at))
        )

    def _fits(self, pod: Pod, spot: Wait, spots: Sequence[Spot]) -> bool:
        """Of the pods that were given a spot before, only those on this node and the last few are put in place."""
        node_name = spot.node_name
        if spot.until == 0 and not spots and self._scheduler.refusal(pod, node_name) is None:
            return True  # It fits as things are, which spares the trial.
        near = [each for each in spots if each.wait.node_name == node_name]
        with self._cluster.trial(after_evictions=True) as trial:
            for each in [each for each in self._cluster.pods_on(node_name) if can_finish(each)]:
                trial.remove(each)
            for other, wait in (*near, *spots[-4:]):
                trial.add(replace(other, spec=replace(other.spec, node_name=wait.node_name)))
            return self._scheduler.refusal(pod, node_name) is None

    def _wanted(self, pod: Pod) -> dict[str, int]:
        return {
            name: amount
            for name, amount in (*pod.requests.items(), ("pods", 1))
            if self._scheduler.enforces(name)
        }


def _amount(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.requests.get(resource, 0)


def _order_of_names(nodes: Nodes) -> Any:
    return np.argsort(np.argsort([node.name for node in nodes]))


def _lateness(spots: list[Spot]) -> tuple[float, float, str]:
    return (
        max(each.wait.until for each in spots),
        sum(each.wait.lacking for each in spots),
        spots[0].wait.node_name,
    )
