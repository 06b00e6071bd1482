"""Why a pod is where it is, or nowhere. `Explanation` is also the JSON that `explain -o json` prints."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from moorage.engine.commands import Problem
from moorage.engine.decision import Diagnosis
from moorage.engine.engine import Engine
from moorage.framework.config import Settings
from moorage.framework.events import Change
from moorage.framework.plugin import Plugin
from moorage.framework.status import Code
from moorage.model.node import Node
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.whatif.explain.conflicts import find_conflict
from moorage.whatif.explain.last_word import LastWord, last_word, why_it_differs
from moorage.whatif.explain.leases import why_nobody_leads
from moorage.whatif.inputs.live import read_cluster, read_events, read_scale
from moorage.whatif.left_out import binding_hooks_note, own_records_note, runnable
from moorage.whatif.polling import poll_plugins


class Reason(msgspec.Struct, frozen=True):
    plugin: str
    reason: str
    details: tuple[str, ...] = ()  # The things behind this plugin's refusal of the node.

    @property
    def resource(self) -> str | None:
        """The one that the node is short of, if the reason says so in kube-scheduler's words."""
        before, _, resource = self.reason.partition("Insufficient ")
        return None if before else resource


class NodeAnswer(msgspec.Struct, rename="camel"):
    name: str
    feasible: bool
    reasons: list[Reason]
    ranks: list[float]  # In order of precedence; lower is better.
    scores: dict[str, float]
    total: float | None
    lacks: dict[str, int]  # Of each resource that refused it: CPU in millicores, the rest in whole units.
    rank_words: list[str]

    @property
    def other_reasons(self) -> list[str]:
        """Those that `lacks` does not put in figures."""
        others = (each for each in self.reasons if each.resource not in self.lacks)
        return [" and ".join(each.details) or each.reason for each in others]


class Preemption(msgspec.Struct):
    node: str
    victims: list[str]


class Company(msgspec.Struct):
    """Pods that are placed all or none, such as a gang."""

    name: str
    nodes: dict[str, str | None]  # By pod.


class Explanation(msgspec.Struct, rename="camel"):
    pod: str
    node: str | None  # The choice, as things stand.
    tied: list[str]  # Every node that is as good, the choice among them.
    message: str
    bound_to: str | None
    recorded_decision: str | None
    preemption: Preemption | None
    ranked_by: list[str]  # The plugin of each rank.
    together: Company | None
    notes: list[str]
    nodes: list[NodeAnswer]  # Best first.
    conflict: list[str] | None  # Two requirements that no node meets together.
    last_word: LastWord | None


def engine_of_cluster(
    settings: Settings, kubeconfig: Path | None, now: float, *, poll: bool
) -> tuple[Engine, list[str]]:
    """Returns notes too."""
    settings, notes = runnable(settings, poll=poll)
    engine = Engine(settings, now)
    notes += read_cluster(kubeconfig, engine.watches, engine, engine.gaps)
    return engine, notes + poll_plugins(engine, kubeconfig, live=True)


def explain_live(engine: Engine, kubeconfig: Path | None, pod: Pod, notes: list[str]) -> Explanation:
    notes = notes + own_records_note(engine, [pod])
    events = None if pod.node_name else read_events(kubeconfig, pod)
    if owner := engine.scales.keep(pod):
        engine.scales.read(owner, read_scale(kubeconfig, owner))
    answer = explain(engine, pod, events)
    if events is None and not pod.node_name:
        notes.append("Its events cannot be read. They would show if it waits for a plugin or an extender.")
    if answer.node and not (pod.node_name or pod.finished or pod.terminating):
        if leaderless := why_nobody_leads(engine, kubeconfig, scheduler := pod.spec.scheduler_name):
            answer.notes.insert(0, leaderless)
        elif not answer.last_word:
            notes.append(
                f"Its scheduler has said nothing of it. Unless it is new, see that {scheduler} runs."
            )
    answer.notes += notes
    return answer


def explain(engine: Engine, pod: Pod, events: bytes | None = None) -> Explanation:
    """The engine must not have started, and is of no use afterwards."""
    profile = engine.profiles.get(pod.spec.scheduler_name) or next(iter(engine.profiles.values()))
    # As it would be if it had to be placed now. A pod that has ended or is ending is shown the same way.
    asking = replace(
        pod,
        metadata=replace(pod.metadata, deletion_timestamp=None),
        spec=replace(pod.spec, node_name="", scheduler_name=profile.name),
        status=replace(pod.status, phase=""),
    )
    engine.upsert(asking)
    engine.start()
    found = engine.diagnose(asking)
    nodes = _node_answers(engine, found)
    name, outcomes = found.together or ("", {})
    outcome = outcomes.get(pod.key, found.decision)
    choice = None if found.gate else outcome.node
    best = next((each.total for each in nodes if each.name == choice), None)
    message = found.gate[1].reason if found.gate else (choice and outcome.summary) or outcome.message
    if said := last_word(pod, events):
        given = {each.status.reason for each in found.refusals} | {outcome.reasons, message}
        late = [each.name for each in (*profile.reserve, *profile.permit, *profile.pre_bind)]
        said.differs = why_it_differs(said, given - {""}, choice is not None, late)
    return Explanation(
        pod=pod.key,
        node=choice,
        tied=[
            each.name for each in nodes if each.name == choice or (choice and not name and each.total == best)
        ],
        message=message,
        bound_to=pod.node_name or None,
        recorded_decision=pod.annotations.get(DECISION_ANNOTATION) if pod.node_name else None,
        preemption=Preemption(found.nominated, [each.key for each in found.victims])
        if found.nominated
        else None,
        ranked_by=[plugin for plugin, ranks in next(iter(found.ranks.values()), {}).items() for _ in ranks],
        together=Company(name, {key: each.node for key, each in outcomes.items()}) if name else None,
        notes=[*binding_hooks_note(profile), *_notes(pod, found), *_problems(engine)],
        nodes=nodes,
        conflict=_conflict(engine, found, nodes),
        last_word=said,
    )


def _notes(pod: Pod, found: Diagnosis) -> Iterator[str]:
    decision = found.decision
    if pod.spec.scheduler_name != decision.profile:
        yield f"Its scheduler is {pod.spec.scheduler_name}; this is the answer of profile {decision.profile}."
    if pod.finished or pod.terminating:
        state = f"has ended ({pod.status.phase})" if pod.finished else "is being deleted"
        yield f"It {state}, and will not be placed. The answer is for a new pod like it."
    if pod.node_name and pod.node_name not in decision.node_names:
        yield f"Its node, {pod.node_name}, is no longer in the cluster."
    if decision.node == pod.status.nominated_node_name:
        yield f"It is nominated to {decision.node}, which fits, so no other node is scored."
    if found.sampled:
        yield "Every node was scored here. The daemon scores a sample, and may pick another that fits."


def _problems(engine: Engine) -> list[str]:
    return list(dict.fromkeys(each.message for each in engine.commands() if isinstance(each, Problem)))[:5]


def _node_answers(engine: Engine, found: Diagnosis) -> list[NodeAnswer]:
    names, scores = found.decision.node_names, found.decision.node_scores()
    plugins = {each.name: each for each in engine.profiles[found.decision.profile].plugins}
    details, nodes = _details(engine, plugins, found), engine.cluster.all(Node)
    reasons: list[dict[Reason, None]] = [{} for _ in names]
    for refusal in found.refusals:
        for row in np.arange(len(names))[refusal.where].tolist():
            things = tuple(details.get((refusal.plugin, names[row]), ()))
            reasons[row][Reason(refusal.plugin, refusal.status.reason, things)] = None
    free = {name: engine.cluster.nodes.free(name).tolist() for name in found.decision.pod.requests}
    answers = []
    for row, name in enumerate(names):
        ranks = [value for values in found.ranks.get(name, {}).values() for value in values]
        total = sum(scores[name].values()) if name in scores else None
        lacks = {
            resource: wanted - free[resource][row]
            for resource, wanted in found.decision.pod.requests.items()
            if any(each.resource == resource for each in reasons[row])
        }
        words = [
            each
            for plugin, values in found.ranks.get(name, {}).items()
            for each in _rank_words(engine, plugins[plugin], found.decision.pod, nodes[name], values)
        ]
        answers.append(
            NodeAnswer(
                name, not reasons[row], list(reasons[row]), ranks, scores.get(name, {}), total, lacks, words
            )
        )
    wanted = found.decision.pod.requests
    return sorted(
        answers, key=lambda each: (each.name != found.decision.node, *_merit(each, nodes[each.name], wanted))
    )


def _details(
    engine: Engine, plugins: Mapping[str, Plugin], found: Diagnosis
) -> dict[tuple[str, str], dict[str, None]]:
    """By plugin and node."""
    everywhere, details = engine.cluster.nodes, defaultdict[tuple[str, str], dict[str, None]](dict)
    for name, plugin in plugins.items():
        refused = np.zeros(len(everywhere), np.bool_)
        for refusal in found.refusals:
            refused[refusal.where] |= refusal.plugin == name
        if refused.any() and not engine.polls.is_stale(plugin):
            for answer in engine.ask(
                plugin.describe_refusals, found.decision.pod, everywhere.select(refused)
            ):
                if isinstance(answer, tuple) and len(answer) == 2:
                    details[name, str(answer[0])][str(answer[1])] = None
    return details


def _rank_words(engine: Engine, plugin: Plugin, pod: Pod, node: Node, ranks: list[float]) -> list[str]:
    words = [str(each) for each in engine.ask(plugin.describe_ranks, pod, node, ranks)]
    return words or [f"{plugin.name} {'/'.join(f'{rank:.3g}' for rank in ranks)}"]


def _conflict(engine: Engine, found: Diagnosis, nodes: list[NodeAnswer]) -> list[str] | None:
    """One of the two must be about labels. Two taints only keep a pod off nodes: it asks for neither."""
    lasting = {each.status.reason for each in found.refusals if each.status.code is Code.UNRESOLVABLE}
    by_labels = {
        plugin.name
        for plugin in engine.profiles[found.decision.profile].filters
        if any(on.kind is Node and on.change & Change.LABELS for on in engine.ask(plugin.events))
    }
    failed = [[each for each in node.reasons if each.reason in lasting] for node in nodes]
    return find_conflict(
        [[thing for each in reasons for thing in each.details] for reasons in failed],
        {
            thing
            for reasons in failed
            for each in reasons
            if each.plugin in by_labels
            for thing in each.details
        },
    )


def _merit(answer: NodeAnswer, node: Node, wanted: dict[str, int]) -> tuple[object, ...]:
    """Feasible nodes by rank and score, then the others by how nearly they fit."""
    shortfall = max((lack / wanted[resource] for resource, lack in answer.lacks.items()), default=0)
    too_small = any(node.allocatable.get(resource, 0) < wanted[resource] for resource in answer.lacks)
    return len(answer.other_reasons), shortfall, too_small, answer.ranks, -(answer.total or 0), node.name
