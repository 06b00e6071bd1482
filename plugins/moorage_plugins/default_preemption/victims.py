"""Which pods must leave one node for a preemptor, and what that costs, by kube-scheduler's criteria."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage import Cluster, Node, Pod, Scheduler
from moorage_plugins.default_preemption.budgets import Budgets

# A pod still there this long after its deletion was due is stuck. Nobody waits for it, or evicts it again.
STUCK_SECONDS = 300
_ABOVE_ZERO = 2**31  # Added to priorities, so that each victim makes their sum larger.


class Cost(NamedTuple):
    """Compares in order, and lower is better."""

    broken_budgets: int
    highest_priority: float
    sum_of_priorities: float
    victims: int
    earliest_start_negated: float  # Of the highest victims: the less they have run, the less is lost.


FREE = Cost(0, float("-inf"), 0, 0, 0)


def is_leaving(scheduler: Scheduler, pod: Pod) -> bool:
    due = pod.metadata.deletion_timestamp
    return scheduler.is_evicting(pod) if due is None else due.timestamp() + STUCK_SECONDS > scheduler.now


def _takes(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.requests.get(resource, 0)


class Site:
    """A node, and its pods that the preemptor outranks. Those that are leaving anyway cost nothing."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, pod: Pod, node: Node) -> None:
        self.node = node
        self._cluster, self._scheduler, self._pod = cluster, scheduler, pod
        lower = [each for each in cluster.pods_on(node.name) if each.priority < pod.priority]
        self.leaving = [each for each in lower if is_leaving(scheduler, each)]
        staying = [each for each in lower if not each.terminating and not scheduler.is_evicting(each)]
        staying.sort(key=lambda each: (-each.priority, self._start(each)))
        self.guarded = cluster.index(Budgets).guarded(staying)
        # The order in which they are spared if they can be: guarded pods first, each kind by importance.
        self.staying = (
            sorted(staying, key=lambda each: each.key not in self.guarded) if self.guarded else staying
        )

    def fits_without(self, victims: Iterable[Pod]) -> bool:
        with self._cluster.trial() as trial:
            for each in (*self.leaving, *victims):
                trial.remove(each)
            return self._scheduler.refusal(self._pod, self.node.name) is None

    def victims_by_resources(self, wanted: Mapping[str, int], coming: Iterable[Pod]) -> list[Pod] | None:
        """By arithmetic alone, which is exact unless a filter objects to something besides what is `wanted`."""
        node, names = self.node, list(wanted)
        free = [
            node.allocatable.get(name, 0) - self._cluster.requested_on(node.name, name) - wanted[name]
            for name in names
        ]
        for sign, pods in ((-1, coming), (1, self.leaving), (1, self.staying)):
            for each in pods:
                for index, name in enumerate(names):
                    free[index] += sign * _takes(each, name)
        if min(free, default=0) < 0:
            return None
        victims = []
        for each in self.staying:
            left = [amount - _takes(each, name) for amount, name in zip(free, names, strict=True)]
            if left and min(left) < 0:
                victims.append(each)
            else:
                free = left
        return victims

    def victims_by_trial(self) -> list[Pod] | None:
        """Take all of them off, and put back each with which the preemptor still passes every filter."""
        with self._cluster.trial() as trial:
            for each in (*self.leaving, *self.staying):
                trial.remove(each)
            if self._scheduler.refusal(self._pod, self.node.name):
                return None
            victims = []
            for each in self.staying:
                trial.add(each)
                if self._scheduler.refusal(self._pod, self.node.name):
                    trial.remove(each)
                    victims.append(each)
            return victims

    def cost(self, victims: list[Pod]) -> Cost:
        if not victims:
            return FREE
        highest = max(each.priority for each in victims)
        return Cost(
            sum(each.key in self.guarded for each in victims),
            highest,
            sum(each.priority + _ABOVE_ZERO for each in victims),
            len(victims),
            -min(self._start(each) for each in victims if each.priority == highest),
        )

    def least_cost(self, highest: float) -> Cost:
        """No choice of victims here is cheaper, given that the highest has at least that priority."""
        if self.leaving:
            return FREE
        latest = max((self._start(each) for each in self.staying if each.priority == highest), default=0)
        return Cost(0, highest, highest + _ABOVE_ZERO, 1, -latest)

    def _start(self, pod: Pod) -> float:
        return pod.status.start_time.timestamp() if pod.status.start_time else self._scheduler.now
