"""Makes the moves that `moorage audit` would list, one at a time in each group."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from moorage import Api, ApiError, Group, Groups, Move, Node, Nodes, Plugin, Pod, Scores, Status, Watch
from moorage_plugins.rebalance.safety import asks, can_spare_one, is_steady, may_move
from moorage_plugins.support.annotations import REBALANCE, Malformed, is_off
from moorage_plugins.support.storage.objects import PersistentVolume
from moorage_plugins.support.storage.watches import storage_watch

if TYPE_CHECKING:
    from prometheus_client import Counter

SWEEP_SECONDS, SECONDS_A_GROUP = 1, 0.005
RETRY_SECONDS = 20  # After a refused eviction.
PATIENCE_SECONDS = 600  # For a replacement to be Ready. Its group still makes no further move until it is.
PAUSE_SECONDS = 3600  # After a replacement that did not go where it was meant to.


@dataclass(slots=True)
class _Underway:
    move: Move
    why: str
    hold: str
    began: float
    before: set[str]  # The UIDs of the group's members.


class Rebalance(Plugin):
    """Holds the destination, evicts through the Eviction API, and steers the replacement there."""

    reads = (REBALANCE,)
    rebalance_after_seconds: Annotated[float, Meta(ge=0)] = 300
    max_concurrent_moves: Annotated[int, Meta(ge=1)] = 3

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._asking: set[str] = set()  # The keys of pods.
        self._due_at: dict[Group, float] = {}  # Of the groups that a move would improve.
        self._underway: dict[Group, _Underway] = {}

    # Steering the replacement.

    def pre_filter(self, pod: Pod) -> Status | None:
        value = pod.metadata.annotations.get(REBALANCE)
        if value is not None and not (asks(pod) or is_off(value)):
            return Status.unresolvable(str(Malformed(REBALANCE, value, 'is neither "auto" nor "off"')))
        return None if self._underway and self._move_for(pod) else Status.skip()

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        if move := self._move_for(pod):
            yield 1 - nodes.named([move.to])

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        move = self._underway and self._move_for(pod)
        return f"rebalanced from {move.pod.node_name}" if move and move.to == node.name else None

    def events(self) -> tuple[()]:
        return ()  # Only an edit of the pod lifts its refusal.

    def _move_for(self, pod: Pod) -> Move | None:
        """The move whose replacement the pod may be."""
        underway = self._underway.get(group := self._groups.of(pod))
        if (
            underway is None
            or self._newcomers(group, underway)
            or pod.controller != underway.move.pod.controller
        ):
            return None
        return underway.move

    def _newcomers(self, group: Group, underway: _Underway) -> list[Pod]:
        return [each for each in self._groups.members(group).values() if each.uid not in underway.before]

    # Choosing moves.

    def watches(self) -> Iterable[Watch[Any]]:
        return [Watch(Pod, self._pod_changed), storage_watch(PersistentVolume)]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and REBALANCE in new.metadata.annotations and asks(new) and not new.finished:
            self._asking.add(new.key)
        elif old and self._asking:
            self._asking.discard(old.key)

    def sweep(self) -> Iterator[Move | None]:
        """Yields for each group: a move that has begun and needs its eviction, or None."""
        asking: dict[Group, list[str]] = {}
        for key in self._asking:
            asking.setdefault(self._groups.of(self.cluster.all(Pod)[key]), []).append(key)
        self._due_at = {group: at for group, at in self._due_at.items() if group in asking}
        for group in sorted({*asking, *self._underway}, key=lambda each: (self._due_at.get(each, 0), each)):
            pods = [pod for key in asking.get(group, ()) if (pod := self.cluster.get(Pod, key))]
            steady = bool(pods) and is_steady(self._groups, pods)
            if group in self._underway:
                self._follow(group, steady)
            yield self._consider(group, pods[0]) if steady and group not in self._underway else None

    def _consider(self, group: Group, pod: Pod) -> Move | None:
        now, movable = (
            self.scheduler.now,
            partial(may_move, self.cluster, self._groups, self.scheduler.profile),
        )
        found = self.scheduler.next_move(group, movable) if can_spare_one(self._groups, pod) else None
        if found is None:
            self._due_at.pop(group, None)
            return None
        due_at = self._due_at.setdefault(group, now + self.rebalance_after_seconds)
        if now < due_at or len(self._underway) >= self.max_concurrent_moves:
            return None
        finding, move = found
        # Under a name of its own, since a stable member's seat takes the pod's.
        held = replace(move.pod, metadata=replace(move.pod.metadata, name=f"{move.pod.name}:move"))
        self.scheduler.hold(held, move.to, PATIENCE_SECONDS, claimed_by=group)
        before = {each.uid for each in self._groups.members(group).values()}
        self._underway[group] = _Underway(move, f"{finding.kind}: {finding.message}", held.key, now, before)
        return move

    def _follow(self, group: Group, is_steady: bool) -> None:
        underway, now = self._underway[group], self.scheduler.now
        newcomers = self._newcomers(group, underway)
        if newcomers:
            self.scheduler.release(underway.hold)
        if (
            (newcomers and is_steady)
            or now > underway.began + PATIENCE_SECONDS
            or not self._groups.members(group)
        ):
            self._end(
                group, 0 if any(each.node_name == underway.move.to for each in newcomers) else PAUSE_SECONDS
            )

    def _end(self, group: Group, pause: float) -> None:
        self.scheduler.release(self._underway.pop(group).hold)
        if pause:
            self._due_at[group] = self.scheduler.now + pause

    # Evicting.

    async def run(self, api: Api) -> None:
        outcomes = _moves_counter()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for move in self.sweep():
                    if move:
                        tasks.create_task(self._evict(api, move, outcomes))
                    await asyncio.sleep(SECONDS_A_GROUP)
                await asyncio.sleep(SWEEP_SECONDS + len(self._asking) / 5000)

    async def _evict(self, api: Api, move: Move, outcomes: "Counter") -> None:
        group, pod = self._groups.of(move.pod), move.pod
        underway = self._underway[group]
        try:
            await api.evict(pod)
        except ApiError as error:
            outcomes.labels("refused").inc()
            self.scheduler.warn(pod, "RebalanceRefused", f"It cannot be moved to {move.to}: {error}")
            if self._underway.get(group) is underway and error.status:  # With no answer it may yet go.
                self._end(group, RETRY_SECONDS)
            return
        outcomes.labels("evicted").inc()
        self.scheduler.inform(
            pod, "Rebalanced", f"Moving {pod.name} from {pod.node_name} to {move.to}, for {underway.why}"
        )


@cache
def _moves_counter() -> "Counter":
    from prometheus_client import Counter  # Only the daemon needs it, and it takes a while to import.

    counter = Counter("moorage_rebalance_moves", "Evictions that Rebalance asked for.", ["result"])
    for result in ("evicted", "refused"):
        counter.labels(result)
    return counter
