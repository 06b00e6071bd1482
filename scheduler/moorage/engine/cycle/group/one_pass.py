"""Places members one after another, with no way back. It is all that most groups need."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from moorage.cluster.nodes import Nodes
from moorage.engine.cycle.group.domains import Domain
from moorage.engine.cycle.group.members import Members, Quotas
from moorage.engine.cycle.plan import Try
from moorage.engine.cycle.search import search
from moorage.engine.decision import Decision
from moorage.model.pod import Pod
from moorage_queue import Entry

Place = Callable[[Entry[Pod]], Decision]
Spot = tuple[Entry[Pod], str]  # A member, and the name of its node.


@dataclass
class Failure:
    """How far a try came."""

    placed: int
    decisions: list[Decision]  # Of members that found no node.
    domain: Domain = field(default_factory=Domain)

    @property
    def first(self) -> Decision:
        return next((each for each in self.decisions if each.result == "error"), self.decisions[0])


def place_enough(
    trial: Try, members: Members, left: list[Entry[Pod]], place: Place, must: Quotas, needed: int = 0
) -> list[Decision]:
    """Returns nothing if enough were placed, or else the decisions of members that found no node.

    One that found no node may find one beside a member of another shape, so those that are left go round again.
    """
    shape, needed, owed = members.shape, needed or members.needed, must.owed(())
    while True:
        failed, helped, last = list[Decision](), False, shape[left[-1].key]
        last_unlike = max((index for index, each in enumerate(left) if shape[each.key] != last), default=-1)
        unplaced = []
        for index, entry in enumerate(left):
            # The places that are left may all be for those that are owed.
            if owed and len(trial) + owed.total() >= needed and owed.keys().isdisjoint(must.of(entry.key)):
                unplaced.append(entry)
            elif (decision := place(entry)).node is None:
                failed.append(decision)
                unplaced.append(entry)
            else:
                owed = owed - Counter(must.of(entry.key)) if owed else owed
                if len(trial) >= needed and not owed:
                    return []
                helped = helped or bool(unplaced)
            hopeless = failed and not helped and len(trial) + len(left) - index - 1 < needed
            if hopeless and index > last_unlike and shape[failed[0].pod.key] == last:
                return failed  # Only more of its shape are left, and they would fail as it did.
        if not helped:
            return failed
        left = unplaced


def place_among(trial: Try, entry: Entry[Pod], nodes: Nodes, *, permit: bool) -> Decision:
    decision = search(trial.state, trial.attempt.profile_of(entry), entry.item, nodes)
    if decision.node is not None:
        trial.place(entry, decision, permit=permit)
    return decision


def place_at(trial: Try, members: Members, spots: Sequence[Spot], *, permit: bool) -> list[Decision]:
    """As `place_enough`, with each member on the node that was chosen for it."""
    nodes = {entry.key: trial.state.cluster.only(node_name) for entry, node_name in spots}
    left = [entry for entry, _ in spots]
    while True:
        decisions = (place_among(trial, entry, nodes[entry.key], permit=permit) for entry in left)
        failed = [each for each in decisions if each.node is None]
        if len(trial) >= members.needed and not members.quotas.owed(
            nodes.keys() - {each.pod.key for each in failed}
        ):
            return []
        if len(failed) == len(left):
            return failed
        left = [members.attempt.entries[each.pod.key] for each in failed]


def filling(trial: Try, members: Members, domain: Domain, *, permit: bool) -> Place:
    """Places a member in the first of the domain's tiers that has room."""
    cluster, reached = trial.state.cluster, dict.fromkeys(members.by_shape, 0)
    whole = domain.nodes(cluster)
    tiers = [whole.select(whole.named(names)) for names in domain.tiers[:-1]]

    def place(entry: Entry[Pod]) -> Decision:
        shape = members.shape[entry.key]
        while reached[shape] < len(tiers):
            if (decision := place_among(trial, entry, tiers[reached[shape]], permit=permit)).node is not None:
                return decision
            reached[shape] += 1
        return place_among(trial, entry, whole, permit=permit)

    return place
