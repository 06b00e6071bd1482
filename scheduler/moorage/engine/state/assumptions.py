"""Pods from the choice of their node until the watch shows them bound: assume, reserve, permit.

An assumed pod takes up room. That ends only by a known failure or by the watch, never by time, because a
binding whose outcome is unknown may still land.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from zlib import crc32

import msgspec

from moorage.cluster.state import ClusterState
from moorage.cluster.work import TooCostly
from moorage.engine.calls import FAULTS, REFUSING, EndAttempt, call, checked
from moorage.engine.clock import Clock
from moorage.engine.commands import Bind, Cancel, Confirm, Notify, Proceed, Report
from moorage.engine.decision import Decision
from moorage.engine.outbox import Outbox
from moorage.engine.state.holds import Holds
from moorage.engine.state.pending import PendingPods
from moorage.engine.state.waits import Waits
from moorage.framework.events import event_of
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Code, Status
from moorage.model.node import Node
from moorage.model.pod import Pod, annotated, placed_on
from moorage_queue import Entry

MAX_PERMIT_SECONDS = 900
UNSEEN_SECONDS = 30  # For how long another scheduler may not have seen a binding of ours.


@dataclass(slots=True, eq=False)
class Company:
    """Pods that were placed as one. If any must wait in `permit` or `pre_bind`, none is sent until all are ready."""

    keys: list[str]
    unready: set[str] = field(default_factory=set)  # Empty from the moment at which they may be sent.


@dataclass(slots=True, eq=False)
class Assumption:
    command: Bind
    awaited: dict[str, float] = field(default_factory=dict)  # Plugins in `permit`, and their time-outs.
    company: Company | None = (
        None  # After a failed binding such a pod keeps its room, as the rest may be bound.
    )
    bound: bool = False  # The API server has said so, but the watch has not.
    arrivals: int | None = (
        None  # `Assumptions.arrivals` at its commit, unless it had to wait before its binding.
    )


class Assumptions:
    def __init__(
        self, cluster: ClusterState, pending: PendingPods, holds: Holds, clock: Clock, outbox: Outbox
    ) -> None:
        self.nominating = False  # Whether to show a pod's node on it while its binding is held up.
        self.unsent: set[str] = set()  # The keys of those that wait in `permit` or `pre_bind`.
        self.arrivals = 0  # How many pods have been seen bound that we had not assumed there.
        self._landed: OrderedDict[str, float] = OrderedDict()  # By UID, when our latest pods were seen bound.
        self.waits = Waits(clock, outbox)
        self._holds = holds
        self._cluster, self._pending, self._clock, self._outbox = cluster, pending, clock, outbox
        self._assumed: dict[str, Assumption] = {}

    def __len__(self) -> int:
        return len(self._assumed)

    def __contains__(self, key: str) -> bool:
        return key in self._assumed

    def prepare(
        self, entry: Entry[Pod], profile: Profile, decision: Decision, permit: bool = True
    ) -> Assumption | None:
        """Take the chosen node, telling nobody yet. If a plugin objects, the decision says so instead."""
        assert decision.node is not None
        pod = placed_on(entry.item, decision.node, decision.summary)
        node = self._cluster.all(Node)[decision.node]
        if entry.item.metadata.annotations and (added := self._annotations(profile, entry.item, node)):
            pod = annotated(pod, added)
        assumption = Assumption(Bind(pod, node, profile, entry.attempts, entry.queued_at))
        self._cluster.place(pod.key, pod)
        try:
            self._reserve(assumption)
            if permit:
                self._permit(assumption)
        except EndAttempt as stop:
            self.abandon(assumption)
            decision.node, decision.verdict = None, (stop.plugin, stop.status)
            return None
        except TooCostly:
            self.abandon(assumption)
            raise
        return assumption

    def abandon(self, assumption: Assumption) -> None:
        """Undo `prepare`. No event was sent, so this wakes nobody."""
        with self._cluster.work.uncapped():
            self._unreserve(assumption)
        self._cluster.place(assumption.command.pod.key, None)

    def join(self, assumptions: list[Assumption]) -> None:
        """They were placed as one. Call it before any of them is committed."""
        company = Company([each.command.pod.key for each in assumptions])
        if any(map(self._must_wait, assumptions)):
            company.unready.update(company.keys)
        for each in assumptions:
            each.company = company

    def prepared(self, command: Bind) -> list[Bind] | None:
        """Its `pre_bind` hooks are done. Returns its company if that is now ready, and None if it must wait."""
        assumption = self._current(command)
        company = assumption and assumption.company
        if not (company and company.unready):
            return []
        if company.unready <= {command.pod.key}:
            return [self._assumed[key].command for key in company.keys]
        company.unready.discard(command.pod.key)
        self.waits.begin(command.pod, "pre_bind", partial(self._awaited_company, company))
        return None

    def let_go(self, last: Bind) -> None:
        """The company of which this pod was the last to be ready may be sent."""
        company = self._assumed[last.pod.key].company
        assert company is not None
        company.unready.clear()
        self.unsent.difference_update(company.keys)
        for key in company.keys:
            self.waits.end(key)
            if key != last.pod.key:
                self._outbox.send(Proceed(self._assumed[key].command))

    def _awaited_company(self, company: Company) -> str:
        name = min(company.unready, default="").partition("/")[2]
        return f"until {name} and all others that were placed with it are ready to be bound"

    def _must_wait(self, assumption: Assumption) -> bool:
        return bool(assumption.awaited or self._first_with_work(assumption.command))

    def _break_up(self, failed: Assumption, plugin: str, status: Status, contested: bool = False) -> None:
        """One of a company cannot be bound, so none that is still unsent is."""
        company = failed.company
        if not (company and company.unready):
            return
        company.unready.clear()
        told = Status(
            status.code, f"pod {failed.command.pod.name}, which goes with it, was not bound: {status.reason}"
        )
        for other in [self._assumed[key] for key in company.keys if key in self._assumed]:
            self._outbox.send(Cancel(other.command.pod))
            self.failed(
                other.command,
                plugin,
                told,
                contested=contested,
                keeps_room=status.code is Code.ERROR and not contested,
            )

    def commit(self, assumption: Assumption, unbound: Pod) -> None:
        """Make it known, and go on to the binding."""
        pod = assumption.command.pod
        self._assumed[pod.key] = assumption
        if self._holds:
            self._holds.claim(pod)
        self._pending.stop_reporting(pod.key)
        self._pending.announce(event_of(None, pod), pod.key)
        self._proceed(assumption)
        if not (assumption.company.unready if assumption.company else self._must_wait(assumption)):
            assumption.arrivals = self.arrivals
            return
        self.unsent.add(pod.key)
        self._note_wait(assumption)
        if self.nominating:
            self._pending.tell(Report(unbound, "", "", pod.node_name))

    def allow(self, pod: Pod, plugin: str) -> None:
        assumption = self._in_permit(pod)
        if assumption and assumption.awaited.pop(plugin, None) is not None:
            self._proceed(assumption)
            self._note_wait(assumption)

    def pre_binding(self, command: Bind, plugin: Plugin) -> None:
        if command.pod.key in self.unsent and self.stands(command):
            self.waits.begin(command.pod, "pre_bind", partial(self._whom, command, "pre_bind", [plugin]))

    def _note_wait(self, assumption: Assumption) -> None:
        command = assumption.command
        if assumption.awaited:
            plugins = [each for each in command.profile.permit if each.name in assumption.awaited]
            self.waits.begin(command.pod, "permit", partial(self._whom, command, "permit", plugins))
        elif plugin := self._first_with_work(command):
            self.pre_binding(command, plugin)
        else:
            self.waits.end(command.pod.key)

    def _whom(self, command: Bind, point: str, plugins: list[Plugin]) -> str:
        said = (self._outbox.words(each.describe_wait, command.pod, command.node) for each in plugins)
        awaited = " and ".join(filter(None, said))
        names = " and ".join(each.name for each in plugins)
        return f"in {point} of {names}, to go to node {command.node.name}{awaited and f', for {awaited}'}"

    def reject(self, pod: Pod, plugin: str, reason: str) -> bool:
        """Whether the pod was waiting in `permit`."""
        if assumption := self._in_permit(pod):
            self.failed(assumption.command, plugin, Status.unschedulable(reason))
        return assumption is not None

    def bound(self, command: Bind) -> None:
        pod = command.pod
        if assumption := self._current(command):
            assumption.bound = True
            self.unsent.discard(pod.key)
            self.waits.end(pod.key)
            self._pending.remove(pod.key)
        note = f"Successfully assigned {pod.key} to {pod.node_name}"
        self._outbox.send(Notify(pod, "Normal", "Scheduled", "Binding", note, command.profile.name))

    def displace(self, key: str, problem: str) -> None:
        """An unsent pod has lost its room, and is placed anew. So is its company."""
        command = self._assumed[key].command
        self._outbox.send(Cancel(command.pod))
        reason = f"it lost its room on {command.pod.node_name} before it was bound: {problem}"
        self.failed(command, "", Status.error(reason), contested=True, keeps_room=False)

    def failed(
        self, command: Bind, plugin: str, status: Status, *, contested: bool = False, keeps_room: bool = True
    ) -> None:
        """Forget the pod, and put it back in the queue.

        If another scheduler `contested` the room, both may have given way. So that they do not come back at the
        same moment, the backoff is up to twice as long, by a share that differs from pod to pod.
        """
        assumption = self._current(command)
        if assumption is None or assumption.bound:
            return
        key = command.pod.key
        self._drop(key)
        self.abandon(assumption)
        if assumption.company and keeps_room:
            self._holds.nominate(command.pod, command.pod.node_name)
        if status.code not in REFUSING:
            status = Status.error(status.reason or f"{plugin} answered {status.code.value} while binding")
        names = self._cluster.node_names
        decision = Decision(command.pod, command.profile.name, names, verdict=(plugin, status))
        # Assuming this pod woke others, and assuming those may wake it again. The backoff breaks that cycle.
        stretch = 1 + crc32(f"{command.pod.uid}/{command.attempts}".encode()) / 2**32 if contested else 1
        self._pending.requeue(decision, may_go_early=False, stretch=stretch)
        self._pending.announce(event_of(command.pod, None), key)
        self._break_up(assumption, plugin, status, contested)

    def settle(self, key: str, node_name: str) -> None:
        """The watch shows the assumed pod on this node, or with "" that it is gone."""
        assumption = self._drop(key)
        pod = assumption.command.pod
        if assumption.bound:
            return
        if node_name == pod.node_name and not assumption.awaited:
            self._outbox.send(Confirm(pod))
        else:
            self._outbox.send(Cancel(pod))
            self._unreserve(assumption)
        self._break_up(assumption, "", Status.error("it is gone, or was bound by another scheduler"))

    def stands(self, command: Bind) -> bool:
        return self._current(command) is not None

    def lands_unopposed(self, pod: Pod) -> bool:
        """Whether the pod, now seen bound, was sent at once, and nobody else has bound any pod since."""
        assumption = self._assumed.get(pod.key)
        if assumption is None or assumption.command.pod.node_name != pod.node_name:
            self.arrivals += 1
            return False
        return assumption.arrivals == self.arrivals

    def note_landing(self, pod: Pod) -> None:
        landed, now = self._landed, self._clock.now
        while landed and next(iter(landed.values())) <= now - UNSEEN_SECONDS:
            landed.popitem(last=False)
        landed[pod.uid] = now

    def was_just_sent(self, pod: Pod) -> bool:
        """Whether its binding is ours, and is under way or so recent that another scheduler may not know of it."""
        if pod.key in self._assumed:
            return pod.key not in self.unsent
        landed = self._landed.get(pod.uid)
        return landed is not None and landed > self._clock.now - UNSEEN_SECONDS

    def _annotations(self, profile: Profile, pod: Pod, node: Node) -> dict[str, str]:
        """A plugin that fails here loses only its annotations."""
        added: dict[str, str] = {}
        for plugin in profile.annotating:
            try:
                added |= msgspec.convert(plugin.binding_annotations(pod, node) or {}, dict[str, str])
            except FAULTS as error:
                self._outbox.problem(f"{plugin.name}.binding_annotations", error)
        return {name: value for name, value in added.items() if name not in pod.annotations}

    def _reserve(self, assumption: Assumption) -> None:
        pod, node, profile = assumption.command.pod, assumption.command.node, assumption.command.profile
        for plugin in profile.reserve:
            if (answer := call(plugin, plugin.reserve, pod, node)) is not None:
                raise EndAttempt(plugin.name, checked(plugin, "reserve", answer, *REFUSING))

    def _permit(self, assumption: Assumption) -> None:
        pod, node, profile = assumption.command.pod, assumption.command.node, assumption.command.profile
        for plugin in profile.permit:
            if (answer := call(plugin, plugin.permit, pod, node)) is not None:
                if checked(plugin, "permit", answer, Code.WAIT, *REFUSING).code is not Code.WAIT:
                    raise EndAttempt(plugin.name, answer)
                assumption.awaited[plugin.name] = self._clock.now + min(answer.seconds, MAX_PERMIT_SECONDS)

    def _first_with_work(self, command: Bind) -> Plugin | None:
        for plugin in command.profile.pre_bind:  # `next` over a generator takes twice as long.
            if self._outbox.guarded(plugin.pre_bind_pre_flight, command.pod, command.node) is None:
                return plugin
        return None

    def _proceed(self, assumption: Assumption) -> None:
        """Bind, or wait for the plugin whose time runs out first."""
        if not assumption.awaited:
            self._clock.cancel(assumption)
            self._outbox.send(assumption.command)
            return
        plugin = min(assumption.awaited, key=assumption.awaited.__getitem__)
        timed_out = Status.unschedulable(f"rejected due to timeout after waiting at plugin {plugin}")
        self._clock.at(
            assumption.awaited[plugin],
            assumption,
            partial(self.failed, assumption.command, plugin, timed_out),
        )

    def _unreserve(self, assumption: Assumption) -> None:
        command = assumption.command
        for plugin in reversed(command.profile.reserve):
            self._outbox.guarded(plugin.unreserve, command.pod, command.node)

    def _drop(self, key: str) -> Assumption:
        assumption = self._assumed.pop(key)
        self.unsent.discard(key)
        self.waits.end(key)
        self._clock.cancel(assumption)
        return assumption

    def _current(self, command: Bind) -> Assumption | None:
        assumption = self._assumed.get(command.pod.key)
        return assumption if assumption and assumption.command is command else None

    def _in_permit(self, pod: Pod) -> Assumption | None:
        assumption = self._assumed.get(pod.key)
        return (
            assumption
            if assumption and assumption.awaited and assumption.command.pod.uid == pod.uid
            else None
        )
