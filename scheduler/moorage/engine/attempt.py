"""One attempt, from the pod at the head of the queue to its assumption or its return to the queue."""

from moorage.engine.asks import warnings
from moorage.engine.decision import Decision
from moorage.engine.parts import Parts
from moorage.engine.post_filter import post_filter
from moorage.engine.search import search
from moorage.model.pod import Pod
from moorage_queue import Entry


def attempt(parts: Parts, entry: Entry[Pod]) -> Decision:
    pod = entry.item
    profile = parts.profiles[pod.spec.scheduler_name]
    for reason, note in warnings(profile, pod):
        parts.outbox.warn(pod, reason, note)
    nomination = parts.holds.nomination(pod.key)
    if verdict := parts.waiting.gate_verdict(pod):
        decision = Decision(pod, profile.name, parts.cluster.node_names, verdict=verdict)
    elif (decision := search(parts.cluster, parts.holds, profile, pod)).node is None:
        post_filter(parts.cluster.nodes, profile, decision)
    else:
        parts.assumptions.assume(entry, profile, decision)
    if decision.node is None:
        if nomination and parts.holds.nomination(pod.key) is nomination:
            parts.holds.release(pod.key)  # No plugin renewed it, so it must block nobody.
        parts.waiting.turn_away(decision)
    return decision
