"""One attempt, from the pod at the head of the queue to its assumption or its return to the queue."""

from functools import partial

from moorage.engine.advice import on_any_node
from moorage.engine.asks import warnings
from moorage.engine.calls import Stop
from moorage.engine.decision import Decision
from moorage.engine.ensemble import Ensemble, company_of
from moorage.engine.extended import preempt_with_consent, preempting, with_advice
from moorage.engine.parts import Parts
from moorage.engine.post_filter import post_filter
from moorage.engine.search import search
from moorage.framework.profile import Profile
from moorage.model.pod import Pod
from moorage_queue import Entry


def attempt(parts: Parts, entry: Entry[Pod]) -> None:
    """It ends with a Decision in the outbox for each pod concerned: at once, or when extenders have answered."""
    pod = entry.item
    profile = parts.profiles[pod.spec.scheduler_name]
    for reason, note in warnings(profile, pod):
        parts.outbox.warn(pod, reason, note)
    verdict, company = parts.waiting.gate_verdict(pod), None
    try:
        company = None if verdict else company_of(profile, pod)
    except Stop as stop:
        verdict = (stop.plugin, stop.status)
    if verdict:
        _turn_away(parts, entry, Decision(pod, profile.name, parts.cluster.node_names, verdict=verdict))
    elif company:
        Ensemble(parts, *company, entry).attempt()
    elif parts.settings.extenders:
        with_advice(parts, [entry], lambda profiles: _alone(parts, entry, profiles[entry.key]))
    else:
        _alone(parts, entry, profile)


def _alone(parts: Parts, entry: Entry[Pod], profile: Profile) -> None:
    if not parts.waiting.still_waits(entry):
        return  # It went away while the extenders thought.
    pod, plain = entry.item, parts.profiles[profile.name]
    nomination = parts.holds.nomination(pod.key)
    decision = search(parts.cluster, parts.holds, profile, pod)
    if decision.node is not None:
        if assumption := parts.assumptions.prepare(entry, plain, decision):
            parts.assumptions.commit(assumption, pod)
            parts.outbox.send(decision)
        else:
            _turn_away(parts, entry, decision, nomination)
        return
    if profile is not plain:
        decision = search(parts.cluster, parts.holds, on_any_node(profile, plain), pod)
    if decision.node is not None:
        parts.waiting.queue.put_back(pod.key)  # A node has come to fit meanwhile, so they are asked again.
    elif preempting(parts, pod):
        preempt_with_consent(parts, entry, decision, partial(_turn_away, parts, entry, decision, nomination))
    else:
        post_filter(parts.cluster.nodes, plain, decision)
        _turn_away(parts, entry, decision, nomination)


def _turn_away(parts: Parts, entry: Entry[Pod], decision: Decision, nomination: Pod | None = None) -> None:
    if not parts.waiting.still_waits(entry):
        return
    if nomination and parts.holds.nomination(entry.key) is nomination:
        parts.holds.release(entry.key)  # No plugin renewed it, so it must block nobody.
    parts.waiting.turn_away(decision)
    parts.outbox.send(decision)
