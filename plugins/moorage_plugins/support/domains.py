"""Counting a group's members over the domains of a label, and capping them there."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage import Change, Cluster, Finding, Groups, Node, Nodes, On, Pod, Refusal, Status, Tally, Workload
from moorage_plugins.support.crowding import CROWDING, by_domain, noun_of, worth_moving

# Tallies that add up to a group's members. They are not merged, since each keeps its own sums by domain.
Members = list[Tally]

# With more full domains than this, the message gives their number instead of their names.
MAX_NAMED = 5


class Cap(NamedTuple):
    key: str
    most: int
    rule: str  # As in "quorum allows 2".
    of: str = ""  # As in " of 5".


def domain_totals(nodes: Nodes, members: Members, *keys: str) -> NDArray[np.float64]:
    """As `Nodes.domain_totals`."""
    totals = nodes.domain_totals(members[0], *keys)
    for tally in members[1:]:
        totals += nodes.domain_totals(tally, *keys)
    return totals


def domain_counts(nodes: Nodes, members: Members, *keys: str) -> NDArray[np.float64]:
    """As `Nodes.domain_counts`."""
    if len(members) == 1:
        return nodes.domain_counts(members[0], *keys)
    return np.take(domain_totals(nodes, members, *keys), nodes.label(*keys).codes)


def members_to_rank(groups: Groups, pod: Pod, members: Members) -> list[Members]:
    """The pod's own revision counts first, so that a rolling update ends as even as a fresh deployment."""
    own = own_revision(groups, pod)
    return [members] if own is None or own == members else [own, members]


def own_revision(groups: Groups, pod: Pod) -> Members | None:
    """None for a workload that has no revisions."""
    revision = groups.revision(pod)
    return [groups.counts(groups.of(pod), revision)] if revision else None


class Rollout(NamedTuple):
    newest: Members  # Those of the pod's own revision.
    unplaced: int  # How many of the desired replicas have no node.


def rollout_of(groups: Groups, pod: Pod, *also_counted: Tally) -> Rollout | None:
    """None unless older revisions have members. What is `also_counted` is not taken for theirs."""
    group, own = groups.of(pod), own_revision(groups, pod)
    if own is None or own[0] is groups.counts(group):
        return None
    return Rollout([*own, *also_counted], max((groups.desired(pod) or 0) - len(groups.members(group)), 0))


def over_cap(cap: Cap, nodes: Nodes, members: Members, rollout: Rollout | None = None) -> Iterator[Refusal]:
    """Refuses the nodes whose domain is full, with the figures, and those that are in none.

    Evicting a member to make room for another gains nothing, so the refusals are unresolvable.
    """
    domains = nodes.label(cap.key)
    if domains.totals()[0]:
        yield domains.missing, Status.unresolvable(f"node(s) lack the label {cap.key}")
    held = domain_totals(nodes, members, cap.key)
    held[0] = 0
    (codes,) = (held >= cap.most).nonzero()
    if not len(codes):
        return
    ending = f"{cap.of} members; {cap.rule}"
    if rollout and (domain_totals(nodes, rollout.newest, cap.key)[codes] < cap.most).any():
        # The replicas that have no node are unavailable already, and one more must go to make room.
        ending += f" (pods of an older revision are in the way: set maxUnavailable to {rollout.unplaced + 1} or more)"
    noun = noun_of(cap.key)
    if len(codes) > MAX_NAMED:
        where = "node(s) already hold" if noun == "node" else f"node(s) are in a {noun} that already holds"
        full = (held >= cap.most).take(domains.codes)
        yield full, Status.unresolvable(f"{where} at least {held[codes].min():.0f}{ending}")
        return
    for code in codes.tolist():
        reason = f"{noun} {domains.values[code]} already holds {held[code]:.0f}{ending}"
        yield domains.codes == code, Status.unresolvable(reason)


def cap_exceeded(cluster: Cluster, cap: Cap, pods: Sequence[Pod]) -> Iterator[Finding]:
    over = {name: each for name, each in by_domain(cluster, pods, cap.key).items() if len(each) > cap.most}
    for name, there in islice(over.items(), 1):
        others = f" So it is in {len(over) - 1} more." if len(over) > 1 else ""
        yield Finding(
            "cap-exceeded",
            f"{noun_of(cap.key).capitalize()} {name} holds {len(there)}{cap.of} members, and {cap.rule}.{others}",
            "critical",
            pods=worth_moving(over.values()),
            keys=(cap.key,),
            excess=(sum(len(each) - cap.most for each in over.values()),),
            cause=CROWDING,
        )


def cap_events(groups: Groups, caps: Callable[[Pod], Iterable[tuple[Cap, Members]]]) -> Iterator[On[Any]]:
    """What may open a domain for a pod that `over_cap` refused. `caps` gives each with the members it counts."""

    def member_left(pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        group = groups.of(pod)
        stays = new is not None and not new.terminating and groups.of(new) == group
        return old is not None and groups.of(old) == group and not stays

    def domain_opened(pod: Pod, old: Node | None, new: Node | None) -> bool:
        node = new or old
        assert node is not None
        capped = list(caps(pod))
        if old and new and all(old.labels.get(cap.key) == new.labels.get(cap.key) for cap, _ in capped):
            return False
        if any(tally[node.name] for _, members in capped for tally in members):
            return True  # Its members now count in another domain, or in none.
        groups.cluster.spend(len(capped) * (15 + len(groups.cluster.nodes) // 500), "the caps of its group")
        itself = groups.cluster.only(node.name)
        refusals = (mask for cap, members in capped for mask, _ in over_cap(cap, itself, members))
        return bool(capped and len(itself)) and not any(mask.any() for mask in refusals)

    def regrouped(pod: Pod, old: Workload | None, new: Workload | None) -> bool:
        return not workload_keys(groups, old, new).isdisjoint(group_keys(groups, pod))

    yield On(
        Pod,
        Change.DELETE | Change.TERMINATING | Change.LABELS | Change.ANNOTATIONS | Change.OWNER,
        member_left,
        awaits=lambda pod: [groups.of(pod)],
        touches=lambda old, new: [groups.of(old)] if old else [],
    )
    yield On(Node, Change.ADD | Change.DELETE | Change.LABELS, domain_opened)
    yield from workload_events(groups, Change.ADD | Change.DELETE | Change.OWNER, regrouped)


def workload_events(groups: Groups, change: Change, hint: Callable[..., bool]) -> Iterator[On[Any]]:
    """The hint is asked about the pods that the changed workload owns, and those of its group."""
    awaits, touches = partial(group_keys, groups), partial(workload_keys, groups)
    return (On(watch.kind, change, hint, awaits=awaits, touches=touches) for watch in groups.watches())


def group_keys(groups: Groups, pod: Pod) -> set[Hashable]:
    """Its group, and the keys of the workloads that own it or, once they are known, may turn out to."""
    owners = [each.name for each in (pod.controller, (groups.controller(pod) or pod).controller) if each]
    if revision := groups.revision(pod):
        owners.append(revision.rpartition("-")[0])
    return {groups.of(pod), *(f"{pod.namespace}/{name}" for name in owners)}


def workload_keys(groups: Groups, old: Workload | None, new: Workload | None) -> set[Hashable]:
    return {key for each in (old, new) if each for key in (each.key, groups.of_workload(each))}
