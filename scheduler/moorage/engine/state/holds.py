"""Room that is promised to pods which are not there yet, such as a preemptor's nomination or a member's seat.

A hold is not in the cluster state. Its resources are counted in columns of their own, and its pod is filed under
the keys that plugins' `contention` gives. So a pod pays only for the holds that can concern it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TypeVar

from msgspec import structs

from moorage.cluster.groups import Group, Groups
from moorage.cluster.state import ClusterState
from moorage.cluster.tally import Tallies, Tally
from moorage.engine.calls import FAULTS
from moorage.engine.clock import Clock
from moorage.engine.outbox import Outbox
from moorage.engine.state.rivals import Rivals
from moorage.framework.events import Event, event_of
from moorage.framework.hold import Hold
from moorage.model.meta import Metadata
from moorage.model.node import Node
from moorage.model.pod import Pod, placed_on
from moorage.model.pod_spec import PodSpec

K = TypeVar("K", bound=Hashable)
L = TypeVar("L", bound=Hashable)

HIGHEST = 2**31 - 1  # Of priorities.

# Whom a hold applies to: pods of at most this priority, or those that the function accepts.
Scope = int | Callable[[Pod], bool]


@dataclass(frozen=True, slots=True)
class _AcrossLanes:
    """Priority means nothing between two lanes. Equal scopes share their columns."""

    lane_of: Callable[[Pod], Hashable]
    lane: Hashable
    priority: int

    def __call__(self, pod: Pod) -> bool:
        return pod.priority <= self.priority or self.lane_of(pod) not in (None, self.lane)


@dataclass(slots=True)
class _Filed:
    hold: Hold
    serial: int
    consulted: int  # The value of `Holds._consulted` when the hold was made.
    group: Group | None
    lifts: int = 0
    in_force: bool = False

    @property
    def scope(self) -> Scope:
        hold = self.hold
        return hold.applies_to or (hold.pod.priority if hold.up_to_priority is None else hold.up_to_priority)


class Holds:
    """One for each pod key, so a seat also serves its pod's successor.

    A hold is in force unless it is lifted or its pod is placed. It outlasts the pod's assumption, in case the
    binding fails.
    """

    def __init__(
        self, cluster: ClusterState, clock: Clock, outbox: Outbox, announce: Callable[[Event, str], None]
    ) -> None:
        self.groups: Groups | None = None  # Set if any plugin uses groups.
        self.lane_of: Callable[[Pod], Hashable] = lambda pod: None
        self.rivals = Rivals(outbox)
        self._cluster, self._clock, self._outbox, self._announce = cluster, clock, outbox, announce
        self._serials = count()
        self._consulted = 0  # How often any hold was found to apply to a pod.
        self._by_key: dict[str, _Filed] = {}
        self._by_node: dict[str, dict[str, Hold]] = {}
        # Of the holds in force:
        self._resources: dict[Scope, Tallies[str]] = {}
        self._claimable: dict[tuple[Scope, Group], Tallies[str]] = {}  # The part that a group may use.
        self._members: dict[Group, Tallies[Scope]] = {}
        cluster.follow(self._pod_moved, self._pod_moved)

    def __len__(self) -> int:
        return len(self._by_key)

    def __iter__(self) -> Iterator[Hold]:
        return (filed.hold for filed in self._by_key.values())

    def get(self, key: str) -> Hold | None:
        filed = self._by_key.get(key)
        return filed.hold if filed else None

    def on(self, node_name: str) -> Iterable[Hold]:
        return self._by_node.get(node_name, {}).values()

    @property
    def node_names(self) -> Iterable[str]:
        return self._by_node

    def nomination(self, key: str) -> Pod | None:
        """The pod as it would be on the node that it is nominated for."""
        filed = self._by_key.get(key)
        return filed.hold.pod if filed and filed.hold.shown else None

    def serial(self, key: str) -> int:
        """It grows with each hold that is made."""
        return self._by_key[key].serial

    # Making and ending them.

    def nominate(self, pod: Pod, node_name: str, owner: str = "", highest_victim: int | None = None) -> None:
        """It lasts until the pod is placed, refused anew or gone. No victim's replacement may take its room."""
        former = self.get(pod.key)
        highest = max(
            each
            for each in (pod.priority, highest_victim, former.up_to_priority if former else None)
            if each is not None
        )
        lane = self.lane_of(pod)
        self.put(
            Hold(
                held_on(pod, node_name),
                owner,
                applies_to=None if lane is None else _AcrossLanes(self.lane_of, lane, highest),
                shown=True,
                up_to_priority=highest if highest > pod.priority else None,
            )
        )

    def put(self, hold: Hold) -> None:
        pod = hold.pod
        former = self._remove(pod.key)
        if former and not _covers(hold, former.hold):
            self._tell_of_end(former)
        consulted = former.consulted if former else self._consulted
        group = None if self.groups is None else self.groups.of(pod)
        filed = self._by_key[pod.key] = _Filed(hold, next(self._serials), consulted, group)
        self._by_node.setdefault(pod.node_name, {})[pod.key] = hold
        self.rivals.add(hold, group)
        self._update(filed)
        if hold.until is not None:
            self._clock.at(hold.until, (Hold, pod.key), partial(self.release, pod.key))

    def release(self, key: str) -> None:
        if filed := self._remove(key):
            self._tell_of_end(filed)

    def node_left_its_domains(self, node_name: str) -> None:
        """It is gone or has other labels, so its holds are no longer in the way of pods on other nodes."""
        for hold in self.on(node_name):
            self._tell_of_end(self._by_key[hold.pod.key])

    def claim(self, pod: Pod) -> None:
        """The pod has been placed. It ends its own hold on another node, and uses up its group's on this one."""
        if (own := self.get(pod.key)) and own.pod.node_name != pod.node_name:
            self.release(pod.key)
        wanted = dict(pod.requests)
        for hold in [each for each in self.on(pod.node_name) if self._may_claim(pod, each)]:
            held = hold.pod.requests
            left = {name: amount - wanted.get(name, 0) for name, amount in held.items()}
            wanted = {name: amount - held.get(name, 0) for name, amount in wanted.items()}
            if left := {name: amount for name, amount in left.items() if amount > 0}:
                self.put(replace(hold, pod=stand_in(hold.pod.key, pod.node_name, left, hold.pod.priority)))
            else:
                self.release(hold.pod.key)
            if not (wanted := {name: amount for name, amount in wanted.items() if amount > 0}):
                return

    @contextmanager
    def lifted(self, keys: Iterable[str]) -> Iterator[None]:
        """Pods that are placed in one attempt keep no room from themselves or from each other."""
        lifted = [self._by_key[key] for key in keys if key in self._by_key]
        self._lift(lifted, 1)
        try:
            yield
        finally:
            self._lift(lifted, -1)

    # Which of them a pod must leave alone.

    def applies(self, hold: Hold, pod: Pod) -> bool:
        filed = self._by_key[hold.pod.key]
        counts = filed.in_force and hold.pod.key != pod.key and not self._may_claim(pod, hold)
        return counts and self._is_in(filed.scope, pod)

    def against(self, pod: Pod, node_name: str) -> list[Pod]:
        return [hold.pod for hold in self.on(node_name) if self.applies(hold, pod)]

    def leave_too_little(self, node_name: str, enforces: Callable[[str], bool]) -> Callable[[Pod], bool]:
        """A test for many pods in one state of the cluster. Holds of a pod's group may be lifted, and do not count."""
        node, holds = self._cluster.get(Node, node_name), list(self.on(node_name))
        groups = {
            group for each in holds if (group := self._by_key[each.pod.key].group) and group.kind != "Pod"
        }
        last: tuple[object, bool] = (None, False)

        def lacks(name: str, amount: int, held: list[Hold]) -> bool:
            taken = self._cluster.requested_on(node_name, name) + sum(
                each.pod.requests.get(name, 0) for each in held
            )
            return node is not None and amount > node.allocatable.get(name, 0) - taken and enforces(name)

        def test(pod: Pod) -> bool:
            nonlocal last
            self._cluster.work.add(len(holds) + len(pod.requests) // 4)
            held = [each for each in holds if self.applies(each, pod)]
            if not held or (groups and self.groups is not None and self.groups.of(pod) in groups):
                return False
            if last[0] != (case := (held, pod.requests)):
                last = case, any(lacks(name, amount, held) for name, amount in pod.requests.items())
            return last[1]

        return test

    def resources_against(self, pod: Pod) -> list[tuple[int, Tallies[str]]]:
        """Tallies by resource that add up, each with its sign, to what is held. Lift the pod's own hold first."""
        scopes = [scope for scope in self._resources if self._is_in(scope, pod)]
        held = [(1, self._resources[scope]) for scope in scopes]
        if self._claimable and self.groups is not None:
            group = self.groups.of(pod)
            held += [(-1, own) for scope in scopes if (own := self._claimable.get((scope, group)))]
        return held

    def members_against(self, pod: Pod) -> Tally:
        """On each node, how many holds of the pod's group apply to it."""
        if not self._members or self.groups is None:
            return Tally()
        group, own = self.groups.of(pod), self._by_key.get(pod.key)
        by_scope = {
            scope: each for scope, each in self._members.get(group, {}).items() if self._is_in(scope, pod)
        }
        counts_itself = own and own.in_force and own.group == group and own.scope in by_scope
        if len(by_scope) == 1 and not counts_itself:
            return next(iter(by_scope.values()))
        total = Tally()
        for tally in by_scope.values():
            self._cluster.spend(len(tally), "the holds of its group")
            for node_name, members in tally.items():
                total.add(node_name, members)
        if own and counts_itself and own.hold.claimed_by is None:
            total.add(own.hold.pod.node_name, -1)
        return total

    def siblings(self, pod: Pod) -> Iterator[Hold]:
        group = None if self.groups is None else self.groups.of(pod)
        for node_name, _ in self.members_against(pod).items():
            yield from (hold for hold in self.on(node_name) if self._by_key[hold.pod.key].group == group)

    def nominated_siblings(self, pod: Pod) -> Iterator[Hold]:
        filed = self.rivals.nominated_in_group
        return filed.under(
            filed.in_use([("", self.groups.of(pod))]) if filed and self.groups is not None else ()
        )

    def _is_in(self, scope: Scope, pod: Pod) -> bool:
        try:
            inside = pod.priority <= scope if isinstance(scope, int) else bool(scope(pod))
        except FAULTS as error:
            self._outbox.problem(f"a hold's applies_to for pod {pod.key}", error)
            inside = True
        self._consulted += inside
        return inside

    def _may_claim(self, pod: Pod, hold: Hold) -> bool:
        return (
            hold.claimed_by is not None and self.groups is not None and self.groups.of(pod) == hold.claimed_by
        )

    # Keeping the columns true.

    def _remove(self, key: str) -> _Filed | None:
        filed = self._by_key.pop(key, None)
        if filed is not None:
            on_node = self._by_node[filed.hold.pod.node_name]
            del on_node[key]
            if not on_node:
                del self._by_node[filed.hold.pod.node_name]
            self.rivals.remove(filed.hold)
            self._clock.cancel((Hold, key))
            self._update(filed)
        return filed

    def _tell_of_end(self, filed: _Filed) -> None:
        """As of a pod's deletion. If no pod has met any hold meanwhile, none can be waiting for this one."""
        if filed.consulted != self._consulted:
            # Hints take a pod of lower priority never to have been in a preemptor's way, and a hold may have been.
            held, scope = filed.hold.pod, filed.scope
            pod = structs.replace(
                held, spec=structs.replace(held.spec, priority=scope if isinstance(scope, int) else HIGHEST)
            )
            vars(pod).update(vars(held))
            self._outbox.soon(partial(self._announce, event_of(pod, None), pod.key))

    def _lift(self, lifted: list[_Filed], sign: int) -> None:
        for filed in lifted:
            filed.lifts += sign
            self._update(filed)

    def _pod_moved(self, pod: Pod) -> None:
        if self._by_key and (filed := self._by_key.get(pod.key)):
            self._update(filed)

    def _update(self, filed: _Filed) -> None:
        pod, claimed_by = filed.hold.pod, filed.hold.claimed_by
        in_force = (
            self._by_key.get(pod.key) is filed and not filed.lifts and pod.key not in self._cluster.pods
        )
        if in_force == filed.in_force:
            return
        filed.in_force, sign = in_force, 1 if in_force else -1
        amounts = {**pod.requests, "pods": 1}
        _count(self._resources, filed.scope, amounts, pod.node_name, sign)
        if claimed_by is not None:
            _count(self._claimable, (filed.scope, claimed_by), amounts, pod.node_name, sign)
        elif filed.group is not None:
            _count(self._members, filed.group, {filed.scope: 1}, pod.node_name, sign)


def _count(columns: dict[K, Tallies[L]], key: K, amounts: Mapping[L, int], node_name: str, sign: int) -> None:
    tallies = columns.setdefault(key, Tallies())
    for name, amount in amounts.items():
        tallies.add(name, node_name, sign * amount)
    if not tallies:
        del columns[key]


def _covers(new: Hold, old: Hold) -> bool:
    """Whether the new hold keeps all that the old one did, so that nobody gains by the change."""
    same = (new.pod.spec, new.pod.labels) == (
        old.pod.spec,
        old.pod.labels,
    ) and new.pod.requests == old.pod.requests
    return same and (new.applies_to, new.claimed_by) == (old.applies_to, old.claimed_by)


def held_on(pod: Pod, node_name: str) -> Pod:
    """The pod as a hold stands for it: on that node, and not terminating."""
    held = placed_on(pod, node_name)
    if held.terminating:
        held = structs.replace(held, metadata=structs.replace(held.metadata, deletion_timestamp=None))
    return held


def stand_in(key: str, node_name: str, amounts: Mapping[str, int], priority: int) -> Pod:
    """A pod that does nothing but request these amounts."""
    namespace, _, name = key.partition("/")
    pod = Pod(
        metadata=Metadata(namespace=namespace, name=name),
        spec=PodSpec(node_name=node_name, priority=priority),
    )
    requests = {name: int(amount) for name, amount in amounts.items() if amount > 0}
    vars(pod).update(key=key, requests=requests, nominal_requests=requests)
    return pod
