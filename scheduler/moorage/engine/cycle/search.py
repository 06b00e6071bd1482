"""One attempt's search for a node: filter, prefer, score. It changes nothing but the rotation."""

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.nodes import Nodes, rows_of
from moorage.cluster.state import ClusterState
from moorage.cluster.table import pick
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.feasibility import leaving_held_room
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.ranks import Tier, rank, tiers
from moorage.engine.cycle.requirements import check_requirements
from moorage.engine.cycle.scores import Scorers, Weighted, total
from moorage.engine.decision import Decision
from moorage.engine.state.holds import Holds
from moorage.framework.profile import Profile
from moorage.model.pod import Pod

MAX_SUMMARY_BYTES = 256


def search(
    cluster: ClusterState, holds: Holds, profile: Profile, pod: Pod, among: Nodes | None = None
) -> Decision:
    nodes = cluster.nodes if among is None else among
    decision = Decision(pod, profile.name, cluster.node_names)
    try:
        check_requirements(profile, pod)
        nomination = holds.nomination(pod.key)
        if nomination and (among is None or among.named([nomination.node_name]).any()):
            _search(cluster, holds, profile, decision, cluster.only(nomination.node_name))
            if decision.node is not None:
                decision.summary = "its nominated node fits"
                return decision
            decision = Decision(pod, profile.name, cluster.node_names)
        if len(cluster.nodes):
            _search(cluster, holds, profile, decision, nodes)
    except EndAttempt as stop:
        decision.verdict = (stop.plugin, stop.status)
    return decision


def _search(cluster: ClusterState, holds: Holds, profile: Profile, decision: Decision, nodes: Nodes) -> None:
    pod = decision.pod
    filters = Filters(profile, pod, cluster.nodes, decision.refusals)
    passed = filters.run_array_filters(nodes)
    passing = nodes.select(passed) if decision.refusals else nodes
    survivors = leaving_held_room(cluster, holds, profile, pod, passing, decision.refusals)
    if len(survivors) < len(passing):
        held = cluster.nodes.select(np.setdiff1d(rows_of(passing), rows_of(survivors), assume_unique=True))
        decision.held = (
            int(Filters(profile, pod, cluster.nodes, []).passing(held).sum())
            if filters.per_node
            else len(held)
        )
    if not len(survivors):
        return
    survivors, ranks = rank(profile, pod, survivors, filters)
    scorers = Scorers(profile, pod)
    per_node = bool(filters.per_node or scorers.per_node)
    limit = sample_size(len(nodes), profile.percentage_of_nodes_to_score, per_node)
    for tier in tiers(survivors, ranks):
        sample, stopped_early = tier.nodes, False
        if per_node or len(sample) > limit:
            sample, stopped_early = _walk(cluster, tier.nodes, limit, filters, scorers)
        if len(sample):
            decision.feasible = len(sample) if filters.per_node else len(survivors)
            row = _choose(cluster, decision, tier, sample, scorers.weigh(sample), exact=not filters.per_node)
            cluster.tree.move_past(rows_of(sample)[-1] if stopped_early else row)
            return


def sample_size(nodes: int, percentage: int | None, per_node: bool) -> int:
    """How many feasible nodes are enough. Per-node hooks are too slow to run on all of a large cluster."""
    if percentage is None and not per_node:
        return nodes
    return max(100, nodes * (percentage or max(5, 50 - nodes // 125)) // 100)


def _walk(
    cluster: ClusterState, nodes: Nodes, limit: int, filters: Filters, scorers: Scorers
) -> tuple[Nodes, bool]:
    """The first `limit` nodes in the rotation that the per-node hooks accept, and whether any were left."""
    in_turn = cluster.tree.in_turn(rows_of(nodes))
    if not (filters.per_node or scorers.per_node):
        return cluster.nodes.select(in_turn[:limit]), True
    accepted, seen = in_turn[:0], 0
    while len(accepted) < limit and seen < len(in_turn):  # Each batch is as large as the number still wanted.
        batch = cluster.nodes.select(in_turn[seen : seen + limit - len(accepted)])
        seen += len(batch)
        accepted = np.append(accepted, rows_of(scorers.take(filters.accepted(batch), filters)))
    return cluster.nodes.select(accepted), seen < len(in_turn)


def _choose(
    cluster: ClusterState, decision: Decision, tier: Tier, nodes: Nodes, scores: Weighted, exact: bool
) -> int:
    """Record the best-scored node, the first in the rotation among equals, and return its row."""
    rows, totals = rows_of(nodes), total(scores, len(nodes))
    (tied,) = (totals == totals[totals.argmax()]).nonzero()
    tied_rows = tied if nodes is cluster.nodes else pick(rows, tied)
    best = int(tied[cluster.tree.turns(tied_rows).argmin()])
    decision.node, decision.scored, decision.scores = nodes[best].name, rows, scores

    parts = [f"{'' if exact else 'at least '}{decision.feasible}/{len(cluster.nodes)} nodes fit"]
    if tier.ranked_by:
        parts.append(f"{tier.ranked_by} ranked {'it' if len(nodes) == 1 else len(nodes)} first")
    if len(nodes) > 1:
        parts += _margin(nodes, scores, totals, best, len(tied))
    elif tier.runner_up:
        parts.append(f"runner-up {tier.runner_up}")
    decision.summary = "; ".join(parts).encode()[:MAX_SUMMARY_BYTES].decode(errors="ignore")
    return int(rows[best])


def _margin(nodes: Nodes, scores: Weighted, totals: NDArray[np.float64], best: int, tied: int) -> list[str]:
    top, totals[best] = totals[best], -np.inf
    second = int(totals.argmax())
    if tied > 1:
        return [f"{tied} tied at score {top:g}, next in rotation", f"runner-up {nodes[second].name}"]
    leads = {name: each[best] - each[second] for name, each in scores.items() if isinstance(each, np.ndarray)}
    decider = max(leads, key=leads.__getitem__)
    return [
        f"best score {top:g} ({decider} +{leads[decider]:g})",
        f"runner-up {nodes[second].name} with {totals[second]:g}",
    ]
