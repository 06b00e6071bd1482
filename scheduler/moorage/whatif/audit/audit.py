"""An audit from end to end: read, ask for each group's findings, and put them in order."""

from collections.abc import Callable, Iterator

from moorage.cluster.groups import Group
from moorage.cluster.work import TooCostly
from moorage.engine.commands import Problem
from moorage.engine.engine import Engine
from moorage.engine.mistakes.ignored import why_ignored
from moorage.engine.risks.risks import Risk, has_the_cause_of
from moorage.framework.config import Settings
from moorage.framework.finding import Finding, place_in_order
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.whatif.audit.recovery import ZONE, without_room
from moorage.whatif.audit.report import ListedFinding, ListedMove, Report
from moorage.whatif.inputs.live import read_cluster
from moorage.whatif.inputs.reading import Sources, read_inventory
from moorage.whatif.left_out import own_records_note, runnable
from moorage.whatif.polling import poll_plugins
from moorage.whatif.wording import counted, some
from moorage.whatif.world import World, kinds_read_by

HOST = "kubernetes.io/hostname"


def audit(
    settings: Settings,
    sources: Sources,
    namespace: str,
    now: float,
    progress: Callable[[str], None],
    *,
    poll: bool = True,
) -> Report:
    """With a `namespace`, only that one's findings are reported. The pods of the others still take up room."""
    settings, notes = runnable(settings, poll=poll)
    engine = Engine(settings, now, sweep_after=None)
    if sources.live:
        notes += read_cluster(sources.kubeconfig, engine.watches, engine, engine.gaps)
        notes += own_records_note(engine, engine.cluster.all(Pod).values())
        unbound = (each for each in engine.cluster.all(Pod).values() if not (each.node_name or each.finished))
        ignored = [(each, why_ignored(each, engine.profiles)) for each in unbound]
    else:
        inventory, more = read_inventory(sources, kinds_read_by(engine), progress)
        ignored = [each[:2] for each in World(engine, inventory, sources.scale_of, progress).server.ignored]
        notes += more
    notes += poll_plugins(engine, sources.kubeconfig, live=sources.live)
    engine.start()
    return Audit(engine, sources, namespace, progress).report(ignored, notes)


class Audit:
    def __init__(
        self, engine: Engine, sources: Sources, namespace: str, progress: Callable[[str], None]
    ) -> None:
        self._engine, self._risks, self._cluster = engine, engine.risks, engine.cluster
        self._sources, self._namespace, self._progress = sources, namespace, progress
        self._groups = sorted(each for each in self._risks.groups.all() if namespace in ("", each.namespace))
        self._unjudged: list[str] = []

    def report(self, ignored: list[tuple[Pod, str]], notes: list[str]) -> Report:
        """`ignored` has pods with no node, each with why its rules are ignored or with ""."""
        found = list(self._of_groups())
        found += [(group, Risk(each)) for group, each in without_room(self._engine, self._progress)]
        listed = [self._listed(group, risk) for group, risk in _one_for_each_cause(found)]
        for group, (pod, why) in {
            self._risks.groups.of(each[0]): each for each in ignored if each[1]
        }.items():
            if not self._risks.groups.members(group):
                listed.append(self._listed(group, Risk(Finding("rules-ignored", f"{why}.")), pod))
        listed = [each for each in listed if self._namespace in ("", each.namespace)]
        listed.sort(
            key=lambda each: (place_in_order(each.kind, each.severity), each.namespace, each.workload)
        )
        zones = {node.labels[ZONE] for node in self._cluster.nodes if ZONE in node.labels}
        return Report(listed, len(self._cluster.nodes), len(zones), len(self._groups), notes + self._limits())

    def _of_groups(self) -> Iterator[tuple[Group, Risk]]:
        for number, group in enumerate(self._groups):
            if number % 100 == 0:
                self._progress(f"Judged {number:,} of {counted(len(self._groups), 'workload')}")
            pod = next(iter(self._risks.groups.members(group).values()))
            if pod.annotations and (owner := self._engine.scales.keep(pod)):
                self._engine.scales.read(owner, self._sources.scale_of(owner))
            try:
                yield from ((group, risk) for risk in self._risks.of(group))
            except TooCostly:
                self._unjudged.append(f"{group.namespace}/{group}")

    def _listed(self, group: Group, risk: Risk, unbound: Pod | None = None) -> ListedFinding:
        finding, owner = risk.finding, unbound and unbound.controller
        owner = self._risks.owner_of(group) or (owner if group.kind in ("label", "gang") else None)
        workload = (
            f"{owner.kind}/{owner.name}"
            if owner
            else f"{'Group' if group.kind.islower() else group.kind}/{group.name}"
        )
        remedy = (
            f" {counted(len(risk.moves), 'move')} would {'lessen' if finding.if_mendable else 'mend'} it."
            if risk.moves
            else ""
        )
        message = finding.message + remedy + (risk.obstacle and f" No move mends it: {risk.obstacle}.")
        moves = [ListedMove(pod.key, pod.node_name, to) for pod, to in risk.moves]
        members = self._members(group, finding, moves)
        return ListedFinding(
            finding.kind, finding.severity, group.namespace, workload, message, moves, members
        )

    def _members(
        self, group: Group, finding: Finding, moves: list[ListedMove]
    ) -> dict[str, dict[str, list[str]]]:
        key, nodes = next((each for each in finding.keys if each != HOST), ZONE), self._cluster.all(Node)
        found: dict[str, dict[str, list[str]]] = {}
        placed = sorted((each.node_name, each.name) for each in self._risks.groups.members(group).values())
        for node_name, name in [*placed, *((each.to, "") for each in moves)]:
            domain = (
                nodes[node_name].labels.get(key) if node_name in nodes else None
            ) or f"no {key.rpartition('/')[2]}"
            found.setdefault(domain, {}).setdefault(node_name, []).extend(filter(None, [name]))
        return dict(sorted(found.items()))

    def _limits(self) -> list[str]:
        problems = (each.message for each in self._engine.commands() if isinstance(each, Problem))
        notes = list(dict.fromkeys(problems))[:5]
        if self._unjudged:
            notes.append(f"Too costly to judge: {some(self._unjudged)}.")
        named = {pod.node_name for pod in self._cluster.pods.values()}
        if unknown := sorted(named - self._cluster.all(Node).keys()):
            notes.append(
                f"Pods are on nodes that were not given, so their zones are not judged: {some(unknown)}."
            )
        if not self._groups:
            where = f" in the namespace {self._namespace}" if self._namespace else ""
            notes.append(
                f"No pod{where} has a node. To judge manifests before they run, use `moorage simulate`."
            )
        return notes


def _one_for_each_cause(found: list[tuple[Group, Risk]]) -> Iterator[tuple[Group, Risk]]:
    """Two workloads that break each other's anti-affinity are one finding."""
    by_pod: dict[str, Finding] = {}
    for group, risk in sorted(
        found, key=lambda each: place_in_order(each[1].finding.kind, each[1].finding.severity)
    ):
        finding = risk.finding
        if not any(
            each.key in by_pod and has_the_cause_of(finding, by_pod[each.key]) for each in finding.pods
        ):
            by_pod.update({each.key: finding for each in finding.pods if finding.cause})
            yield group, risk
