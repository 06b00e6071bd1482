"""A profile's filters, applied to one pod."""

from collections.abc import Set
from typing import Any

import numpy as np

from moorage.cluster.cluster import Cluster
from moorage.cluster.nodes import Mask, Nodes, rows_of
from moorage.engine.calls import (
    FAULTS,
    REFUSING,
    EndAttempt,
    Raised,
    call_for_each,
    checked,
    describe,
    failure,
)
from moorage.engine.decision import Refused
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import SKIP, Code, Status
from moorage.model.pod import Pod

FILTERING, FILTERING_WORK = "the filters", 80  # What one run of them costs, besides what each counts itself.


class Filters:
    """Making one runs `pre_filter`, which raises EndAttempt if it refuses. Refusals are added to `refusals`.

    If it is `exhaustive`, no refusal cuts anything short, and every plugin is asked about every node.
    """

    def __init__(
        self, profile: Profile, pod: Pod, cluster: Cluster, refusals: list[Refused], exhaustive: bool = False
    ) -> None:
        self._exhaustive = exhaustive
        self._refuses_all = False
        self.skipped = set(profile.skipped)
        self._profile, self._pod, self.refusals = profile, pod, refusals
        self._everywhere, self._spend = cluster.nodes, cluster.spend
        self._only: dict[str, Set[str]] = {}
        self._by_node: dict[tuple[str, Status], list[int]] = {}
        for plugin in profile.pre_filter:
            try:
                answer = plugin.pre_filter(pod)
            except FAULTS as error:
                raise failure(plugin, "pre_filter", error) from error
            if answer is SKIP:
                self.skipped.add(plugin.name)
            elif answer is not None:
                self._heed(plugin, answer)
        for plugin, status in profile.without_data:
            if plugin.name not in self.skipped:
                self._heed(plugin, status)
        for plugin, status in profile.ranking_without_data:
            if plugin.name in self._only:
                self._heed(plugin, status)
        self._arrays = [plugin for plugin in profile.filter_nodes if plugin.name not in self.skipped]
        self.per_node = [plugin for plugin in profile.filter if plugin.name not in self.skipped]

    def survivors(self, nodes: Nodes) -> Nodes:
        """Those that pass all array filters."""
        refused = self._refused_by_arrays(nodes)
        return nodes.select(~refused) if self.refusals else nodes

    def _refused_by_arrays(self, nodes: Nodes) -> Mask:
        refused = np.zeros(len(nodes), np.bool_)
        self._spend(FILTERING_WORK + len(refused) // 100, FILTERING)
        if self._refuses_all:
            refused[:] = True
        named = {}
        for name, only in self._only.items():
            named[name] = nodes.named(only)
            status = Status.unresolvable(f"node(s) didn't satisfy plugin(s) [{name}]")
            self._note(name, status, nodes, ~named[name], refused)
        self._run(self._arrays, nodes, nodes, named, refused)
        return refused

    def run_resource_filters(self, seen_as: Nodes, nodes: Nodes) -> Mask:
        """Which of the nodes pass the filters that enforce resources, when those are given `seen_as` instead."""
        refused = np.zeros(len(nodes), np.bool_)
        plugins = [plugin for plugin in self._profile.resource_filters if plugin.name not in self.skipped]
        self._run(plugins, seen_as, nodes, {}, refused)
        return ~refused

    def _run(
        self, plugins: list[Plugin], seen_as: Nodes, nodes: Nodes, named: dict[str, Mask], refused: Mask
    ) -> None:
        for plugin in plugins:
            try:
                for mask, answer in plugin.filter_nodes(self._pod, seen_as):
                    if mask.shape != refused.shape or mask.dtype != refused.dtype:
                        raise TypeError(f"a mask must be a bool array of {len(nodes)}, one for each node")
                    if plugin.name in named:  # It has refused the others already.
                        mask = mask & named[plugin.name]
                    status = checked(plugin, "filter_nodes", answer, *REFUSING)
                    self._note(plugin.name, status, nodes, mask, refused)
            except FAULTS as error:
                raise failure(plugin, "filter_nodes", error) from error

    def accepted(self, nodes: Nodes) -> Nodes:
        """Those that pass all per-node filters."""
        for plugin in self.per_node:
            nodes = nodes.select(self._accepts(plugin, nodes))
        return nodes

    def passing(self, nodes: Nodes) -> Mask:
        """Which of the nodes pass the filters of both forms."""
        passed = ~self._refused_by_arrays(nodes)
        for plugin in self.per_node:
            if self._exhaustive:
                passed &= self._accepts(plugin, nodes)
            else:
                passed[passed] = self._accepts(plugin, nodes.select(passed))
        return passed

    def _accepts(self, plugin: Plugin, nodes: Nodes) -> Mask:
        self._spend(len(nodes), f"the filter of {plugin.name}")
        answers, rows = call_for_each(plugin.filter, self._pod, nodes), rows_of(nodes)
        refused = [index for index, answer in enumerate(answers) if answer is not None]
        for index, row in zip(refused, rows[refused].tolist(), strict=True):
            if isinstance(answer := answers[index], Raised):
                self.blame(plugin, "filter", answer.error, row)
            else:
                self._refuse_one(plugin.name, checked(plugin, "filter", answer, *REFUSING), row)
        accepts = np.ones(len(answers), np.bool_)
        accepts[refused] = False
        return accepts

    def blame(self, plugin: Plugin, hook: str, error: BaseException, row: int) -> None:
        """A per-node hook that raises refuses that node."""
        status = Status.unresolvable(describe(f"{plugin.name}.{hook}", error))
        self._refuse_one(plugin.name, status, row, raised=True)

    def _heed(self, plugin: Plugin, answer: Any) -> None:
        """What its `pre_filter` said."""
        if isinstance(answer, (set, frozenset)):
            self._only[plugin.name] = answer
        elif checked(plugin, "pre_filter", answer, Code.SKIP, *REFUSING).code is Code.SKIP:
            self.skipped.add(plugin.name)
        elif self._exhaustive:
            self.refusals.append(Refused(plugin.name, answer, rows_of(self._everywhere)))
            self._refuses_all = True
            self.skipped.add(plugin.name)
        else:
            raise EndAttempt(plugin.name, answer)

    def _note(self, plugin: str, status: Status, nodes: Nodes, mask: Mask, refused: Mask) -> None:
        if mask.size and mask[mask.argmax()]:  # As `mask.any()`, in a fraction of its time.
            refused |= mask
            where = mask if nodes is self._everywhere else rows_of(nodes)[mask]
            self.refusals.append(Refused(plugin, status, where))

    def _refuse_one(self, plugin: str, status: Status, row: int, raised: bool = False) -> None:
        rows = self._by_node.get((plugin, status))
        if rows is None:
            rows = self._by_node[plugin, status] = []
            self.refusals.append(Refused(plugin, status, rows, raised))
        rows.append(row)


def passing(cluster: Cluster, profile: Profile, pod: Pod, nodes: Nodes, refusals: list[Refused]) -> Mask:
    """Which of the nodes pass all filters. A refusal in `pre_filter` counts as one of each node."""
    try:
        return Filters(profile, pod, cluster, refusals).passing(nodes)
    except EndAttempt as end:
        if end.status.code is Code.ERROR:
            raise
        refusals.append(Refused(end.plugin, end.status, rows_of(nodes)))
        return np.zeros(len(nodes), np.bool_)
