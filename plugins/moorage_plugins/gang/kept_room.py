"""The part of a PodGroup's `minResources` that its pods have not taken yet, which is held for them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from moorage import Cluster, Groups, Node, Nodes, Pod, Scheduler
from moorage_plugins.gang.formats import DEFAULT_TIMEOUT_SECONDS, AnyPodGroup, GangName, gang_of, pod_group_of
from moorage_plugins.gang.members import Gangs
from moorage_plugins.support.annotations import GANG_KEY

MOST_EXAMPLES = 4
MAX_TIMEOUT_SECONDS = 3600  # Held room counts against no quota.

Spread = dict[str, Counter[str]]  # By node.


@dataclass(slots=True)
class _Keeping:
    bound_at: float | None = None  # Of its first member.
    is_over: bool = False
    taken: dict[str, Pod] = field(default_factory=dict)  # By UID, the members that have had their part.
    left: Counter[str] = field(default_factory=Counter)
    spread: Spread = field(default_factory=dict)
    is_short: bool = False  # Less is held than is left.
    hold: Callable[[str, Counter[str]], None] | None = None  # Set while members are placed and room is held.


class KeptRoom:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._gangs, self._groups = cluster.index(Gangs), cluster.index(Groups)
        self._keeping: dict[GangName, _Keeping] = {}
        self._active: dict[GangName, _Keeping] = {}  # Those that are not over.

    def __contains__(self, gang: GangName) -> bool:
        return gang in self._keeping

    def __bool__(self) -> bool:
        return bool(self._active)

    def resume(self) -> None:
        """After a restart, the time counts from when the pods say that they were bound."""
        for gang in filter(self._wanting, self._gangs.with_placed_members()):
            times = [_bound_at(each) for each in self._gangs.placed(gang).values()]
            self._keeping[gang] = _Keeping(min(filter(None, times), default=self._scheduler.now))
        for pod in self._cluster.all(Pod).values() if self._keeping else ():
            own = gang_of(pod) if pod.status.phase == "Succeeded" else None
            if (
                own
                and (keeping := self._keeping.get(own))
                and (_bound_at(pod) or 0) >= (keeping.bound_at or 0)
            ):
                keeping.taken[pod.uid] = pod
        for gang in list(self._keeping):
            self.update(gang)

    def took(self, gang: GangName, pod: Pod) -> bool:
        """A further member is placed. False if the room must be worked out anew."""
        keeping = self._keeping.get(gang)
        if keeping is None or not (keeping.is_over or keeping.hold) or keeping.is_short:
            return False
        if keeping.is_over or pod.uid in keeping.taken or pod.key not in self._cluster.pods:
            return True
        keeping.taken[pod.uid] = pod
        surplus = keeping.left & Counter(pod.requests)
        keeping.left -= surplus
        if not keeping.left:
            return False
        for name in chain([pod.node_name], reversed(list(keeping.spread))):
            if less := keeping.spread.get(name, Counter()) & surplus:
                surplus -= less
                self._set(gang, keeping, name, keeping.spread[name] - less)
            if not surplus:
                break
        return True

    def member_changed(self, gang: GangName, old: Pod | None, new: Pod | None) -> None:
        keeping = self._keeping[gang]
        if new and new.node_name and not new.finished and keeping.bound_at is None:
            keeping.bound_at = self._scheduler.now
            self.update(gang)
        elif not self._gangs.placed(gang):
            self.update(gang)
        elif old and old.key not in self._gangs.placed(gang):
            has_succeeded = "Succeeded" in (old.status.phase, new and new.status.phase)
            if (
                not has_succeeded and keeping.taken.pop(old.uid, None) is not None
            ):  # Its replacement will need its part.
                self.update(gang)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A more urgent pod may have taken held room, or room that was lacking may have come free."""
        has_come = new and new.node_name and not (old and old.node_name)
        has_left = old and old.node_name and not old.finished and (new is None or new.finished)
        for gang, keeping in list(self._active.items()) if has_come or has_left else ():
            if (has_left and keeping.is_short) or (
                new and has_come and self._is_overdrawn(keeping, new.node_name)
            ):
                self.update(gang)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and (old.spec, old.labels, old.allocatable) == (new.spec, new.labels, new.allocatable):
            return
        for gang, keeping in list(self._active.items()):
            if keeping.is_short or (old and old.name in keeping.spread):
                self.update(gang)

    def update(self, gang: GangName) -> None:
        """Room is also kept while members wait for their victims."""
        scheduler, placed, group = self._scheduler, self._gangs.placed(gang), self._wanting(gang)
        keeping = self._keeping.setdefault(gang, _Keeping())
        if placed and keeping.is_over:
            return
        if not placed:
            keeping.bound_at, keeping.is_over, keeping.taken = None, False, {}
        keeping.taken |= {each.uid: each for each in placed.values()}
        waiting = ((each, scheduler.nominated_node(each)) for each in self._gangs.waiting(gang))
        members = [
            *((each, each.node_name) for each in placed.values()),
            *(each for each in waiting if each[1]),
        ]
        if not (group and members):
            self._end(gang, self._keeping.pop(gang))
            return
        timeout = min(group.spec.schedule_timeout_seconds or DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS)
        until = (keeping.bound_at or scheduler.now) + timeout
        left = Counter({name: amount for name, amount in group.room.items() if name != "pods"})
        for each in (keeping.taken | {pod.uid: pod for pod, _ in members}).values():
            left.subtract(each.requests)
        keeping.left = +left
        if until <= scheduler.now or not keeping.left:
            keeping.is_over = keeping.bound_at is not None
            self._end(gang, keeping)
            return
        self._active[gang] = keeping
        scheduler.after(until - scheduler.now, (KeptRoom, gang), partial(self.update, gang))
        self._hold(gang, keeping, [pod for pod, _ in members], self._domain(*members[0]), until)
        keeping.hold = keeping.hold if placed else None

    def _hold(
        self, gang: GangName, keeping: _Keeping, members: list[Pod], nodes: Nodes, until: float
    ) -> None:
        scheduler, unlike = self._scheduler, {tuple(each.requests.items()): each for each in members}
        priority, group = max(each.priority for each in members), self._groups.of(members[0])

        def hold(name: str, amounts: Counter[str]) -> None:
            key, seconds = f"{gang.key}:{name}", until - scheduler.now
            scheduler.hold_resources(key, name, amounts, seconds, priority=priority, claimed_by=group)

        keeping.hold = hold
        found = scheduler.find_room(list(islice(unlike.values(), MOST_EXAMPLES)), keeping.left, nodes)
        for name in [*(keeping.spread.keys() - found.keys()), *found]:
            self._set(gang, keeping, name, Counter(found.get(name)))
        keeping.is_short = any(
            sum(each.get(name, 0) for each in found.values()) < amount
            for name, amount in keeping.left.items()
        )

    def _set(self, gang: GangName, keeping: _Keeping, node_name: str, amounts: Counter[str]) -> None:
        if amounts and keeping.hold:
            keeping.spread[node_name] = amounts
            keeping.hold(node_name, amounts)
        else:
            del keeping.spread[node_name]
            self._scheduler.release(f"{gang.key}:{node_name}")

    def _end(self, gang: GangName, keeping: _Keeping) -> None:
        self._active.pop(gang, None)
        keeping.hold, keeping.is_short, keeping.taken = None, False, {}
        for name in list(keeping.spread):
            self._set(gang, keeping, name, Counter())

    def _is_overdrawn(self, keeping: _Keeping, node_name: str) -> bool:
        node, held = self._cluster.get(Node, node_name), keeping.spread.get(node_name) or Counter[str]()
        used = partial(self._cluster.requested_on, node_name)
        return any(
            node and used(name) + amount > node.allocatable.get(name, 0) for name, amount in held.items()
        )

    def _wanting(self, gang: GangName) -> AnyPodGroup | None:
        pod = next(self._gangs.members(gang), None)
        group = (
            pod and pod.spec.scheduler_name == self._scheduler.profile and pod_group_of(self._cluster, pod)
        )
        return group if group and not group.problem and group.room else None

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
