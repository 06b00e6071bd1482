"""Making room for a pod by evicting pods of lower priority."""

from collections.abc import Hashable, Iterable, Set
from typing import Annotated, Any

from msgspec import Meta

from moorage import Change, Node, Nodes, On, Plugin, Pod, Status

ROOM_IS_COMING = Status.unschedulable(
    "preemption: not eligible due to a terminating pod on the nominated node."
)
ANY_NODE = ""


class DefaultPreemption(Plugin):
    """Evicts the cheapest set of lower pods on one node, by kube-scheduler's criteria."""

    # How many nodes are compared: the absolute number or, if that is 0, the percentage.
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100

    def __init__(self) -> None:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        if pod.spec.preemption_policy == "Never":
            return Status.unresolvable("preemption: not eligible due to preemptionPolicy=Never.")
        compare = (
            self.min_candidate_nodes_absolute or len(candidates) * self.min_candidate_nodes_percentage // 100
        )
        found = self.scheduler.find_victims(pod, candidates, below_priority=pod.priority, compare=compare)
        if isinstance(found, Status):
            return found
        renewed = not found.pods and found.node_name == self.scheduler.nominated_node(pod)
        self.scheduler.nominate(pod, found.node_name)
        for victim in found.pods:
            self.scheduler.evict(victim, pod)
        return ROOM_IS_COMING if renewed else None

    def likeness(self, pod: Pod) -> Hashable:
        return self.scheduler.nominated_node(pod), pod.priority, pod.spec.preemption_policy

    def events(self) -> Iterable[On[Any]]:
        changes = Change.ADD | Change.DELETE | Change.RESOURCES
        yield On(Pod, changes, self._pod_changed, awaits=self._awaited_node, touches=_node_concerned)
        yield On(Node, Change.ANY, self._node_changed, awaits=self._awaited_node, touches=_node_concerned)

    def _awaited_node(self, pod: Pod) -> Iterable[Hashable]:
        return [self.scheduler.nominated_node(pod) or ANY_NODE]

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
        may_preempt = pod.spec.preemption_policy != "Never"
        return may_preempt and any(each.priority < pod.priority for each in self.cluster.pods_on(node_name))


def _node_concerned(old: Pod | Node | None, new: Pod | Node | None) -> Iterable[Hashable]:
    either = old or new
    assert either is not None
    if not isinstance(either, Pod):
        return [ANY_NODE, either.name]
    # A pod's arrival concerns only those that are nominated for its node.
    return [either.node_name] if old is None else [ANY_NODE, either.node_name]
