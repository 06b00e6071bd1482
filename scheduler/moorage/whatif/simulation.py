"""`simulate` from end to end: read, let the world settle, and then play the scenarios in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.engine.engine import Engine
from moorage.framework.config import Settings
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import goes_with_its_node
from moorage.whatif.inputs.reading import Sources, read_inventory
from moorage.whatif.left_out import binding_hooks_note, own_records_note, runnable
from moorage.whatif.outcome import DomainLoss, Ignored, Outcome, PassedOver, Placement
from moorage.whatif.overview import Overview, overview_of
from moorage.whatif.polling import poll_plugins
from moorage.whatif.scenarios.copies import in_a_copy
from moorage.whatif.scenarios.drain import drain
from moorage.whatif.scenarios.headroom import find_headroom
from moorage.whatif.scenarios.loss import lose
from moorage.whatif.scenarios.more_nodes import copies_of, fewest
from moorage.whatif.scenarios.selecting import domains_of, selected_nodes
from moorage.whatif.spreads import spreads_of
from moorage.whatif.standins.controllers import Controllers
from moorage.whatif.wording import counted, some
from moorage.whatif.world import World, kinds_read_by


@dataclass(frozen=True)
class Question:
    sources: Sources
    drain: str | None = None
    lose: str | None = None
    lose_each: str | None = None
    add_nodes: str | None = None
    headroom: str | None = None
    ignored_kinds: Sequence[str] = ()
    ignore_pending: bool = False  # Whether pods that were Pending before leave it safe.
    survey: bool = False  # Whether to give an overview of the cluster too.


class Simulation:
    """Answers one question."""

    def __init__(
        self,
        settings: Settings,
        question: Question,
        now: float,
        progress: Callable[[str], None],
        *,
        poll: bool = True,
    ) -> None:
        settings, self._notes = runnable(settings, poll=poll)
        engine, sources = Engine(settings, now, sweep_after=None), question.sources
        self._question, (self._inventory, notes) = (
            question,
            read_inventory(sources, kinds_read_by(engine), progress),
        )
        self._world = World(engine, self._inventory, sources.scale_of, progress)
        self._notes += notes + poll_plugins(engine, sources.kubeconfig, live=sources.live)
        pods, manifests = self._world.scheduling.pods, self._world.server.manifests
        self._pending_before = {
            each.uid
            for key, each in pods.items()
            if manifests[key].stored or each.status.condition("PodScheduled")
        }
        self._lost: list[Node] = []

    def answer(self) -> tuple[Outcome, Overview | None]:
        question, world = self._question, self._world
        added, reason = fewest(self._try_adding) if question.add_nodes else (None, "")
        outcome, controllers = self._play(added or 0)
        outcome.added_nodes, outcome.added_nodes_reason = added, reason or None
        simulated = list(world.scheduling.pods.values())
        outcome.spreads = list(spreads_of(world.engine, simulated))
        overview = overview_of(world.cluster, simulated, self._lost) if question.survey else None
        outcome.notes = self._notes + self._limits(outcome, controllers)
        if question.headroom is not None:
            growing = controllers.scalable(question.headroom, question.sources.namespace)
            outcome.headroom = find_headroom(world, controllers, growing)
        outcome.notes += world.storage.notes()
        outcome.safe = outcome.is_safe(ignore_earlier=question.ignore_pending)
        return outcome, overview

    def _play(self, added: int) -> tuple[Outcome, Controllers]:
        question, world = self._question, self._world
        for manifest in (
            list(copies_of(self._inventory, question.add_nodes, added)) if question.add_nodes else ()
        ):
            self._inventory.add(manifest)
            world.server.apply(manifest)
        nodes = list(world.cluster.all(Node).values())
        drained = [] if question.drain is None else selected_nodes("--drain", question.drain, nodes)
        self._lost = [] if question.lose is None else selected_nodes("--lose", question.lose, nodes)
        controllers = Controllers(world, self._inventory)
        world.reconcilers, world.evict = [controllers], controllers.evict
        controllers.evict_for_taints(self._inventory)
        world.settle()
        draining = drain(world, self._inventory, drained) if drained else None
        loss = lose(world, self._lost) if self._lost else None
        outcome = Outcome(
            self._placements(), list(world.scheduling.evictions), loss, None, [], drain=draining
        )
        outcome.stalled, outcome.quorums_lost = controllers.stalls(), list(world.quorums_lost.values())
        outcome.rules_ignored, outcome.passed_over = self._rules_ignored(), self._passed_over()
        if question.lose_each is not None:
            for domain, inside in domains_of(
                "--lose-each", question.lose_each, world.cluster.all(Node).values()
            ).items():
                world.progress(f"Losing {domain}")
                outcome.losses.append(in_a_copy(partial(self._lose_domain, domain, inside)))
        return outcome, controllers

    def _lose_domain(self, domain: str, nodes: list[Node]) -> DomainLoss:
        world = self._world
        waiting, world.quorums_lost, world.progress = set(world.scheduling.waiting), {}, _silence
        loss = lose(world, nodes)
        pending = [
            each
            for each in self._placements()
            if each.node is None and f"{each.namespace}/{each.name}" not in waiting
        ]
        return DomainLoss(domain, loss, pending, list(world.quorums_lost.values()))

    def _try_adding(self, count: int) -> tuple[str, bool]:
        self._world.progress(f"Trying {counted(count, 'more node')}")
        return in_a_copy(partial(self._shortfall, count))

    def _shortfall(self, count: int) -> tuple[str, bool]:
        world, had = self._world, set(self._world.cluster.node_names)
        world.progress = _silence
        unplaced = self._play(count)[0].unplaced(ignore_earlier=self._question.ignore_pending)
        if not unplaced:
            return "", False
        new = [name for name in world.cluster.node_names if name not in had]
        all_used = all(
            any(not goes_with_its_node(pod) for pod in world.cluster.pods_on(name)) for name in new
        )
        pod = unplaced[0]
        why = f"{pod.namespace}/{pod.name} stays Pending beside {counted(count, 'new node')}: {pod.message}"
        return why, all_used or count < len(unplaced)  # A gang uses none until all of it fits.

    def _placements(self) -> list[Placement]:
        scheduling, groups = self._world.scheduling, self._world.groups
        return [
            Placement(
                pod.namespace,
                pod.name,
                pod.node_name or None,
                scheduling.message(key),
                str(groups.of(pod)),
                pod.uid in self._pending_before,
            )
            for key, pod in scheduling.pods.items()
        ]

    def _rules_ignored(self) -> list[Ignored]:
        found = {
            self._world.groups.of(each.pod): each.why for each in self._world.server.ignored if each.is_new
        }
        return [Ignored(group.namespace, str(group), why) for group, why in found.items()]

    def _passed_over(self) -> list[PassedOver]:
        ignored = {name.strip().lower() for each in self._question.ignored_kinds for name in each.split(",")}
        unsafe = {kind for kind in self._inventory.making_pods if kind.split()[-1].lower() not in ignored}
        return [
            PassedOver(kind, count, kind in unsafe)
            for kind, count in self._inventory.passed_over.most_common()
        ]

    def _limits(self, outcome: Outcome, controllers: Controllers) -> list[str]:
        world, notes = self._world, list[str]()
        if controllers.left_out:
            notes.append(f"The missing pods of {some(controllers.left_out)} are too many, and are left out.")
        notes += world.scheduling.notes()
        if self._question.sources.live:
            notes += own_records_note(world.engine, world.cluster.all(Pod).values())
        if not (len(world.cluster.nodes) or self._lost):
            notes.append("No node was given. Add `kubectl get nodes -o json`, or use --live.")
        if outcome.pending and (leaving := sum(pod.terminating for pod in world.cluster.pods.values())):
            notes.append(f"Room is still taken by {counted(leaving, 'terminating pod')}.")
        if outcome.passed_over:
            notes.append(
                f"Passed over: {', '.join(f'{each.count:,} {each.kind}' for each in outcome.passed_over)}."
            )
        for profile in world.engine.profiles.values():
            notes += binding_hooks_note(profile)
        return list(dict.fromkeys(notes))


def _silence(_: str) -> None:
    """A copy leaves the terminal to the process that it was made from."""
