"""`explain` with no argument: a namespace's Pending pods, by cause. `Summary` is also its JSON."""

import re
from collections.abc import Hashable
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.pod import Pod
from moorage.whatif.explain.last_word import last_word
from moorage.whatif.explain.leases import why_nobody_leads
from moorage.whatif.inputs.live import read_scale
from moorage.whatif.wording import counted, paragraphs, some

MAX_CAUSES = 15


class Cause(msgspec.Struct):
    cause: str
    pods: list[str]


class Summary(msgspec.Struct):
    namespace: str
    causes: list[Cause]  # The commonest first.
    notes: list[str]


def summarise(engine: Engine, kubeconfig: Path | None, namespace: str, notes: list[str]) -> Summary:
    pods = [
        each
        for each in engine.cluster.all(Pod).values()
        if each.namespace == namespace and not (each.finished or each.terminating)
    ]
    engine.start()
    leaderless = cache(lambda scheduler: why_nobody_leads(engine, kubeconfig, scheduler))
    scale_of = cache(lambda owner: read_scale(kubeconfig, owner))
    known, by_cause = dict[Hashable, str](), dict[str, list[str]]()
    for pod in sorted((each for each in pods if not each.node_name), key=lambda each: each.name):
        if owner := engine.scales.keep(pod):
            engine.scales.read(owner, scale_of(owner))
        like = (pod.controller, msgspec.json.encode((pod.spec, pod.labels, pod.annotations)))
        cause = known[like] = known[like] if like in known else _refusal(engine, pod)
        if not cause:
            said = last_word(pod, None)
            cause = leaderless(pod.spec.scheduler_name) or (
                f"It fits by itself. Its scheduler last said: {said.message}" if said else "It fits."
            )
        by_cause.setdefault(cause, []).append(pod.name)
    if starting := [each.name for each in pods if each.node_name and each.status.phase == "Pending"]:
        notes = [*notes, f"Pending too, but they have nodes, so their kubelets know why: {some(starting)}."]
    return Summary(
        namespace,
        sorted((Cause(*each) for each in by_cause.items()), key=lambda each: -len(each.pods)),
        notes,
    )


def _refusal(engine: Engine, pod: Pod) -> str:
    """Without the counts of nodes, which would tell equal causes apart. Or "" if it fits."""
    if pod.spec.scheduler_name not in engine.profiles:
        pod = replace(pod, spec=replace(pod.spec, scheduler_name=next(iter(engine.profiles))))
    if gate := engine.pre_enqueue(pod):
        return gate[1].reason
    decision = engine.dry_search(pod)
    return (
        ""
        if decision.node
        else ", ".join(sorted(re.split(r"(?:^|, )\d+ ", decision.reasons), key=str.lower)).strip(", ")
    )


def summary_text(summary: Summary) -> str:
    total = sum(len(each.pods) for each in summary.causes)
    lines = []
    for each in summary.causes[:MAX_CAUSES]:
        lines += [f"{len(each.pods):>5,}  {each.cause[:500]}", f"       {some(each.pods)}"]
    rest = len(summary.causes) - MAX_CAUSES
    return paragraphs(
        [
            [
                f"{counted(total, 'pod')} in namespace {summary.namespace} {'has' if total == 1 else 'have'} no node."
            ],
            [*lines, *[f"and {rest:,} more causes, which -o json lists"] * (rest > 0)],
            [
                f"For one in full: moorage explain {each.pods[0]} -n {summary.namespace}"
                for each in summary.causes[:1]
            ],
            [f"Note: {note}" for note in summary.notes],
        ]
    )
