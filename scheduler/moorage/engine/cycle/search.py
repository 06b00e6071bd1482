"""One attempt's search for a node: filter, prefer, score. It changes nothing but the rotation."""

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Mask, Nodes, rows_of
from moorage.cluster.state import ClusterState
from moorage.cluster.table import pick
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.filters import Filters, passing
from moorage.engine.cycle.held_room import CHECKING, HeldRoom
from moorage.engine.cycle.ranks import Rank, Tier, rank, tiers
from moorage.engine.cycle.requirements import check_complete, check_requirements
from moorage.engine.cycle.scores import Scorers, Weighted, total
from moorage.engine.decision import Decision
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.model.node import Node
from moorage.model.pod import Pod

MAX_SUMMARY_BYTES = 256
MAX_REASON_LENGTH = 160


def search(
    state: EngineState, profile: Profile, pod: Pod, among: Nodes | None = None, *, exhaustive: bool = False
) -> Decision:
    """The pod's own hold must be lifted, as a Try does. With `exhaustive`, no node is left unchecked for holds."""
    cluster = state.cluster
    decision = Decision(pod, profile.name, cluster.node_names)
    try:
        check_requirements(state, profile, pod)
        nomination = state.holds.nomination(pod.key)
        if nomination and (among is None or among.named([nomination.node_name]).any()):
            _search(state, profile, decision, cluster.only(nomination.node_name), exhaustive)
            if decision.node is not None:
                decision.summary = "its nominated node fits"
                _put_in_words(state, profile, decision, [], ())
                return decision
            decision = Decision(pod, profile.name, cluster.node_names)
        if len(cluster.nodes):
            _search(state, profile, decision, cluster.nodes if among is None else among, exhaustive)
    except EndAttempt as end:
        decision.verdict = end.verdict
    return decision


def _search(state: EngineState, profile: Profile, decision: Decision, nodes: Nodes, exhaustive: bool) -> None:
    cluster, pod = state.cluster, decision.pod
    is_own = not exhaustive and profile is state.profiles.get(profile.name)
    light = state.sharing.profile_for(profile, pod) if is_own else profile
    filters = Filters(light, pod, cluster, decision.refusals)
    if pod.annotations:
        check_complete(state, pod)
    survivors = filters.survivors(nodes)
    held = HeldRoom(state, profile, pod, filters) if state.holds and len(survivors) else None
    if held:
        survivors = _without_held(state, profile, decision, survivors, held.by_resources(survivors), filters)
        if exhaustive and held.needs_trial and len(survivors):
            clear = held.by_trial(survivors, decision.refusals)
            survivors = _without_held(state, profile, decision, survivors, clear, filters)
        held = held if held.needs_trial and not exhaustive else None
    if not len(survivors):
        return
    survivors, ranks = rank(light, pod, survivors, filters)
    scorers = Scorers(state, light, pod)
    per_node = bool(filters.per_node or scorers.per_node)
    limit = sample_size(len(nodes), profile.percentage_of_nodes_to_score, per_node)
    for tier in tiers(survivors, ranks):
        unseen: Nodes | None = tier.nodes
        while unseen is not None:
            sample, unseen = (
                _walk(cluster, unseen, limit, filters, scorers)
                if per_node or len(unseen) > limit
                else (unseen, None)
            )
            scores = scorers.weigh(sample) if len(sample) else {}
            last = rows_of(sample)[-1] if unseen is not None else None
            if held and len(sample):
                sample, scores = _until_one_is_clear(cluster, held, decision, sample, scores)
            if len(sample):
                decision.feasible = len(sample) if filters.per_node else len(survivors)
                row = _choose(cluster, decision, tier, sample, scores, exact=not filters.per_node)
                if ranks or pod.annotations:
                    _put_in_words(state, profile, decision, ranks, tier.deciding)
                cluster.tree.move_past(row if last is None else last)
                return


def _without_held(
    state: EngineState,
    profile: Profile,
    decision: Decision,
    nodes: Nodes,
    clear: Mask | None,
    filters: Filters,
) -> Nodes:
    """The nodes that are clear. The decision counts the others, if nothing but held room is against them."""
    if clear is None or clear.all():
        return nodes
    if not filters.per_node:
        decision.held += len(nodes) - int(np.count_nonzero(clear))
    elif not clear.any():  # Otherwise the count would cost a call for each node, and seldom be shown.
        decision.held += int(passing(state.cluster, profile, decision.pod, nodes, []).sum())
    return nodes.select(clear)


def _until_one_is_clear(
    cluster: ClusterState, held: HeldRoom, decision: Decision, nodes: Nodes, scores: Weighted
) -> tuple[Nodes, Weighted]:
    """Put the nodes to the trial with held pods, best first, and drop those that fail before one passes."""
    order = np.lexsort((cluster.tree.turns(rows_of(nodes)), -total(scores, len(nodes))))
    cluster.spend(len(nodes) // 10, CHECKING)
    keep, start = np.ones(len(nodes), np.bool_), 0
    while start < len(order) and not keep[order[:start]].any():
        batch = order[start : 8 * start + 1]
        keep[batch] = held.by_trial(nodes.select(batch), decision.refusals)
        start += len(batch)
    decision.held += len(nodes) - int(np.count_nonzero(keep))
    kept = {name: each[keep] if isinstance(each, np.ndarray) else each for name, each in scores.items()}
    return nodes.select(keep), kept


def sample_size(nodes: int, percentage: int | None, per_node: bool) -> int:
    """How many feasible nodes are enough. Per-node hooks are too slow to run on all of a large cluster."""
    if percentage is None and not per_node:
        return nodes
    return max(100, nodes * (percentage or max(5, 50 - nodes // 125)) // 100)


def _walk(
    cluster: ClusterState, nodes: Nodes, limit: int, filters: Filters, scorers: Scorers
) -> tuple[Nodes, Nodes | None]:
    """The first `limit` nodes in the rotation that the per-node hooks accept, and any left unseen."""
    in_turn = cluster.tree.in_turn(rows_of(nodes))
    if not (filters.per_node or scorers.per_node):
        return cluster.nodes.select(in_turn[:limit]), cluster.nodes.select(in_turn[limit:])
    accepted, seen = in_turn[:0], 0
    while len(accepted) < limit and seen < len(in_turn):  # Each batch is as large as the number still wanted.
        batch = cluster.nodes.select(in_turn[seen : seen + limit - len(accepted)])
        seen += len(batch)
        accepted = np.append(accepted, rows_of(scorers.take(filters.accepted(batch), filters)))
    return cluster.nodes.select(accepted), cluster.nodes.select(in_turn[seen:]) if seen < len(
        in_turn
    ) else None


def _choose(
    cluster: ClusterState, decision: Decision, tier: Tier, nodes: Nodes, scores: Weighted, exact: bool
) -> int:
    """Record the best-scored node, the first in the rotation among equals, and return its row."""
    rows, totals = rows_of(nodes), total(scores, len(nodes))
    best = int(totals.argmax())
    tied = totals == totals[best]
    if (ties := np.count_nonzero(tied)) > 1:
        best = _first_in_turn(cluster, nodes, tied)
    decision.node, decision.scored, decision.scores = nodes[best].name, rows, scores

    parts = [f"{'' if exact else 'at least '}{decision.feasible}/{len(cluster.nodes)} nodes fit"]
    if tier.ranked_by:
        parts.append(f"{tier.ranked_by} ranked {'it' if len(nodes) == 1 else len(nodes)} first")
    if ties > 1:
        tied[best] = False
        runner_up = nodes[int(tied.argmax())].name
        parts.append(f"{ties} tied at score {float(totals[best]):g}, next in rotation; runner-up {runner_up}")
    elif len(rows) > 1:
        parts += _margin(nodes, scores, totals, best)
    elif tier.runner_up:
        parts.append(f"runner-up {tier.runner_up}")
    decision.summary = "; ".join(parts).encode()[:MAX_SUMMARY_BYTES].decode(errors="ignore")
    return int(rows[best])


def _first_in_turn(cluster: ClusterState, nodes: Nodes, wanted: Mask) -> int:
    if nodes is cluster.nodes:
        return cluster.tree.first_among(wanted)
    (at,) = wanted.nonzero()
    return int(at[cluster.tree.turns(pick(rows_of(nodes), at)).argmin()])


def _put_in_words(
    state: EngineState, profile: Profile, decision: Decision, ranks: list[Rank], deciding: tuple[int, ...]
) -> None:
    """Put the plugins' own reasons for the choice at the head of its summary."""
    node, owners, reasons = state.cluster.all(Node)[decision.node or ""], [name for name, _ in ranks], []
    for plugin in profile.describing:
        own = [at - owners.index(plugin.name) for at in deciding if owners[at] == plugin.name]
        if reason := state.outbox.words(plugin.describe_choice, decision.pod, node, own):
            reasons.append(reason[:MAX_REASON_LENGTH])
    if reasons:
        summary = "; ".join([*reasons, decision.summary]).encode(errors="replace")
        decision.summary = summary[:MAX_SUMMARY_BYTES].decode(errors="ignore")


def _margin(nodes: Nodes, scores: Weighted, totals: NDArray[np.float64], best: int) -> list[str]:
    top = float(totals[best])
    totals[best] = -np.inf
    second = int(totals.argmax())
    leads = {name: each[best] - each[second] for name, each in scores.items() if isinstance(each, np.ndarray)}
    decider = max(leads, key=leads.__getitem__)
    return [
        f"best score {top:g} ({decider} +{leads[decider]:g})",
        f"runner-up {nodes[second].name} with {totals[second]:g}",
    ]
