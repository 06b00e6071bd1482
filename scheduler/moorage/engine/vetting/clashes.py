"""Asks the plugins what a placed pod clashes with, and makes our unsent pods give way to it."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.cluster.work import TooCostly
from moorage.engine.calls import FAULTS
from moorage.engine.commands import Bind
from moorage.engine.state.state import EngineState
from moorage.framework.plugin import Plugin
from moorage.model.pod import Pod

CAP = 50_000  # Units of work for one plugin's answer. Past it, the pod is taken to clash with nothing.


class OurClash(NamedTuple):
    """A clash that a profile enforces, and in which that profile has a part."""

    profile: str
    problem: str
    pods: list[Pod]
    refusable: bool


def clashes_of(state: EngineState, pod: Pod) -> Iterator[OurClash]:
    """A pod of ours is judged by its own profile, and any other by the profiles of the pods that it clashes with."""
    own = state.profiles.get(pod.spec.scheduler_name)
    for profile in [own] if own else state.profiles.values():
        for plugin in profile.clashing:
            for clash in _ask(state, profile.name, plugin, pod):
                if own or any(is_judged_by(state, each, profile.name) for each in clash.pods):
                    yield clash


def is_judged_by(state: EngineState, pod: Pod, profile: str) -> bool:
    """What a plugin holds room for may name any scheduler, or none."""
    name = pod.spec.scheduler_name
    if name in state.profiles:
        return name == profile
    hold = state.holds.get(pod.key)
    return hold is not None and hold.pod is pod


def _ask(state: EngineState, profile: str, plugin: Plugin, pod: Pod) -> list[OurClash]:
    def read() -> list[OurClash]:
        return [
            OurClash(profile, str(problem), [state.cluster.pods[each.key] for each in pods], bool(refusable))
            for problem, pods, refusable in plugin.find_clashes(pod)
        ]

    try:
        return state.cluster.work.apart(CAP, read)
    except TooCostly:
        return []
    except FAULTS as error:
        state.outbox.problem(f"{plugin.name}.find_clashes for pod {pod.key}", error)
        return []


def give_way_to(state: EngineState, pod: Pod) -> None:
    """Put back in the queue those of our pods in `permit` or `pre_bind` that cannot stay beside this one."""
    unsent = state.assumptions.unsent
    while unsent:
        losers = [
            (each, clash) for clash in clashes_of(state, pod) for each in clash.pods if each.key in unsent
        ]
        if not losers:
            return
        loser, clash = min(losers, key=lambda pair: pair[0].priority)
        state.assumptions.displace(loser.key, clash.problem)


def prepared(state: EngineState, command: Bind) -> bool:
    """False while the pod must wait for its company. All of that gets its last look at once, before any is sent."""
    company = state.assumptions.prepared(command)
    for each in company or ():
        if clash := next(clashes_of(state, each.pod), None):
            state.assumptions.displace(each.pod.key, clash.problem)
            return True
    if company:
        state.assumptions.let_go(command)
    return company is not None


def may_send(state: EngineState, command: Bind) -> bool:
    """The last look before a binding is sent. A pod that has waited may have lost its room meanwhile."""
    assumptions, pod = state.assumptions, command.pod
    if not assumptions.stands(command):
        shown = state.cluster.get(Pod, pod.key)
        return shown is not None and (shown.uid, shown.node_name) == (pod.uid, pod.node_name)
    if pod.key in assumptions.unsent:
        if clash := next(clashes_of(state, pod), None):
            assumptions.displace(pod.key, clash.problem)
            return False
        assumptions.unsent.remove(pod.key)
    return True
