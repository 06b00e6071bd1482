"""An attempt that leaves nothing out: every refusal, rank and score of every node. It binds nothing."""

from copy import copy
from dataclasses import dataclass, field

import numpy as np

from moorage.cluster.nodes import rows_of
from moorage.engine.calls import EndAttempt
from moorage.engine.commands import Evict
from moorage.engine.cycle.feasibility import leaving_held_room
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.cycle.ranks import rank
from moorage.engine.cycle.schedule_group import GroupCycle, group_of
from moorage.engine.cycle.search import sample_size, search
from moorage.engine.decision import Decision, Refused
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.pod import Pod

HELD = "the room is held for a pod on its way"


@dataclass
class Diagnosis:
    decision: Decision
    gate: tuple[str, Status] | None = None  # Who holds the pod out of the queue.
    sampled: bool = False  # A real attempt would look at only some of the nodes.
    refusals: list[Refused] = field(default_factory=list)
    ranks: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # By node, then by plugin.
    together: tuple[str, dict[str, Decision]] | None = None  # The set that it is in, and each pod's outcome.
    nominated: str = ""
    victims: list[Pod] = field(default_factory=list)


def diagnose(state: EngineState, pod: Pod) -> Diagnosis:
    """For an engine that is thrown away afterwards: it moves the rotation, and may nominate the pod."""
    cluster, real = state.cluster, state.profiles[pod.spec.scheduler_name]
    profile = copy(real)
    profile.percentage_of_nodes_to_score = 100
    found = Diagnosis(search(cluster, state.holds, profile, pod), state.pending.pre_enqueue(pod))
    enough = sample_size(
        len(cluster.nodes), real.percentage_of_nodes_to_score, bool(real.filter or real.score)
    )
    found.sampled = enough < found.decision.feasible
    try:
        _look_at_every_node(state, profile, pod, found)
    except EndAttempt as stop:
        found.refusals.append(Refused(stop.plugin, stop.status, rows_of(cluster.nodes)))
    verdict = found.decision.verdict
    if verdict and not any(each.status == verdict[1] for each in found.refusals):
        found.refusals.append(Refused(*verdict, rows_of(cluster.nodes)))
    if found.gate is None and not _try_together(state, profile, found) and found.decision.node is None:
        _try_to_make_room(state, profile, found)
    return found


def _look_at_every_node(state: EngineState, profile: Profile, pod: Pod, found: Diagnosis) -> None:
    cluster, nodes = state.cluster, state.cluster.nodes
    filters = Filters(profile, pod, nodes, found.refusals, exhaustive=True)
    passing = nodes.select(filters.passing(nodes))
    with_holds: list[Refused] = []
    feasible = leaving_held_room(cluster, state.holds, profile, pod, passing, with_holds)
    for each in with_holds:
        found.refusals.append(
            each._replace(status=Status(Code.UNSCHEDULABLE, f"{each.status.reason} ({HELD})"))
        )
    if len(feasible):
        feasible, ranks = rank(profile, pod, feasible, filters)
        found.ranks = {node.name: {} for node in feasible}
        for plugin, array in ranks:
            for by_plugin, value in zip(found.ranks.values(), np.add(array, 0.0).tolist(), strict=True):
                by_plugin.setdefault(plugin, []).append(value)
    found.refusals += [each for each in found.decision.refusals if each.raised]  # Scores, too, may raise.


def _try_to_make_room(state: EngineState, profile: Profile, found: Diagnosis) -> None:
    with state.evictions.rehearsal() as plan:
        post_filter(state.cluster.nodes, profile, found.decision)
    found.nominated, found.victims = plan.node_name, plan.victims


def _try_together(state: EngineState, profile: Profile, found: Diagnosis) -> bool:
    """Make the attempt of the whole set, if the pod is in one."""
    key = found.decision.pod.key
    try:
        group = group_of(profile, found.decision.pod)
    except EndAttempt as stop:
        found.gate = (stop.plugin, stop.status)
        return True
    if group is None or (entry := state.pending.queue.take(key)) is None:
        return False
    GroupCycle(state, *group, entry).attempt()
    commands, nomination = state.outbox.drain(), state.holds.nomination(key)
    found.together = (
        group[1].name,
        {each.pod.key: each for each in commands if isinstance(each, Decision)},
    )
    found.victims = [command.victim for command in commands if isinstance(command, Evict)]
    found.nominated = nomination.node_name if nomination else ""
    return True
