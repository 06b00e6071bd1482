"""The options of a search that evicts nobody."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from moorage.cluster.held import NodesWithHolds
from moorage.cluster.nodes import Mask, Nodes, rows_of
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.feasibility import feasible
from moorage.engine.cycle.group.backtracking import BACKTRACKING, Left, Option, Options, Step
from moorage.engine.cycle.group.domains import Domain, Floats, slots_for
from moorage.engine.cycle.group.members import Members
from moorage.engine.cycle.plan import Try
from moorage.engine.decision import Refused
from moorage.model.pod import Pod
from moorage_queue import Entry

MAX_OPTIONS = 64  # For one member.


class FreeRoom:
    evicts = False

    def __init__(self, members: Members, domain: Domain) -> None:
        self._members, self._domain, self._state = members, domain, members.attempt.state
        self.is_partial = False
        self.refusers: set[str] = set()

    def begin(self, trial: Try) -> None:
        self._nodes = self._domain.nodes(self._state.cluster)
        self._all_plain = all(map(self._members.is_plain, self._members.by_shape))

    def options(self, left: Left, path: Sequence[Step]) -> Mapping[int, Options]:
        nodes, members = self._nodes, self._members
        wanted = {shape: members.wanted(entries[0]) for shape, entries in left.items()}
        fits = {shape: self._fits(entries[0]) for shape, entries in left.items()}
        names = {name for each in wanted.values() for name in each}
        self._state.cluster.spend((len(names) + 4 * len(left)) * (8 + len(nodes) // 50), BACKTRACKING)
        free = {name: np.maximum(nodes.free(name), 0).astype(float) for name in names}
        if not (members.spare or any(map(members.needs_company, left))):
            totals, anywhere = Counter[str](), np.any(list(fits.values()), axis=0)
            for shape, each in wanted.items():
                totals.update({name: amount * len(left[shape]) for name, amount in each.items()})
            if any(free[name][anywhere].sum() < amount for name, amount in totals.items()):
                return {}
        unlike = self._unlike(left, fits, free) if self._all_plain else np.ones(len(nodes), np.bool_)
        found = {}
        for shape, each in wanted.items():
            slots = slots_for(each, free, len(members)) * fits[shape]
            (at,) = (fits[shape] & unlike).nonzero()
            self.is_partial |= len(at) > MAX_OPTIONS
            tightest = at[np.argsort(slots[at], kind="stable")[:MAX_OPTIONS]]
            found[shape] = Options([Option(node.name) for node in nodes.select(tightest)], float(slots.sum()))
        return found

    def _fits(self, entry: Entry[Pod]) -> Mask:
        mask, refusals = np.zeros(len(self._state.cluster.nodes), np.bool_), list[Refused]()
        try:
            profile = self._members.attempt.profile_of(entry)
            mask[rows_of(feasible(self._state, profile, entry.item, self._nodes, refusals))] = True
        except EndAttempt as end:
            self.refusers.add(end.plugin)
        self.refusers.update(each.plugin for each in refusals)
        return self._nodes.take(mask)

    def _unlike(self, left: Left, fits: Mapping[int, Mask], free: Mapping[str, Floats]) -> Mask:
        """One of each set of nodes that have the same room and take the same members."""
        nodes, rows = self._nodes, [*fits.values(), *free.values()]
        for entries in left.values() if self._state.holds else ():
            held: Nodes = NodesWithHolds(nodes, self._state.holds.resources_against(entries[0].item))
            rows += [held.free(name).astype(float) for name in free]
        self._state.cluster.spend(30 + len(nodes) * len(rows) // 10, BACKTRACKING)
        table = np.array(rows, float)
        order = np.lexsort(table)
        mask = np.ones(len(nodes), np.bool_)
        mask[order[1:]] = (table[:, order[1:]] != table[:, order[:-1]]).any(axis=0)
        return mask
