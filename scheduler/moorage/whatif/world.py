"""A what-if is a world: a store of objects, a clock, the engine, and reconcilers that stand in for the controllers.

It runs until it is quiet. A scenario changes a world, and reads the result.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from moorage.cluster.groups import Group, Groups
from moorage.cluster.owners import Owner, Scale
from moorage.cluster.watch import Watch
from moorage.engine.engine import Engine
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.outcome import QuorumLoss
from moorage.whatif.standins.device_claims import DeviceClaims
from moorage.whatif.standins.objects import READ_KINDS, StandInClaim, StandInVolume
from moorage.whatif.standins.scheduling import Scheduling
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.storage import Storage

HORIZON_SECONDS = 20 * 60  # Longer than any wait in `permit`.


class Reconciler(Protocol):
    def reconcile(self) -> bool:
        """Do what is due now, and say whether there was anything."""

    def pod_changed(self, old: Pod, new: Pod | None) -> None:
        """It was bound, or is gone."""


def watches_of(engine: Engine) -> list[Watch[Any]]:
    """The engine's, and the workloads, by which pods are shown whether or not a plugin reads those."""
    watched = {watch.kind for watch in engine.watches}
    return engine.watches + [Watch(kind) for kind in WORKLOADS.values() if kind not in watched]


def kinds_read_by(engine: Engine) -> list[Watch[Any]]:
    return [*watches_of(engine), *map(Watch, READ_KINDS)]


class World:
    def __init__(
        self,
        engine: Engine,
        inventory: Inventory,
        read_scale: Callable[[Owner], Scale],
        progress: Callable[[str], None],
    ) -> None:
        self.engine, self.cluster, self.progress = engine, engine.cluster, progress
        self.reconcilers: list[Reconciler] = []
        self.evict: Callable[[Pod], None] = (
            self.remove
        )  # The controllers set one that also makes a successor.
        self.quorums_lost: dict[Group, QuorumLoss] = {}
        self._largest: dict[Group, int] = {}  # It stands in for a size that nothing states.
        for watch in watches_of(engine):
            self.cluster.watch(watch.kind)
        self.groups = self.cluster.index(Groups)
        self.server = StandInServer(engine, watches_of(engine), inventory)
        self.scheduling = Scheduling(
            engine, cache(read_scale), lambda pod: self._tell(pod, pod), lambda pod: self.evict(pod)
        )
        progress("Loading the objects")
        apart = {kind.kind[:2] for kind in (Pod, StandInClaim, StandInVolume)}
        for manifest in inventory:
            if (manifest.api_version, manifest.kind) not in apart:
                self.server.apply(manifest)
        self.storage, self._devices = Storage(self.server, inventory), DeviceClaims(self.server, inventory)
        self._load_pods(inventory)

    def _load_pods(self, inventory: Inventory) -> None:
        # Stored pods go first, since they show what admission does, such as the priority of a class.
        pods = sorted(inventory.of(Pod.kind), key=lambda each: not each.stored)
        for number, manifest in enumerate(pods, 1):
            self.create(self.server.admitted(manifest), manifest)
            if number % 2000 == 0:
                self.progress(f"Loaded {number:,} of {len(pods):,} pods")

    def create(self, pod: Pod, manifest: Manifest) -> Pod:
        pod = self.server.create_pod(pod, manifest)
        return pod if pod.node_name else self._equip(pod, anew=False)

    def recreate(self, pod: Pod) -> Pod:
        """A successor for a pod that was removed."""
        return self._equip(self.server.recreate(pod), anew=True)

    def remove(self, pod: Pod) -> None:
        """It goes at once. The volumes that were made for it stay where they are."""
        pod = self.cluster.all(Pod)[pod.key]
        if node := self.cluster.get(Node, pod.node_name):
            self.storage.pin(pod, node)
        self.server.delete("v1", "Pod", pod.key)
        self._devices.collect(pod)
        self.scheduling.forget(pod.key)
        if pod.node_name and not (pod.unready or pod.terminating):
            self._count_votes(pod)
        self._tell(pod, None)

    def settle(self, next_due: Callable[[], float | None] = lambda: None) -> None:
        """Run until it is quiet. Backoffs, holds and time-outs pass while any pod still waits.

        `next_due` says when a reconciler has more to do, however far off that is.
        """
        engine, end = self.engine, self.engine.now + HORIZON_SECONDS
        while True:
            acted = [each.reconcile() for each in self.reconcilers]
            if not engine.started:
                engine.start()
            if self._schedule() or any(acted):
                continue
            deadline, due = engine.deadline if self.scheduling.waiting else None, next_due()
            if due is not None and (deadline is None or due <= deadline):
                engine.tick(due)
                self.scheduling.forgive_refusals()
                end = due + HORIZON_SECONDS
            elif deadline is not None and (due is not None or deadline <= end):
                engine.tick(max(deadline, engine.now))
            else:
                return

    def _schedule(self) -> bool:
        """Make every attempt that is due, and say whether there was any."""
        scheduling, steps = self.scheduling, 0
        scheduling.carry_out()
        while self.engine.step():
            scheduling.carry_out()
            if (steps := steps + 1) % 200 == 0:
                self.progress(
                    f"Placed {len(scheduling.pods) - len(scheduling.waiting):,} of {len(scheduling.pods):,} pods"
                )
        scheduling.carry_out()
        return steps > 0

    def _equip(self, pod: Pod, anew: bool) -> Pod:
        self.storage.add_ephemeral_claims(pod, anew)
        pod = self._devices.make(pod) if pod.spec.resource_claims else pod
        self.scheduling.follow(pod)
        return pod

    def _count_votes(self, gone: Pod) -> None:
        size, votes = self.groups.quorum(gone)
        if not votes or size == 0:
            return
        group = self.groups.of(gone)
        members, earlier = self.groups.members(group).values(), self.quorums_lost.get(group)
        size = size or max(len(members) + 1, self._largest.get(group, 0))
        self._largest[group] = size
        ready = sum(not each.unready for each in members)
        if ready <= size // 2 and not (earlier and earlier.ready <= ready):
            self.quorums_lost[group] = QuorumLoss(group.namespace, str(group), size, ready)

    def _tell(self, old: Pod, new: Pod | None) -> None:
        for each in self.reconcilers:
            each.pod_changed(old, new)
