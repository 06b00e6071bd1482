"""The search for moves that mend one finding. Each is tried on the cluster state, and passes every filter."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np
from msgspec.structs import replace

from moorage.cluster.groups import Group, Groups
from moorage.cluster.nodes import Nodes
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.explain import dry_search
from moorage.engine.cycle.feasibility import feasible
from moorage.engine.decision import Decision, Refused
from moorage.engine.state.state import EngineState
from moorage.framework.finding import Finding, Move, place_in_order
from moorage.framework.profile import Profile
from moorage.model.node import Node
from moorage.model.pod import Pod, placed_on

Name = tuple[str, tuple[str, ...]]  # Of a finding: its kind and its keys.
Findings = Mapping[Name, Finding]

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_DEAD = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
MAX_DESTINATIONS = 32  # For one pod.
# Up to these sizes, every order of moves is tried if no single move helps.
FEW_MEMBERS, FEW_NODES, MAX_STATES = 8, 12, 4000


class MoveSearch:
    """`measure` gives the group's findings as the cluster state is at that moment."""

    def __init__(
        self,
        state: EngineState,
        profile: Profile,
        group: Group,
        finding: Finding,
        measure: Callable[[], Findings],
        may_move: Callable[[Pod], bool],
        *,
        without_volumes: bool = False,
    ) -> None:
        self._state, self._cluster, self._profile = state, state.cluster, profile
        self._groups, self._group = state.cluster.index(Groups), group
        self._finding, self._name = finding, (finding.kind, finding.keys)
        self._measure, self._may_move, self._without_volumes = measure, may_move, without_volumes
        self._keys = [key for key in dict.fromkeys((*finding.keys, ZONE)) if key != HOST]
        self._start = measure()
        self.refusal = ""  # Why the first pod that was tried found no node, if it found none.
        self.verdict = ""  # Why one was refused before any node was looked at.

    def first(self) -> Move | None:
        step = self._step(self._start, set())
        return step[0] if step else None

    def mending(self) -> list[Move]:
        """Moves that end the finding, with none to spare. For one that is `if_mendable`, that lessen it most."""
        moves, left = self._descend()
        members = list(self._groups.members(self._group).values())
        is_small = len(members) <= FEW_MEMBERS and len(self._cluster.nodes) <= FEW_NODES
        # Among pods that are alike, any detour has a direct way that lessens a mere imbalance as much.
        if left and is_small and not (self._finding.if_mendable and len(set(map(_shape, members))) == 1):
            moves, left = self._exhaust(members, moves, left)
        return [] if left and not self._finding.if_mendable else self._pruned(moves, left)

    # One move at a time.

    def _descend(self) -> tuple[list[Move], tuple[float, ...]]:
        moves, now, moved = [], self._start, set[str]()
        with self._cluster.trial() as trial:
            while self._name in now and (step := self._step(now, moved)):
                move, now = step
                trial.add(placed_on(move.pod, move.to))
                moves.append(move)
                moved.add(move.pod.key)
        return moves, self._excess(now)

    def _step(self, now: Findings, moved: set[str]) -> tuple[Move, Findings] | None:
        tried = set[Hashable]()
        for pod in now[self._name].pods if self._name in now else ():
            is_member = pod.key in self._groups.members(self._group)
            if (
                pod.key in moved
                or not (is_member and self._may_move(pod))
                or (like := self._likeness(pod)) in tried
            ):
                continue
            tried.add(like)
            for nodes in self._destinations(pod):
                outcomes = [(Move(pod, name), self._after([Move(pod, name)])) for name in nodes]
                if better := [each for each in outcomes if self._improves(each[1], now)]:
                    return min(better, key=lambda each: self._excess(each[1]))
        return None

    def _destinations(self, pod: Pod) -> list[list[str]]:
        """In rounds. The first has the scheduler's own choice, among all nodes and among the emptiest domain's."""
        with self._cluster.trial() as trial:
            trial.remove(pod)
            if not len(nodes := self._feasible(pod)):
                return []
            members = self._groups.counts(self._group)
            by_domain = [nodes.domain_counts(members, key) for key in self._keys]
            crowding = np.array([*by_domain, nodes.counts(members)])
            order = np.lexsort(crowding[::-1])
            emptiest = nodes.select((crowding == crowding[:, order[:1]]).all(axis=0))
            chosen = [dry_search(self._state, self._successor(pod), each).node for each in (emptiest, nodes)]
            # Nodes of one domain with as many members are alike to a finding.
            classes = nodes.label(*self._keys).codes * (members.total + 1) + nodes.counts(members)
            firsts = np.sort(np.unique(classes[order], return_index=True)[1])[:MAX_DESTINATIONS]
            return [
                list(dict.fromkeys(filter(None, chosen))),
                *([node.name] for node in nodes.select(order[firsts])),
            ]

    def _feasible(self, pod: Pod) -> Nodes:
        """The other nodes that would take its successor. The pod must be off its node."""
        everywhere, refusals = self._cluster.nodes, list[Refused]()
        decision = Decision(pod, self._profile.name, self._cluster.node_names, refusals=refusals)
        others = everywhere.select(
            everywhere.column(_is_in_service).isin([True]) & ~everywhere.named([pod.node_name])
        )
        try:
            nodes = feasible(self._state, self._profile, self._successor(pod), others, refusals)
        except EndAttempt as end:
            decision.verdict, nodes = end.verdict, others.select(np.zeros(len(others), np.bool_))
            self.verdict = self.verdict or decision.reasons
        if not self.refusal and (refusals or decision.verdict):
            self.refusal = decision.reasons
        return nodes

    def _successor(self, pod: Pod) -> Pod:
        spec = replace(pod.spec, node_name="", scheduler_name=self._profile.name)
        return replace(pod, spec=replace(spec, volumes=()) if self._without_volumes else spec)

    def _likeness(self, pod: Pod) -> Hashable:
        node = self._cluster.get(Node, pod.node_name)
        by_node = node is None or HOST in self._finding.keys or not self._finding.keys
        return _shape(pod), pod.node_name if by_node or node is None else tuple(
            map(node.labels.get, self._keys)
        )

    # Judging.

    def _excess(self, findings: Findings) -> tuple[float, ...]:
        """Empty, and so less than any other, if the finding has ended."""
        return findings[self._name].excess if self._name in findings else ()

    def _improves(self, after: Findings, before: Findings) -> bool:
        return self._excess(after) < self._excess(before) and self._harms_none(after, before)

    def _harms_none(self, after: Findings, before: Findings) -> bool:
        """None that is as bad may grow. So moves cannot undo each other, whichever findings they are for."""
        own = place_in_order(self._finding.kind, self._finding.severity)
        return all(
            name in before and each.excess <= before[name].excess
            for name, each in after.items()
            if name != self._name and place_in_order(each.kind, each.severity) <= own
        )

    @contextmanager
    def _made(self, moves: Sequence[Move]) -> Iterator[None]:
        with self._cluster.trial() as trial:
            for pod, to in moves:
                trial.add(placed_on(pod, to))
            yield

    def _after(self, moves: Sequence[Move]) -> Findings:
        with self._made(moves):
            return self._measure()

    # Whole sequences.

    def _exhaust(
        self, members: list[Pod], best: list[Move], left: tuple[float, ...]
    ) -> tuple[list[Move], tuple[float, ...]]:
        """Breadth first, so that a move may only make room for another."""
        queue, seen = deque[list[Move]]([[]]), set[Hashable]()
        while queue and left and len(seen) < MAX_STATES:
            for moves in self._extensions(queue.popleft(), members):
                state = frozenset(Counter((_shape(pod), pod.node_name, to) for pod, to in moves).items())
                if state not in seen:
                    seen.add(state)
                    queue.append(moves)
                    after = self._after(moves)
                    if self._excess(after) < left and self._harms_none(after, self._start):
                        best, left = moves, self._excess(after)
        return best, left

    def _extensions(self, moves: list[Move], members: list[Pod]) -> list[list[Move]]:
        found, moved = [], {each.pod.key for each in moves}
        with self._made(moves):
            for pod in (each for each in members if each.key not in moved and self._may_move(each)):
                with self._cluster.trial() as trial:
                    trial.remove(pod)
                    found += [[*moves, Move(pod, node.name)] for node in self._feasible(pod)]
        return found

    def _pruned(self, moves: list[Move], left: tuple[float, ...]) -> list[Move]:
        while (spare := next(self._spare(moves, left), None)) is not None:
            moves = moves[:spare] + moves[spare + 1 :]
        return moves

    def _spare(self, moves: list[Move], left: tuple[float, ...]) -> Iterator[int]:
        with self._made(moves):
            undone = [self._after([Move(pod, pod.node_name)]) for pod, _ in moves]
        for at, after in enumerate(undone):
            as_good = self._excess(after) <= left and self._harms_none(after, self._start)
            if as_good and self._can_be_made(moves[:at] + moves[at + 1 :]):
                yield at

    def _can_be_made(self, moves: list[Move]) -> bool:
        with self._cluster.trial() as trial:
            for pod, to in moves:
                trial.remove(pod)
                if not self._feasible(pod).named([to]).any():
                    return False
                trial.add(placed_on(pod, to))
        return True


def _is_in_service(node: Node) -> bool:
    """A pod may tolerate a dead or cordoned node, but none is moved there."""
    return not (node.spec.unschedulable or any(each.key in _DEAD for each in node.spec.taints))


def _shape(pod: Pod) -> Hashable:
    """Equal for pods of which either would do."""
    claims = islice((each.persistent_volume_claim for each in pod.spec.volumes), 64)
    selection = tuple(pod.spec.node_selector.items()), pod.spec.affinity.node_affinity.required
    return pod.controller, tuple(pod.requests.items()), selection, tuple(filter(None, claims)), pod.unready
