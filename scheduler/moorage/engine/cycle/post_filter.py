"""What follows a search that found no node: a chance for plugins to make room."""

import numpy as np

from moorage.cluster.nodes import Nodes, rows_of
from moorage.engine.calls import REFUSING, EndAttempt, call, checked
from moorage.engine.decision import Decision
from moorage.framework.profile import Profile
from moorage.framework.status import Code


def post_filter(nodes: Nodes, profile: Profile, decision: Decision, among: Nodes | None = None) -> None:
    # A Pending pod is about to get what it needs, so nobody is evicted for it.
    if (
        not profile.post_filter
        or not len(nodes)
        or {Code.PENDING, Code.ERROR} & {*decision.refusers.values()}
    ):
        return
    candidates, reasons = _resolvable(nodes, decision)
    if among is not None:
        candidates = candidates.select(np.isin(rows_of(candidates), rows_of(among)))
    try:
        for plugin in profile.post_filter:
            answer = call(plugin, plugin.post_filter, decision.pod, candidates, reasons)
            decision.post_filter[plugin.name] = (
                None if answer is None else checked(plugin, "post_filter", answer, *REFUSING)
            )
            if answer is None:
                return
    except EndAttempt as stop:
        decision.verdict = (stop.plugin, stop.status)


def _resolvable(nodes: Nodes, decision: Decision) -> tuple[Nodes, set[str]]:
    """The nodes on which evictions might help, and every reason for which one of them was refused."""
    if decision.verdict:
        status = decision.verdict[1]
        return nodes.select(np.full(len(nodes), status.code is not Code.UNRESOLVABLE)), {status.reason}
    mask = np.ones(len(nodes), np.bool_)
    for refusal in decision.refusals:
        if refusal.status.code is Code.UNRESOLVABLE:
            mask[refusal.where] = False
    return nodes.select(mask), {each.status.reason for each in decision.refusals if mask[each.where].any()}
