"""The options of a search that may evict: each node, with each set of victims that has none to spare."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from moorage.cluster.nodes import Mask, Nodes
from moorage.engine.cycle.disruption import SEARCHING, Disruption
from moorage.engine.cycle.filters import Filters
from moorage.engine.cycle.group.backtracking import Left, Option, Options, Step
from moorage.engine.cycle.group.domains import Domain, may_ever_use
from moorage.engine.cycle.group.members import Members
from moorage.engine.cycle.plan import Try
from moorage.engine.cycle.post_filter import post_filter
from moorage.engine.cycle.victim_search import VictimSearch
from moorage.engine.decision import Decision, Refused
from moorage.framework.preemption import Cost
from moorage.framework.status import Code
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Entry

FURTHER_NODES = 24  # That are searched, besides one for each member.
MAX_SETS = 12  # Of victims, for one member on one node.


class Licence(NamedTuple):
    """Whom a member may evict, and where, by the terms on which a plugin calls `find_victims`."""

    plugin: str
    search: VictimSearch
    nodes: Nodes


def licence_of(trial: Try, entry: Entry[Pod], among: Nodes) -> Licence | None:
    """None unless a plugin would search for victims and nominate the node that is found."""
    draft, actions = trial.draft, trial.draft.actions
    draft.searches, draft.actions = [], []
    try:
        decision = Decision(entry.item, entry.item.spec.scheduler_name, trial.state.cluster.node_names)
        follows = post_filter(trial, decision, among).node_name
        return Licence(*draft.searches[-1]) if follows and draft.searches else None
    finally:
        draft.searches, draft.actions = None, actions


class ClearedRoom:
    evicts = True

    def __init__(self, members: Members, domain: Domain, also: Sequence[str]) -> None:
        """Make it in a try of its own. The nodes named in `also` are searched, however little they promise."""
        attempt = members.attempt
        self._members, self._state, self._cluster = members, attempt.state, attempt.state.cluster
        self._disruption = Disruption(self._state, attempt.profile_of(attempt.entry), None)
        self._candidates: dict[tuple[int, str], list[Pod]] = {}  # By shape and node, the cheapest first.
        self._leaving: dict[str, Pod] = {}
        self._sets: dict[Hashable, list[list[Pod]]] = {}
        self._costs: dict[frozenset[str], Cost] = {}
        self.plugins: dict[int, str] = {}  # By shape, the one that evicts for it.
        self.is_partial = False
        with Try(attempt) as trial:
            nodes = domain.nodes(self._cluster)
            licences = {shape: licence_of(trial, each[0], nodes) for shape, each in members.by_shape.items()}
            self._names = self._shortlist(nodes, licences, also)
            for shape, licence in licences.items():
                if licence:
                    self._note_candidates(shape, licence)

    def _shortlist(
        self, nodes: Nodes, licences: Mapping[int, Licence | None], also: Sequence[str]
    ) -> list[str]:
        members = self._members
        if len(nodes) <= len(members) + FURTHER_NODES:
            return [node.name for node in nodes]
        names = dict.fromkeys(also)
        for shape, entries in members.by_shape.items():
            entry, licence = entries[0], licences[shape]
            possible = may_ever_use(self._cluster, members.attempt.profile_of(entry), entry.item, set())
            usable = nodes.select(nodes.take(possible))
            has_room = np.ones(len(usable), np.bool_)
            for name, amount in members.wanted(entry).items():
                has_room &= usable.free(name) >= amount
            self._cluster.spend(len(usable) // 2, SEARCHING)
            best = dict.fromkeys(node.name for node in usable.select(has_room))
            best |= dict.fromkeys(licence.search.most_promising(usable) if licence else ())
            most = len(entries) + FURTHER_NODES // len(licences)
            self.is_partial |= len(best) > most
            names |= dict.fromkeys(islice(best, most))
        return list(names)

    def _note_candidates(self, shape: int, licence: Licence) -> None:
        disruption, pod = self._disruption, self._members.by_shape[shape][0].item
        self.plugins[shape] = licence.plugin

        def price(victim: Pod) -> tuple[object, ...]:
            size = sum(victim.requests.get(name, 0) / amount for name, amount in pod.requests.items())
            return self._cost([victim])[:-1], -size, self._cost([victim])[-1]

        for node in licence.nodes.select(licence.nodes.named(self._names)):
            leaving, staying = licence.search.candidates_on(node.name)
            self._leaving.update({each.key: each for each in leaving})
            for each in (*staying, *disruption.evicted_with(staying)):
                disruption.ties_of(each)
            self._candidates[shape, node.name] = sorted(staying, key=price)

    def begin(self, trial: Try) -> None:
        nodes = self._cluster.nodes
        self._nodes = nodes.select(nodes.named(self._names))
        trial.remove(self._leaving.values())

    def options(self, left: Left, path: Sequence[Step]) -> Mapping[int, Options]:
        before = [victim for step in path for victim in step.option.victims]
        found = {}
        for shape, (entry, *_) in left.items():
            closed, blocked = self._refused(entry, self._nodes)
            options = []
            for node, is_blocked in zip(self._nodes.select(~closed), blocked[~closed].tolist(), strict=True):
                for chosen in self._victim_sets(entry, node, is_blocked):
                    victims = [*chosen, *self._disruption.evicted_with(chosen)] if chosen else []
                    victims = [each for each in victims if each.key in self._cluster.pods]
                    if self._disruption.forbidder_of(victims, entry.item):
                        continue
                    options.append(Option(node.name, victims, self._cost([*before, *victims])))
            found[shape] = Options(sorted(options, key=lambda each: each.cost), math.inf)
        return found

    def _cost(self, victims: list[Pod]) -> Cost:
        self._cluster.spend(4 + len(victims) // 4, SEARCHING)
        keys = frozenset(each.key for each in victims)
        if keys not in self._costs:
            self._cluster.spend(10 + 2 * len(victims), SEARCHING)
            self._costs[keys] = self._disruption.cost(
                victims, len(self._disruption.breaking_budgets(victims))
            )
        return self._costs[keys]

    def _refused(self, entry: Entry[Pod], nodes: Nodes) -> tuple[Mask, Mask]:
        """Where no eviction can help, and where something besides resources is in the way."""
        profile, refusals = self._members.attempt.profile_of(entry), list[Refused]()
        Filters(profile, entry.item, self._cluster, refusals, exhaustive=True).passing(nodes)
        closed, blocked = np.zeros((2, len(self._cluster.nodes)), np.bool_)
        by_resources = {each.name for each in profile.resource_filters}
        for refusal in refusals:
            if refusal.status.code is not Code.UNSCHEDULABLE:
                closed[refusal.where] = True
            elif refusal.plugin not in by_resources:
                blocked[refusal.where] = True
        return nodes.take(closed), nodes.take(blocked)

    def _victim_sets(self, entry: Entry[Pod], node: Node, is_blocked: bool) -> list[list[Pod]]:
        shape, there = self._members.shape[entry.key], self._cluster.pods_on(node.name)
        self._cluster.spend(3 + len(there) // 4, SEARCHING)
        keys = frozenset(each.key for each in there)
        if (sets := self._sets.get(known := (shape, node.name, keys, is_blocked))) is not None:
            return sets
        candidates = [each for each in self._candidates.get((shape, node.name), ()) if each.key in keys]
        blockers = self._blockers(entry, node, candidates) if is_blocked else []
        if blockers is None:
            if not keys.isdisjoint(self._members.shape):  # Otherwise a member elsewhere may be the cause.
                self._sets[known] = []
            return []
        held, lacking = self._state.holds.against(entry.item, node.name), {}
        for name, amount in self._members.wanted(entry).items():
            used = self._cluster.requested_on(node.name, name) + _sum(held, name) - _sum(blockers, name)
            if (lack := used + amount - node.allocatable.get(name, 0)) > 0:
                lacking[name] = lack
        others = [each for each in candidates if each not in blockers]
        sets = self._sets[known] = [
            blockers + each for each in islice(self._covers(others, lacking, []), MAX_SETS)
        ]
        return sets

    def _blockers(self, entry: Entry[Pod], node: Node, candidates: list[Pod]) -> list[Pod] | None:
        """Those that must go whatever they request. None if the going of all would not do."""
        only, blockers = self._cluster.only(node.name), []
        with self._cluster.trial() as trial:
            for each in candidates:
                trial.remove(each)
            if not candidates or np.any(self._refused(entry, only)):
                return None
            for each in reversed(candidates):
                trial.add(each)
                if np.any(self._refused(entry, only)):
                    trial.remove(each)
                    blockers.append(each)
        return blockers

    def _covers(self, pods: list[Pod], lacking: Mapping[str, int], chosen: list[Pod]) -> Iterator[list[Pod]]:
        """Each way to add pods to `chosen` until nothing lacks. Of pods that are alike, the first stands for all."""
        self._cluster.spend((2 + len(pods) // 4 + len(chosen) // 2) * (1 + len(lacking)), SEARCHING)
        over = {name: _sum(chosen, name) - lack for name, lack in lacking.items()}
        if not (short := [name for name in over if over[name] < 0]):
            if all(any(_sum([each], name) > over[name] for name in over) for each in chosen):
                yield chosen
            return
        tried = set[Hashable]()
        for at, pod in enumerate(pods):
            if any(_sum(pods[at:], name) + over[name] < 0 for name in short):
                return
            like = (tuple(pod.requests.items()), pod.priority, self._disruption.ties_of(pod))
            if like not in tried and any(_sum([pod], name) for name in short):
                tried.add(like)
                yield from self._covers(pods[at + 1 :], lacking, [*chosen, pod])


def _sum(pods: Sequence[Pod], resource: str) -> int:
    return len(pods) if resource == "pods" else sum(each.requests.get(resource, 0) for each in pods)
