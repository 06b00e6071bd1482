"""Counting a group's members over the domains of a label, and capping them there."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from moorage import Change, Groups, Node, Nodes, On, Pod, Refusal, Status, Tally, Workload

# With more full domains than this, the message gives their number instead of their names.
MAX_NAMED = 5
ROLLOUT_ADVICE = " (pods of an older revision are in the way: set maxUnavailable to 1 or more)"


class Cap(NamedTuple):
    key: str
    most: int
    rule: str  # As in "quorum allows 2".
    of: str = ""  # As in " of 5".


def tallies_to_rank(groups: Groups, pod: Pod, members: Tally) -> list[Tally]:
    """The pod's own revision counts first, so that a rolling update ends as even as a fresh deployment."""
    own = own_revision(groups, pod, members)
    return [members] if own == members else [own, members]


def own_revision(groups: Groups, pod: Pod, members: Tally) -> Tally:
    revision = groups.revision(pod)
    return groups.counts(groups.of(pod), revision) if revision else members


def over_cap(cap: Cap, nodes: Nodes, members: Tally, newest: Tally) -> Iterator[Refusal]:
    """Refuses the nodes whose domain is full, with the figures, and those that are in none.

    Evicting a member to make room for another gains nothing, so the refusals are unresolvable.
    """
    domains = nodes.label(cap.key)
    if domains.totals()[0]:
        yield domains.missing, Status.unresolvable(f"node(s) lack the label {cap.key}")
    held = nodes.domain_totals(members, cap.key)
    held[0] = 0
    (codes,) = (held >= cap.most).nonzero()
    if not len(codes):
        return
    stalled = newest != members and (nodes.domain_totals(newest, cap.key)[codes] < cap.most).any()
    ending = f"{cap.of} members; {cap.rule}{ROLLOUT_ADVICE if stalled else ''}"
    noun = "node" if cap.key == "kubernetes.io/hostname" else cap.key.rpartition("/")[2]
    if len(codes) > MAX_NAMED:
        where = "node(s) already hold" if noun == "node" else f"node(s) are in a {noun} that already holds"
        full = (held >= cap.most).take(domains.codes)
        yield full, Status.unresolvable(f"{where} at least {held[codes].min():.0f}{ending}")
        return
    for code in codes.tolist():
        reason = f"{noun} {domains.values[code]} already holds {held[code]:.0f}{ending}"
        yield domains.codes == code, Status.unresolvable(reason)


def cap_events(groups: Groups, caps: Callable[[Pod], Iterable[tuple[Cap, Tally]]]) -> Iterator[On[Any]]:
    """What may open a domain for a pod that `over_cap` refused. `caps` gives each with the members it counts."""

    def member_left(pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        group = groups.of(pod)
        stays = new is not None and not new.terminating and groups.of(new) == group
        return old is not None and not old.terminating and groups.of(old) == group and not stays

    def domain_opened(pod: Pod, old: Node | None, new: Node | None) -> bool:
        node = new or old
        assert node is not None
        capped = list(caps(pod))
        if old and new and all(old.labels.get(cap.key) == new.labels.get(cap.key) for cap, _ in capped):
            return False
        if any(members[node.name] for _, members in capped):
            return True  # Its members now count in another domain, or in none.
        itself = groups.cluster.only(node.name)
        refusals = (mask for cap, members in capped for mask, _ in over_cap(cap, itself, members, members))
        return bool(capped and len(itself)) and not any(mask.any() for mask in refusals)

    def regrouped(pod: Pod, old: Workload | None, new: Workload | None) -> bool:
        if new is not None and new is groups.workload(pod):
            return True
        return any(each and groups.of_workload(each) == groups.of(pod) for each in (old, new))

    yield On(
        Pod,
        Change.DELETE | Change.TERMINATING | Change.LABELS | Change.ANNOTATIONS | Change.OWNER,
        member_left,
    )
    yield On(Node, Change.ADD | Change.DELETE | Change.LABELS, domain_opened)
    for watch in groups.watches():
        yield On(watch.kind, Change.ADD | Change.DELETE | Change.OWNER, regrouped)
