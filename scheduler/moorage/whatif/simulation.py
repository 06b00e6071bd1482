"""`simulate` from end to end: read, fill in, place, then lose nodes and look for headroom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from moorage.cluster.groups import Groups
from moorage.cluster.owners import Owner, Scale
from moorage.cluster.watch import Watch
from moorage.engine.engine import Engine
from moorage.framework.config import Settings
from moorage.model.meta import Kind
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS
from moorage.whatif.driver import Driver
from moorage.whatif.files import files_in, read_file
from moorage.whatif.headroom import find_headroom
from moorage.whatif.inventory import Inventory
from moorage.whatif.left_out import binding_hooks_note, own_records_note, runnable
from moorage.whatif.loss import lose, nodes_to_lose
from moorage.whatif.manifest import InputError, Manifest
from moorage.whatif.outcome import Outcome, Placement
from moorage.whatif.overview import Overview, overview_of
from moorage.whatif.polling import poll_plugins
from moorage.whatif.spreads import spreads_of
from moorage.whatif.standins.controllers import Controllers
from moorage.whatif.standins.objects import READ_KINDS, StandInClaim, StandInVolume
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.storage import Storage
from moorage.whatif.wording import counted, some


@dataclass(frozen=True)
class Question:
    files: Sequence[Path] = ()
    live: bool = False
    kubeconfig: Path | None = None
    namespace: str = "default"
    lose: str | None = None
    headroom: str | None = None
    survey: bool = False  # Whether to give an overview of the cluster too.


class Simulation:
    """Answers one question."""

    def __init__(
        self,
        settings: Settings,
        now: float,
        progress: Callable[[str], None] = lambda _: None,
        *,
        poll: bool = True,
    ) -> None:
        settings, self._notes = runnable(settings, poll=poll)
        self.engine = Engine(settings, now, sweep_after=None)
        self._progress = progress
        watched = {watch.kind for watch in self.engine.watches}
        # Pods are shown by their workloads, whether or not a plugin reads those.
        self._watches = self.engine.watches + [
            Watch(kind) for kind in WORKLOADS.values() if kind not in watched
        ]
        for watch in self._watches:
            self.engine.cluster.watch(watch.kind)

    def answer(self, question: Question) -> tuple[Outcome, Overview | None]:
        cluster, inventory = self.engine.cluster, self._read(question)
        server = StandInServer(self.engine, self._watches, inventory)
        storage = self._load(server, inventory)
        controllers = Controllers(server, storage, inventory)
        nodes = list(cluster.all(Node).values())
        lost = [] if question.lose is None else nodes_to_lose(question.lose, nodes)
        growing = (
            None if question.headroom is None else controllers.scalable(question.headroom, question.namespace)
        )
        self._notes += poll_plugins(self.engine, question.kubeconfig, live=question.live)
        driver = self._place(server, storage, controllers, question)
        if controllers.left_out:
            self._notes.append(
                f"The missing pods of {some(controllers.left_out)} are too many, and are left out."
            )
        loss, notes = lose(lost, server, storage, driver) if lost else (None, [])
        self._notes += notes + driver.notes()
        if question.live:
            self._notes += own_records_note(self.engine, cluster.all(Pod).values())
        outcome = Outcome(self._placements(driver), list(driver.evictions), loss, None, self._notes)
        outcome.spreads = list(spreads_of(self.engine, driver.pods.values()))
        overview = overview_of(cluster, list(driver.pods.values()), lost) if question.survey else None
        self._note_limits(inventory, outcome, bool(nodes))
        if growing:
            outcome.headroom = find_headroom(growing, server, controllers, driver, self._progress)
        self._notes += storage.notes()
        return outcome, overview

    def _read(self, question: Question) -> Inventory:
        by_kind = _one_for_each_kind([*self._watches, *(Watch(kind) for kind in READ_KINDS)])
        inventory = Inventory(by_kind, question.namespace)
        given: list[Manifest] = []
        for path in files_in(question.files):  # First, so that a bad file need not wait for the cluster.
            self._progress(f"Reading {path}")
            given += read_file(path)
        if question.live:
            from moorage.whatif.live import read_manifests  # The client takes a second to import.

            self._progress("Reading the cluster")
            live, notes = read_manifests(question.kubeconfig, by_kind.values())
            given = live + given
            self._notes += notes
        if not given:
            raise InputError(
                f"{some([str(path) for path in question.files])}: there is no object in the input"
            )
        for manifest in given:
            inventory.add(manifest)
        return inventory

    def _load(self, server: StandInServer, inventory: Inventory) -> Storage:
        self._progress("Loading the objects")
        apart = {kind.kind[:2] for kind in (Pod, StandInClaim, StandInVolume)}
        for manifest in inventory:
            if (manifest.api_version, manifest.kind) not in apart:
                server.apply(manifest)
        storage = Storage(server, inventory)
        # Stored pods go first, since they may show the priority of a class that was not given.
        pods = sorted(inventory.of(Pod.kind), key=lambda each: not each.stored)
        for number, manifest in enumerate(pods, 1):
            pod = server.create_pod(manifest)
            if not pod.node_name:
                storage.add_ephemeral_claims(pod)
            if number % 2000 == 0:
                self._progress(f"Loaded {number:,} of {len(pods):,} pods")
        return storage

    def _place(
        self, server: StandInServer, storage: Storage, controllers: Controllers, question: Question
    ) -> Driver:
        driver = Driver(server, storage, self._progress, partial(_read_scale, question))
        for pod in self.engine.cluster.all(Pod).values():
            driver.follow(pod)
        for number, pod in enumerate(controllers.missing_pods(), 1):
            driver.follow(pod)
            if number % 2000 == 0:
                self._progress(f"Made {number:,} pods")
        self.engine.start()
        driver.settle()
        return driver

    def _placements(self, driver: Driver) -> list[Placement]:
        groups = self.engine.cluster.index(Groups)
        return [
            Placement(
                pod.namespace, pod.name, pod.node_name or None, driver.message(key), str(groups.of(pod))
            )
            for key, pod in driver.pods.items()
        ]

    def _note_limits(self, inventory: Inventory, outcome: Outcome, has_nodes: bool) -> None:
        notes = [] if has_nodes else ["No node was given. Add `kubectl get nodes -o json`, or use --live."]
        if outcome.pending and (leaving := sum(pod.terminating for pod in self.engine.cluster.pods.values())):
            notes.append(f"Room is still taken by {counted(leaving, 'terminating pod')}.")
        if edited := inventory.not_rolled_out:
            notes.append(
                f"The pods that exist of {some(edited)} stay as they are: no rollout or scale-down is played."
            )
        if kinds := [f"{count:,} {kind}" for kind, count in inventory.passed_over.most_common()]:
            notes.append(f"Passed over: {some(kinds, 8)}.")
        for profile in self.engine.profiles.values():
            notes += binding_hooks_note(profile)
        self._notes += dict.fromkeys(notes)


def _read_scale(question: Question, owner: Owner) -> Scale:
    if not question.live:
        return Scale(trouble="is read only with --live")
    from moorage.whatif.live import read_scale  # The client takes a second to import.

    return read_scale(question.kubeconfig, owner)


def _one_for_each_kind(watches: list[Watch[Any]]) -> dict[Kind, Watch[Any]]:
    """Where several ask for one kind, a list of it must serve them all."""
    by_kind: dict[Kind, Watch[Any]] = {}
    for watch in watches:
        first = by_kind.setdefault(watch.kind.kind, watch)
        if (first.namespace, first.label_selector) != (watch.namespace, watch.label_selector):
            by_kind[watch.kind.kind] = Watch(first.kind)
    return by_kind
