"""For each shape of pod, a lighter copy of its profile, in which cached plugins are replaced by their answers.

Most plugins skip most pods, or answer from the Node objects alone. So the copy is good until a node changes.
"""

import sys
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from moorage.cluster.lru import Lru
from moorage.cluster.state import ClusterState
from moorage.cluster.work import TooCostly
from moorage.engine.calls import FAULTS, REFUSING
from moorage.engine.replicas.answers import Kept, KeptByNode
from moorage.framework.plugin import Plugin
from moorage.framework.profile import Profile
from moorage.framework.status import SKIP
from moorage.model.pod import Pod
from moorage.model.replicas import names_a_claim, shape_of

KEPT_SHAPES, KEPT_TABLES = 2048, 64
KEPT_ROWS = 10_000_000  # Of all shapes together, so that fewer are kept in a large cluster.
MAX_SHAPE_BYTES = 16_384
SCORE_WORK = 2000  # A score that takes more is asked for each pod, where it may be cut short.

Premise = tuple[Callable[[Pod], object], object]


class Lighter(NamedTuple):
    profile: Profile
    tables: list[KeptByNode]  # Those of its stand-ins that follow the nodes one by one.
    source: tuple[object, ...]  # What the real profile's lists were. A stale or missing view changes those.
    # The `pre_filter` and `pre_score` hooks that may read the load, each with the answer that the copy rests on.
    premises: list[Premise]

    def is_current(self, profile: Profile, pod: Pod) -> bool:
        if (
            self.source != _source(profile)
            or self.profile.ranking_without_data != profile.ranking_without_data
        ):
            return False
        return not self.premises or all(hook(pod) == answer for hook, answer in self.premises)


class Sharing:
    """With `is_on` false, all is worked out anew for each pod, and the decisions are the same."""

    def __init__(self, cluster: ClusterState, is_on: bool) -> None:
        self._cluster, self._is_on, self._version = cluster, is_on, -1
        self._lighter: Lru[Lighter] = Lru(KEPT_SHAPES)
        self._tables: Lru[KeptByNode] = Lru(KEPT_TABLES)
        # For tests: each use is compared with fresh answers, and the plugins that differ are named here.
        self.false_claims: list[str] | None = None

    def profile_for(self, profile: Profile, pod: Pod) -> Profile:
        """Whatever is out of the ordinary, such as a refusal or an error, is left to the real plugins."""
        cluster = self._cluster
        if names_a_claim(pod) and not (profile.filter or profile.score):
            return profile  # It seldom has a replica, and a copy for one pod costs more than it saves.
        try:
            if len(shape := pod.derived(shape_of)) > MAX_SHAPE_BYTES or profile.without_data:
                return profile
            if not self._is_on:
                return self._afresh(profile, pod, shape)
            if self._version != cluster.node_version:
                self._version = cluster.node_version
                self._lighter = Lru(max(min(KEPT_SHAPES, KEPT_ROWS // (len(cluster.nodes) + 1)), 1))
            key, build = (profile.name, shape), partial(self._build, profile, pod, shape, self._tables)
            if not (lighter := self._lighter.get(key, build)).is_current(profile, pod):
                self._lighter.clear()
                lighter = self._lighter.get(key, build)
            usable = _usable(lighter, profile, pod) if lighter.tables else lighter.profile
            if self.false_claims is not None:
                fresh = cluster.work.apart(sys.maxsize, self._afresh, profile, pod, shape)
                self.false_claims += _differing(usable, fresh)
        except FAULTS:
            return profile
        return usable

    def _afresh(self, profile: Profile, pod: Pod, shape: bytes) -> Profile:
        return _usable(self._build(profile, pod, shape, Lru(KEPT_TABLES)), profile, pod)

    def _build(self, profile: Profile, pod: Pod, shape: bytes, tables: Lru[KeptByNode]) -> Lighter:
        by_node = {each for each in profile.caching if _holds(each.cached_by_node, pod)}
        cached = by_node | {each for each in profile.caching if _holds(each.cached_by_load, pod)}
        light = copy(profile)
        answers = {each: each.pre_filter(pod) for each in profile.pre_filter if each in cached}
        light.skipped = {each.name for each, answer in answers.items() if answer is SKIP}
        light.pre_filter = [
            each for each in profile.pre_filter if answers.get(each, True) not in (None, SKIP)
        ]
        undecided = {each for each, answer in answers.items() if answer not in (None, SKIP)}
        wishes = {each: each.pre_score(pod) for each in profile.pre_score if each in cached}
        unscored = {each for each, answer in wishes.items() if answer is SKIP}
        premises: list[Premise] = [
            *((each.pre_filter, answer) for each, answer in answers.items() if each not in by_node),
            *((each.pre_score, answer) for each, answer in wishes.items() if each not in by_node),
        ]
        light.pre_score = [each for each in profile.pre_score if each not in unscored]
        by_node, cached = by_node - undecided, cached - undecided
        filtering = [each for each in profile.filter if each.name not in light.skipped]
        scoring = [each for each in profile.score if each not in unscored]
        stand_ins: dict[Plugin, KeptByNode] = {}
        for each in (each for each in dict.fromkeys([*filtering, *scoring]) if each in cached):
            does = each in filtering, each in scoring, each not in by_node
            likeness = each.likeness(pod)
            key = (each, does, shape if likeness is None else (likeness,))
            stand_ins[each] = tables.get(key, partial(KeptByNode, each, self._cluster, *does))
        arrays = (each for each in profile.filter_nodes if each.name not in light.skipped)
        light.filter_nodes = _listed(
            self._refusals(each, pod) if each in by_node else each for each in arrays
        )
        light.filter_nodes += _listed(stand_ins.get(each) for each in filtering)
        arrays = (each for each in profile.score_nodes if each not in unscored)
        light.score_nodes = _listed(self._score(each, pod) if each in by_node else each for each in arrays)
        light.score_nodes += _listed(stand_ins.get(each) for each in scoring)
        light.filter, light.score = (
            [each for each in some if each not in stand_ins] for some in (filtering, scoring)
        )
        light.prefer = [each for each in profile.prefer if each.name not in light.skipped]
        return Lighter(light, list(stand_ins.values()), tuple(map(copy, _source(profile))), premises)

    def _refusals(self, plugin: Plugin, pod: Pod) -> Kept | Plugin | None:
        kept, nodes = Kept(plugin), self._cluster.nodes
        for mask, status in plugin.filter_nodes(pod, nodes):
            if mask.shape != (len(nodes),) or mask.dtype != np.bool_ or status.code not in REFUSING:
                return plugin
            if np.count_nonzero(mask):
                kept.refusals.append((mask.copy(), status))  # The plugin may write to it again.
        return kept if kept.refusals else None

    def _score(self, plugin: Plugin, pod: Pod) -> Kept | Plugin | None:
        """Scores that differ may be relative to the nodes that are compared, so those are not kept."""
        kept, work = Kept(plugin), self._cluster.work
        try:
            kept.score = work.apart(SCORE_WORK, plugin.score_nodes, pod, self._cluster.nodes)
        except TooCostly:
            return plugin
        return None if kept.score is None else kept if isinstance(kept.score, int | float) else plugin


def _usable(lighter: Lighter, profile: Profile, pod: Pod) -> Profile:
    for table in lighter.tables:
        table.catch_up(pod)
    return lighter.profile if all(table.is_usable for table in lighter.tables) else profile


def _holds(claim: bool | Callable[[Pod], bool], pod: Pod) -> bool:
    return claim is True or (callable(claim) and claim(pod) is True)


def _listed(stand_ins: Iterable[Kept | Plugin | None]) -> list[Plugin]:
    return [cast(Plugin, each) for each in stand_ins if each is not None]


def _source(profile: Profile) -> tuple[list[Plugin], ...]:
    return (
        profile.pre_filter,
        profile.filter_nodes,
        profile.filter,
        profile.prefer,
        profile.score_nodes,
        profile.score,
    )


def _differing(kept: Profile, fresh: Profile) -> list[str]:
    names = set(kept.skipped ^ fresh.skipped)
    for ours, theirs in zip(_source(kept), _source(fresh), strict=True):
        names.update(
            each.name for one, other in ((ours, theirs), (theirs, ours)) for each in one if each not in other
        )
    return sorted(names)
