"""What follows a search that found no node: a chance for plugins to make room."""

import numpy as np

from moorage.cluster.nodes import Nodes
from moorage.engine.calls import REFUSING, Stop, call, checked
from moorage.engine.decision import Decision
from moorage.framework.profile import Profile
from moorage.framework.status import Code


def post_filter(nodes: Nodes, profile: Profile, decision: Decision) -> None:
    # A Pending pod is about to get what it needs, so nobody is evicted for it.
    if (
        not profile.post_filter
        or not len(nodes)
        or {Code.PENDING, Code.ERROR} & {*decision.refusers.values()}
    ):
        return
    candidates = _resolvable(nodes, decision)
    try:
        for plugin in profile.post_filter:
            answer = call(plugin, plugin.post_filter, decision.pod, candidates)
            if answer is None:
                return
            decision.post_filter[plugin.name] = checked(plugin, "post_filter", answer, *REFUSING)
    except Stop as stop:
        decision.verdict = (stop.plugin, stop.status)


def _resolvable(nodes: Nodes, decision: Decision) -> Nodes:
    mask = np.full(len(nodes), not decision.verdict or decision.verdict[1].code is not Code.UNRESOLVABLE)
    for refusal in decision.refusals:
        if refusal.status.code is Code.UNRESOLVABLE:
            mask[refusal.where] = False
    return nodes.select(mask)
