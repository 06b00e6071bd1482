"""The part of a PodGroup's `minResources` that its pods have not taken yet, which is held for them."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from moorage import Cluster, Groups, Node, Nodes, Pod, Scheduler
from moorage_plugins.gang.formats import DEFAULT_TIMEOUT_SECONDS, AnyPodGroup, GangName, pod_group_of
from moorage_plugins.gang.members import Gangs
from moorage_plugins.support.annotations import GANG_KEY

MOST_EXAMPLES = 4


@dataclass(slots=True)
class _Keeping:
    bound_at: float | None = None  # Of its first member.
    is_over: bool = False


class KeptRoom:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._gangs, self._groups = cluster.index(Gangs), cluster.index(Groups)
        self._keeping: dict[GangName, _Keeping] = {}

    def __contains__(self, gang: GangName) -> bool:
        return gang in self._keeping

    def resume(self) -> None:
        """After a restart, the time counts from when the pods say that they were bound."""
        for gang in self._gangs.with_placed_members():
            if self._wanting(gang):
                times = [_bound_at(each) for each in self._gangs.placed(gang).values()]
                self._keeping[gang] = _Keeping(min(filter(None, times), default=self._scheduler.now))
                self.update(gang)

    def update(self, gang: GangName, is_bound: bool = False) -> None:
        """`is_bound` says that a member has been seen bound. Room is also kept while members wait for victims."""
        scheduler, placed, group = self._scheduler, self._gangs.placed(gang), self._wanting(gang)
        keeping = self._keeping.setdefault(gang, _Keeping())
        if placed and keeping.is_over:
            return
        if not placed:
            keeping = self._keeping[gang] = _Keeping()
        nodes = {key: each.node_name for key, each in placed.items()}
        nodes |= {
            each.key: name for each in self._gangs.waiting(gang) if (name := scheduler.nominated_node(each))
        }
        if not (group and nodes):
            del self._keeping[gang]
            self._release(gang, {})
            return
        anew = is_bound and keeping.bound_at is None
        keeping.bound_at = scheduler.now if anew else keeping.bound_at
        timeout = group.spec.schedule_timeout_seconds
        seconds = (keeping.bound_at or scheduler.now) + (timeout or DEFAULT_TIMEOUT_SECONDS) - scheduler.now
        members = [placed.get(key) or self._gangs.unbound(gang)[key] for key in nodes]
        left = Counter({name: amount for name, amount in group.room.items() if name != "pods"})
        for each in members:
            left.subtract(each.requests)
        if seconds <= 0 or not +left:
            keeping.is_over = keeping.bound_at is not None
            self._release(gang, {})
        else:
            self._hold(gang, members, +left, seconds, self._domain(members[0], nodes[members[0].key]), anew)

    def _wanting(self, gang: GangName) -> AnyPodGroup | None:
        pod = next(self._gangs.members(gang), None)
        group = (
            pod and pod.spec.scheduler_name == self._scheduler.profile and pod_group_of(self._cluster, pod)
        )
        return group if group and not group.problem and group.room else None

    def _hold(
        self, gang: GangName, members: list[Pod], left: Counter[str], seconds: float, nodes: Nodes, anew: bool
    ) -> None:
        """What is held stays where it is, less what members have taken elsewhere."""
        held, spread = self._held(gang), dict[str, dict[str, int]]()
        missing = left.copy()
        for name, amounts in sorted(held.items(), key=lambda each: -sum(each[1].values())):
            if kept := Counter(amounts) & missing:
                spread[name], missing = dict(kept), missing - kept
        if missing:
            unlike = {tuple(each.requests.items()): each for each in members}
            spread = self._scheduler.find_room(list(islice(unlike.values(), MOST_EXAMPLES)), left, nodes)
        priority, group = max(each.priority for each in members), self._groups.of(members[0])
        self._release(gang, spread)
        for name, amounts in spread.items():
            if anew or held.get(name) != amounts:
                key = f"{gang.key}:{name}"
                self._scheduler.hold_resources(
                    key, name, amounts, seconds, priority=priority, claimed_by=group
                )

    def _held(self, gang: GangName) -> dict[str, dict[str, int]]:
        pods = (each.pod for each in self._scheduler.holds())
        return {each.node_name: each.requests for each in pods if each.key == f"{gang.key}:{each.node_name}"}

    def _release(self, gang: GangName, besides: dict[str, dict[str, int]]) -> None:
        for name in self._held(gang).keys() - besides.keys():
            self._scheduler.release(f"{gang.key}:{name}")

    def _domain(self, member: Pod, node_name: str) -> Nodes:
        nodes, node = self._cluster.nodes, self._cluster.get(Node, node_name)
        key = member.annotations.get(GANG_KEY, "").strip()
        return (
            nodes.select(nodes.label(key).isin([node.labels[key]])) if node and key in node.labels else nodes
        )


def _bound_at(pod: Pod) -> float | None:
    condition = pod.status.condition("PodScheduled")
    at = (
        (condition and condition.last_transition_time)
        or pod.status.start_time
        or pod.metadata.creation_timestamp
    )
    return at.timestamp() if at else None
