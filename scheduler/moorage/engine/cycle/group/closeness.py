"""The domains in which a group would be closest together, for `Together.close_by`."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from moorage.cluster.held import NodesWithHolds
from moorage.cluster.nodes import Mask, Rows
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.cycle.filters import passing
from moorage.engine.cycle.group.domains import BOUNDING, ROUNDING, Domain, Floats, slots_for
from moorage.engine.cycle.group.members import Members
from moorage.model.pod import placed_on

MAX_DOMAINS = 32  # Of one level, that are offered.
MAX_CHOICES = 60  # Of sets of one level's domains, that are compared.
MAX_TIERS = 200


class Closeness:
    """Room is counted in members of the commonest shape. That only orders the domains: a try says what fits."""

    def __init__(self, members: Members) -> None:
        self._members, self._state, self._cluster = (
            members,
            members.attempt.state,
            members.attempt.state.cluster,
        )
        nodes, within, keys = self._cluster.nodes, members.together.within, members.together.close_by
        self._outer = np.full(
            len(nodes), int(within is None)
        )  # For each node, its place in `within`, from 1.
        for number, selector in reversed(list(enumerate(within or (), 1))):
            self._cluster.spend(5 + len(nodes) // 500, BOUNDING)
            self._outer[nodes.matching(selector)] = number
        # For each level, widest first, each node's domain. A rack's name may come again in the next block.
        self._levels: list[Rows] = []
        for key in reversed(keys):
            self._cluster.spend(50 + len(nodes) // 5, BOUNDING)
            above, codes = self._levels[-1] if self._levels else self._outer, nodes.label(key).codes
            joined = np.unique(above * (len(nodes.label(key).values) + 1) + codes, return_inverse=True)[1] + 1
            self._levels.append(joined * ((codes > 0) & (self._outer > 0)))
        self._slots, self._room, self._size = self._count_room()

    def domains(self) -> list[Domain]:
        found: list[Domain] = []
        for depth in reversed(range(len(self._levels))):
            found += self._whole_in_one(self._levels[depth], depth + 1)
        return found + self._whole_in_one(self._outer, 0, in_part=True)

    def _count_room(self) -> tuple[Floats, Floats, float]:
        """Each node's room in whole members and with fractions, and how many such members the group comes to."""
        members, nodes = self._members, self._cluster.nodes
        entries = max(members.by_shape.values(), key=len)
        entry, profile = entries[0], members.attempt.profile_of(entries[0])
        wanted, fits = members.wanted(entry), passing(self._cluster, profile, entry.item, nodes, [])
        held = NodesWithHolds(nodes, self._state.holds.resources_against(entry.item))
        self._cluster.spend(len(wanted) * (20 + len(nodes) // 50) + len(members), BOUNDING)
        free = {name: np.maximum(held.free(name), 0) * fits for name in wanted}
        slots = slots_for(wanted, free, len(members) if not wanted else math.inf) * fits
        if len(entries) > 1 and slots.max(initial=0) > 1:
            name = nodes[int(slots.argmax())].name
            with self._cluster.trial() as trial:
                trial.add(placed_on(entry.item, name))
                if refusal_of(self._state, profile, entries[1].item, name):
                    return np.minimum(slots, 1), slots, len(entries)  # Such as by a host port.
        if not wanted:
            return slots, slots, len(members)
        scarcest = min(wanted, key=lambda name: free[name].sum() / wanted[name])
        total = sum(
            members.wanted(each[0]).get(scarcest, 0) * len(each) for each in members.by_shape.values()
        )
        return slots, free[scarcest] / wanted[scarcest], total / wanted[scarcest]

    def _whole_in_one(self, codes: Rows, depth: int, in_part: bool = False) -> list[Domain]:
        """The domains that may take it all. With `in_part`, also those that take only the members that are needed."""
        members = self._members
        slots, room = np.bincount(codes, self._slots), np.bincount(codes, self._room)
        commonest = max(map(len, members.by_shape.values()))
        whole = (slots >= commonest) & (np.maximum(room, slots) >= self._size - ROUNDING)
        able = slots >= max(commonest - members.spare, 1) if in_part else whole
        order = [code for code in np.lexsort((room, slots, ~whole)).tolist() if code and able[code]]
        chosen = []
        for code in order[:MAX_DOMAINS]:
            size = min(math.ceil(self._size - ROUNDING), slots[code])
            counts, masks = self._fewest(codes == code, depth, size)
            chosen.append(((not whole[code], counts[:-1] if in_part else ()), masks))
            if self._cluster.work.is_running_short:
                break
        return [self._domain(masks) for _, masks in sorted(chosen, key=lambda each: each[0])]

    def _fewest(self, inside: Mask, depth: int, size: float) -> tuple[tuple[float, ...], list[Mask]]:
        """How many domains of each level hold that many at best, and then their room. And their nodes, by level."""
        self._cluster.spend(25 + len(inside) // 40, BOUNDING)
        if depth == len(self._levels):
            return (self._slots[inside].sum(),), [inside]
        codes = self._levels[depth]
        slots = np.bincount(codes[inside], self._slots[inside], 1).astype(float)
        slots[0] = 0
        if slots.sum() < size:  # Nodes that lack the label are needed too.
            counts, masks = self._fewest(inside, depth + 1, size)
            return (math.inf, *counts), [inside, *masks]
        best = None
        for chosen in self._choices(slots, size, is_last=depth + 1 == len(self._levels)):
            counts, masks = self._fewest(inside & np.isin(codes, chosen), depth + 1, size)
            if best is None or (len(chosen), *counts) < best[0]:
                best = (len(chosen), *counts), [inside, *masks]
            if self._cluster.work.is_running_short:
                break
        assert best is not None
        return best

    def _choices(self, slots: Floats, size: float, is_last: bool) -> Iterator[list[int]]:
        """Sets of as few domains as have that many slots."""
        largest = np.argsort(-slots, kind="stable")[: np.count_nonzero(slots)].tolist()
        count = int(np.searchsorted(np.cumsum(slots[largest]), size)) + 1
        if not is_last and math.comb(len(largest), count) <= MAX_CHOICES:
            yield from (
                list(each) for each in combinations(largest, count) if slots[list(each)].sum() >= size
            )
            return
        rest = size - slots[largest[: count - 1]].sum()
        closing = [code for code in reversed(largest[count - 1 :]) if slots[code] >= rest]
        yield from ([*largest[: count - 1], code] for code in closing[: 1 if is_last else MAX_CHOICES])

    def _domain(self, masks: list[Mask]) -> Domain:
        """The chosen narrowest domains, the largest first. If they prove too small, the others around them follow."""
        names, codes, tiers = self._cluster.node_names, self._levels[-1], list[list[str]]()
        left = masks[0].copy()
        for mask in reversed(masks):
            slots = np.bincount(codes[mask & left], self._slots[mask & left], 1)
            for code in np.argsort(-slots, kind="stable")[: np.count_nonzero(slots)].tolist():
                if code and len(tiers) < MAX_TIERS:
                    self._cluster.spend(5 + len(names) // 500, BOUNDING)
                    tier = mask & left & (codes == code)
                    tiers.append([names[row] for row in np.flatnonzero(tier)])
                    left &= ~tier
        self._cluster.spend(int(masks[0].sum()) // 4, BOUNDING)
        rest = [names[row] for row in np.flatnonzero(left)]
        return Domain(tiers=[*tiers, rest] if rest else tiers)
