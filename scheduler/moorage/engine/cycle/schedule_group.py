"""An attempt for pods that go together.

They are really assumed and reserved, one after another, so every plugin sees each beside those before it. Only
when enough fit do the assumptions become events and bindings. So a failure holds nothing and wakes nobody.
"""

from collections.abc import Container
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage.cluster.nodes import Nodes
from moorage.engine.calls import EndAttempt, call
from moorage.engine.commands import Rehearsal
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.engine.extenders.steps import choosing, preempting, with_advice
from moorage.engine.state.assumptions import Assumption
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.framework.together import Together
from moorage.model.pod import Pod
from moorage_queue import Entry

# An attempt for more pods than this takes long enough that it should always serve its backoff.
SMALL = 64


@dataclass
class _Try:
    placed: list[tuple[Assumption, Decision]] = field(default_factory=list)
    failed: list[Decision] = field(default_factory=list)
    victims: list[tuple[Pod, Pod]] = field(default_factory=list)  # Each with its preemptor.
    taken_off: list[Pod] = field(default_factory=list)  # The victims, and pods that are leaving anyway.


class GroupCycle:
    def __init__(self, state: EngineState, plugin: str, together: Together, popped: Entry[Pod]) -> None:
        self._state, self._plugin, self._together = state, plugin, together
        self._profiles: dict[str, Profile] = {}
        taken = (
            popped if pod.key == popped.key else state.pending.queue.take(pod.key) for pod in together.pods
        )
        self._entries = {entry.key: entry for entry in (*taken, popped) if entry is not None}
        self._highest = max(entry.item.priority for entry in self._entries.values())

    def attempt(self) -> None:
        if self._together.refusal:
            self._go_on({})
        else:
            with_advice(self._state, self._entries.values(), self._go_on)

    def _go_on(self, profiles: dict[str, Profile]) -> None:
        self._profiles = profiles
        self._entries = {
            key: entry for key, entry in self._entries.items() if self._state.pending.still_waits(entry)
        }
        held_out = self._drop_held_out()
        for decision in (*held_out, *self._decide(held_out)):
            self._state.outbox.send(decision)

    def _drop_held_out(self) -> list[Decision]:
        """Members whose `pre_enqueue` has not passed are turned away, each with its own verdict."""
        state, decisions = self._state, []
        for pod in [entry.item for entry in self._entries.values()]:
            if verdict := state.pending.gate_verdict(pod):
                del self._entries[pod.key]
                decision = Decision(pod, pod.spec.scheduler_name, state.cluster.node_names, verdict=verdict)
                if state.holds.nomination(pod.key):
                    state.holds.release(pod.key)
                state.pending.requeue(decision)
                decisions.append(decision)
        return decisions

    def _decide(self, held_out: list[Decision]) -> list[Decision]:
        together, ready = self._together, len(self._entries)
        if together.refusal or ready < together.needed:
            short = f"{together.name} needs {together.needed} more members, and only {ready} are ready"
            short += f"; {held_out[0].pod.name}: {held_out[0].reasons}" if held_out else ""
            return self._requeue(together.refusal or Status.unresolvable(short))
        best = _Try()
        with self._state.holds.suspended(self._entries.keys()):
            for evicting in (False, True) if self._may_evict() else (False,):
                for nodes in self._places():
                    tried = self._try(nodes, evicting)
                    if len(tried.placed) >= together.needed and not tried.taken_off:
                        return self._commit(tried)
                    self._undo(tried)
                    if len(tried.placed) >= together.needed:
                        return self._make_room(tried)
                    best = tried if len(tried.placed) > len(best.placed) or not best.failed else best
        return self._give_up(best)

    def _places(self) -> list[Nodes]:
        nodes, within = self._state.cluster.nodes, self._together.within
        return [nodes] if within is None else [nodes.select(nodes.matching(selector)) for selector in within]

    def _may_evict(self) -> bool:
        pods = [entry.item for entry in self._entries.values()]
        if any(choosing(self._state, pod) or preempting(self._state, pod) for pod in pods):
            return False  # Whether all would then fit is for the extenders to say, and they cannot be asked "what if".
        return any(pod.priority < self._highest for pod in self._state.cluster.pods.values())

    def _try(self, nodes: Nodes, evicting: bool) -> _Try:
        tried, holds = _Try(), self._state.holds
        left = sorted(self._entries.values(), key=lambda entry: holds.nomination(entry.key) is None)
        while left:  # One that found no node may find one beside a later member, so go round again.
            before, tried.failed = len(tried.placed), []
            for entry in left:
                self._place(entry, nodes, evicting, tried)
                if len(tried.placed) >= self._together.needed:
                    return tried
            left = (
                [self._entries[each.pod.key] for each in tried.failed] if len(tried.placed) > before else []
            )
        return tried

    def _place(self, entry: Entry[Pod], nodes: Nodes, evicting: bool, tried: _Try) -> None:
        state, pod = self._state, entry.item
        profile = self._profiles[pod.key]
        decision = search(state.cluster, state.holds, profile, pod, nodes)
        if decision.node is None and evicting:
            plan = self._rehearse(decision, nodes)
            if plan.node_name:
                self._clear(plan, pod, tried)
                decision = search(
                    state.cluster, state.holds, profile, pod, state.cluster.only(plan.node_name)
                )
        if decision.node is not None and (
            assumption := state.assumptions.prepare(entry, state.profiles[profile.name], decision)
        ):
            tried.placed.append((assumption, decision))
            if evicting and pod.priority < self._highest:
                self._shield(assumption.command.pod)
        else:
            tried.failed.append(decision)

    def _shield(self, member: Pod) -> None:
        """Until the try ends it has the highest priority, so no later member takes it for a victim."""
        self._state.cluster.place(
            member.key, replace(member, spec=replace(member.spec, priority=self._highest))
        )

    def _rehearse(self, decision: Decision, nodes: Nodes) -> Rehearsal:
        with self._state.evictions.rehearsal() as plan:
            post_filter(self._state.cluster.nodes, self._profiles[decision.pod.key], decision, nodes)
        return plan

    def _clear(self, plan: Rehearsal, pod: Pod, tried: _Try) -> None:
        """Make the node what it will be once the victims are gone."""
        cluster, evictions = self._state.cluster, self._state.evictions
        lower = (each for each in cluster.pods_on(plan.node_name) if each.priority < pod.priority)
        leaving = [each for each in lower if each.terminating or each.key in evictions]
        tried.victims += [(victim, pod) for victim in plan.victims]
        tried.taken_off += filter(None, (cluster.place(each.key, None) for each in (*leaving, *plan.victims)))

    def _undo(self, tried: _Try) -> None:
        for assumption, _ in reversed(tried.placed):
            self._state.assumptions.abandon(assumption)
        for pod in tried.taken_off:
            self._state.cluster.place(pod.key, pod)

    def _commit(self, tried: _Try) -> list[Decision]:
        cluster = self._state.cluster
        for member in (assumption.command.pod for assumption, _ in tried.placed):
            if cluster.pods[member.key].priority != member.priority:  # It was shielded.
                cluster.place(member.key, member)
        for assumption, decision in tried.placed:
            assumption.keeps_room = True
            self._state.assumptions.commit(assumption, self._entries.pop(decision.pod.key).item)
        for key in self._entries:  # They were not needed, and go one by one.
            self._state.pending.queue.put_back(key)
        return [decision for _, decision in tried.placed]

    def _make_room(self, tried: _Try) -> list[Decision]:
        for assumption, decision in tried.placed:
            self._state.holds.put(decision.pod, assumption.command.node.name, None)
        for victim, preemptor in tried.victims:
            self._state.evictions.request(victim, preemptor, self._plugin)
        status = Status.unschedulable(f"{self._together.name} fits once pods of lower priority are gone")
        return self._requeue(
            status, nominated={decision.pod.key for _, decision in tried.placed}, evicting=True
        )

    def _give_up(self, best: _Try) -> list[Decision]:
        together = self._together
        if not best.failed:
            return self._requeue(Status.unschedulable(f"no domain is large enough for {together.name}"))
        first = next((each for each in best.failed if each.result == "error"), best.failed[0])
        if not (evicting := self._may_evict()):  # A plugin may have a remedy that evicts nobody.
            self._rehearse(first, self._state.cluster.nodes)
        where = "" if together.within is None else " in the best domain"
        reason = (
            f"{together.name} cannot be placed whole: {len(best.placed)} of {together.needed} fit{where}, "
            f"and {first.pod.name} found no node: {first.reasons}"
        )
        status = Status.error(reason) if first.result == "error" else Status.unschedulable(reason)
        return self._requeue(status, because=first, evicting=evicting)

    def _requeue(
        self,
        status: Status,
        because: Decision | None = None,
        nominated: Container[str] = (),
        evicting: bool = False,
    ) -> list[Decision]:
        state, decisions = self._state, []
        for key in self._entries:
            if key not in nominated and state.holds.nomination(key):
                state.holds.release(key)
        for entry in self._entries.values():
            profile = state.profiles[entry.item.spec.scheduler_name]
            decision = Decision(
                entry.item, profile.name, state.cluster.node_names, verdict=(self._plugin, status)
            )
            decision.shared_refusers = because.refusers if because else {}
            if evicting:
                decision.post_filter = {
                    plugin.name: Status.unresolvable("") for plugin in profile.post_filter
                }
            state.pending.requeue(decision, may_go_early=len(self._entries) <= SMALL)
            decisions.append(decision)
        return decisions


def group_of(profile: Profile, pod: Pod) -> tuple[str, Together] | None:
    """The first plugin that will not have the pod placed alone, and its answer. Raises EndAttempt."""
    for plugin in profile.together:
        answer = call(plugin, plugin.together, pod)
        if isinstance(answer, Together):
            return plugin.name, answer
        if answer is not None:
            raise EndAttempt(
                plugin.name, Status.error(f"{plugin.name}.together must return None or a Together")
            )
    return None


def put_partly_bound_first(state: EngineState) -> None:
    """After a restart, others must not take the room that the rest of a half-bound set was to have."""
    seen: set[str] = set()
    for entry in list(state.pending.queue):
        try:
            group = entry.key not in seen and group_of(
                state.profiles[entry.item.spec.scheduler_name], entry.item
            )
        except EndAttempt:
            continue  # Its attempt will tell.
        if group:
            keys = [pod.key for pod in group[1].pods]
            seen.update(keys)
            for key in keys if group[1].partly_bound else ():
                state.pending.move_to_front(key)
