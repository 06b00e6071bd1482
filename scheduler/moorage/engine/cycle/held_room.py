"""Keeps one pod off the room that is held for others.

Held resources are columns, and are checked for all nodes at once. Whatever else a held pod would take is found
by a trial of the filters with that pod in place, but only for the held pods that this one contends with.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice

import numpy as np

from moorage.cluster.held import NodesWithHolds
from moorage.cluster.nodes import Mask, Nodes, rows_of
from moorage.engine.calls import FAULTS, blaming, failure
from moorage.engine.cycle.filters import Filters, passing
from moorage.engine.cycle.requirements import requirement_of
from moorage.engine.decision import HOLDS, Refused
from moorage.engine.state.rivals import UNKNOWN, Key
from moorage.engine.state.state import EngineState
from moorage.framework.contention import Contention
from moorage.framework.hold import Hold
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import Status
from moorage.model.node import Node
from moorage.model.pod import Pod, placed_on

# Others' holds must not make a pod too costly. Past these numbers, only those on the node itself are checked.
MAX_DISTANT_HOLDS = 300
MAX_NOMINEES = 8
CHECKING = "the room that is held for other pods"
IN_THE_WAY = Status.unschedulable("node(s) would put it in the way of a nominated pod")


class HeldRoom:
    """Use it within one state of the cluster, with the pod's own hold lifted."""

    def __init__(self, state: EngineState, profile: Profile, pod: Pod, filters: Filters) -> None:
        self._state, self._holds, self._profile, self._pod = state, state.holds, profile, pod
        self._filters = filters
        takes, on_node, anywhere = self._keys()
        rivals = self._holds.rivals
        self._avoided = rivals.taking.in_use(on_node | anywhere)
        self._avoiders_on_node = rivals.avoiding_on_node.in_use(takes)
        unknown = profile.reading_any_pod - filters.skipped
        self._minds_any_pod = bool(unknown)
        distant = list(islice(rivals.taking.under(anywhere & self._avoided), MAX_DISTANT_HOLDS))
        if any(each.name in unknown and requirement_of(each, pod) for each in profile.requirable):
            # The rule may cap the pod's group in a whole zone.
            distant += islice(self._holds.siblings(pod), MAX_DISTANT_HOLDS)
        self._distant = self._applying(distant)
        avoiders = rivals.avoiding_anywhere.under(rivals.avoiding_anywhere.in_use(takes))
        # A sibling that asks for other rules may have a tighter cap, which this pod would fill.
        siblings = islice(self._holds.nominated_siblings(pod), MAX_DISTANT_HOLDS)
        unlike = [hold for hold in siblings if hold.pod.annotations != pod.annotations]
        self._nominees = self._applying([*islice(avoiders, MAX_DISTANT_HOLDS), *unlike])
        self.needs_trial = bool(
            self._avoided or self._distant or self._nominees or self._avoiders_on_node or unknown
        )

    def by_resources(self, nodes: Nodes) -> Mask | None:
        """The nodes on which enough is free besides what is held. None if nothing is held against the pod."""
        held = self._holds.resources_against(self._pod)
        return self._filters.run_resource_filters(NodesWithHolds(nodes, held), nodes) if held else None

    def by_trial(self, nodes: Nodes, refusals: list[Refused]) -> Mask:
        """The nodes on which the pod gets on with the held pods that it contends with."""
        cluster, keep = self._state.cluster, np.ones(len(nodes), np.bool_)
        held_nodes = nodes if len(nodes) == 1 else nodes.select(nodes.named(self._holds.node_names))
        cluster.spend(10 + 3 * len(held_nodes), CHECKING)
        local = self._applying(hold for node in held_nodes for hold in self._holds.on(node.name))
        rivals = dict.fromkeys([*self._distant, *filter(self._is_rival, local)])
        if rivals:
            tried = keep.copy() if self._distant else nodes.named(hold.pod.node_name for hold in rivals)
            with ExitStack() as undo:
                self._put_in_place(rivals, undo)
                keep[tried] = passing(cluster, self._profile, self._pod, nodes.select(tried), refusals)
        # A replica that fits beside its nominated sibling leaves it room, since their rules are the same.
        owner = self._pod.controller
        nominees = [
            hold
            for hold in dict.fromkeys([*self._nominees, *filter(self._avoids_it_on_node, local)])
            if not (owner and hold in rivals and hold.pod.controller == owner)
        ]
        if nominees:
            self._spare_nominees(nominees, nodes, keep, refusals)
        return keep

    def _keys(self) -> tuple[set[Key], set[Key], set[Key]]:
        """What the pod takes, avoids on its node and avoids anywhere."""
        rivals, takes, on_node, anywhere = self._holds.rivals, set[Key](), set[Key](), set[Key]()
        filtering = self._profile.contending
        any_nominee = bool(rivals.avoiding_anywhere or rivals.avoiding_on_node)
        for plugin in filtering if rivals.taking or any_nominee else ():
            name = plugin.name
            try:
                if contention := plugin.contention(self._pod):
                    if any_nominee:
                        takes.update([(name, key) for key in contention.takes])
                    if name not in self._filters.skipped:
                        on_node.update([(name, key) for key in (*contention.avoids_on_node, UNKNOWN)])
                        anywhere.update([(name, key) for key in contention.avoids_anywhere])
            except FAULTS as error:
                raise failure(plugin, "contention", error) from error
        self._state.cluster.spend(20 + (len(takes) + len(on_node) + len(anywhere)) // 2, CHECKING)
        return takes, on_node, anywhere

    def _applying(self, holds: Iterable[Hold]) -> list[Hold]:
        return [hold for hold in dict.fromkeys(holds) if self._holds.applies(hold, self._pod)]

    def _is_rival(self, hold: Hold) -> bool:
        return self._minds_any_pod or bool(self._holds.rivals.taking.shared(hold, self._avoided))

    def _avoids_it_on_node(self, hold: Hold) -> bool:
        return bool(self._holds.rivals.avoiding_on_node.shared(hold, self._avoiders_on_node))

    def _put_in_place(self, holds: Iterable[Hold], undo: ExitStack) -> None:
        """Plugins whose keys they share also reserve for them, which is how a hold keeps devices and volumes."""
        trial = undo.enter_context(self._state.cluster.trial())
        for hold in holds:
            self._state.cluster.spend(20, CHECKING)
            trial.add(hold.pod)
            contended = {name for name, _ in self._holds.rivals.taking.shared(hold, self._avoided)}
            for plugin in self._profile.reserve:
                if plugin.name in contended:
                    _reserve_for(self._state, plugin, hold, undo)

    def _spare_nominees(
        self, nominees: list[Hold], nodes: Nodes, keep: Mask, refusals: list[Refused]
    ) -> None:
        """Take from `keep` the nodes on which the pod would stop a nominated pod from fitting on its own."""
        cluster, refused = self._state.cluster, []
        fitting = [hold for hold in nominees[:MAX_NOMINEES] if self._fits_in_the_end(hold.pod)]
        for index in np.flatnonzero(keep).tolist() if fitting else ():
            name = nodes[index].name
            with cluster.trial() as trial:
                trial.add(placed_on(self._pod, name))
                near = (hold for hold in fitting if hold in self._nominees or hold.pod.node_name == name)
                if not all(self._fits_in_the_end(hold.pod) for hold in near):
                    refused.append(index)
        if refused:
            keep[refused] = False
            refusals.append(Refused(HOLDS, IN_THE_WAY, rows_of(nodes)[refused]))

    def _fits_in_the_end(self, nominee: Pod) -> bool:
        state, node_name = self._state, nominee.node_name
        profile, node = state.profiles.get(nominee.spec.scheduler_name), state.cluster.only(node_name)
        if profile is None or not len(node):
            return False
        with state.cluster.trial(after_evictions=True) as trial:
            for each in state.evictions.leaving_for(nominee.key, node_name):
                trial.remove(each)
            return bool(passing(state.cluster, profile, placed_on(nominee, ""), node, [])[0])


def reserve_for_rivals(state: EngineState, profile: Profile, pod: Pod, node_name: str) -> ExitStack:
    """Until it is closed, plugins keep for held pods what they need, so that the pod's own `reserve` picks others.

    That the pod fits beside them says only that there is some device or volume left for it, and not which.
    """
    holds, taking = state.holds, state.holds.rivals.taking
    with ExitStack() as undo:
        for plugin in (each for each in profile.reserve if each in profile.contending):
            with blaming(plugin, "contention"):
                _, on_node, anywhere = plugin.contention(pod) or Contention()
                far, near = (
                    taking.in_use((plugin.name, key) for key in keys) for keys in (anywhere, on_node)
                )
            local = (hold for hold in holds.on(node_name) if taking.shared(hold, near | far))
            for hold in dict.fromkeys([*islice(taking.under(far), MAX_DISTANT_HOLDS), *local]):
                if holds.applies(hold, pod):
                    state.cluster.spend(20, CHECKING)
                    _reserve_for(state, plugin, hold, undo)
        return undo.pop_all()


def _reserve_for(state: EngineState, plugin: Plugin, hold: Hold, undo: ExitStack) -> None:
    if (node := state.cluster.get(Node, hold.pod.node_name)) is not None:
        undo.callback(_unreserve, state, plugin, hold.pod, node)
        state.outbox.guarded(plugin.reserve, hold.pod, node)


def _unreserve(state: EngineState, plugin: Plugin, pod: Pod, node: Node) -> None:
    with state.cluster.work.uncapped():
        state.outbox.guarded(plugin.unreserve, pod, node)
