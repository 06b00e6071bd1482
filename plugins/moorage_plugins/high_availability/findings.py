"""What the loss of one domain would do to a group as it runs now."""

from collections.abc import Iterator, Sequence

from moorage import Cluster, Finding, Groups, Node, Pod
from moorage_plugins.support.annotations import Malformed, levels_of
from moorage_plugins.support.common import HOST, ZONE
from moorage_plugins.support.crowding import CROWDING, by_domain, noun_of, worth_moving


def quorum_at_risk(cluster: Cluster, members: Sequence[Pod], key: str, size: int) -> Iterator[Finding]:
    ready = [each for each in members if not each.unready]
    majority = size // 2 + 1
    spare = len(ready) - majority
    if spare < 0 < size:
        lost = f"Only {len(ready)} of {size} members are Ready, and a majority is {majority}."
        yield Finding(
            "quorum-at-risk", f"{lost} Bring back the others.", "critical", keys=(key,), cause=CROWDING
        )
        return
    nodes = [node for each in members if (node := cluster.get(Node, each.node_name))]
    if key != HOST and nodes and not any(key in each.labels for each in nodes):
        yield Finding(
            "constraint-violated", f"No member's node has the label {key}, by which it should be spread."
        )
    fatal = {name: pods for name, pods in by_domain(cluster, ready, key).items() if len(pods) > spare}
    if not fatal:
        return
    name, there = next(iter(fatal.items()))
    message = (
        f"{noun_of(key).capitalize()} {name} holds {len(there)} of {len(ready)} Ready members. "
        f"Its loss leaves {len(ready) - len(there)} of {size}, and a majority is {majority}."
    )
    if spare < 1:
        advice = (
            "Scale it to three or more." if size < 3 else f"Bring back the {size - len(ready)} not Ready."
        )
        message = f"{message} {advice}"
    yield Finding(
        "quorum-at-risk",
        message,
        "critical",
        pods=worth_moving(fatal.values()),
        keys=(key,),
        excess=(sum(len(pods) - max(spare, 1) for pods in fatal.values()),),
        cause=CROWDING,
    )


def single_domain(cluster: Cluster, groups: Groups, members: Sequence[Pod]) -> Iterator[Finding]:
    """A StatefulSet may vote without saying so, so half of one in a domain is too many."""
    pod, size = members[0], len(members)
    if size < 2 or (pod.controller and pod.controller.kind in ("DaemonSet", "Node")):
        return
    may_vote = pod.controller is not None and pod.controller.kind == "StatefulSet"
    for key in (ZONE, HOST):
        domains = by_domain(cluster, members, key)
        most = max((size - 1) // 2, 1) if may_vote and not _has_weights(pod) else size - 1
        crowded = {name: pods for name, pods in domains.items() if len(pods) > most}
        if crowded and not _asks_to_be_together(groups, pod):
            name, there = next(iter(crowded.items()))
            yield Finding(
                "single-domain",
                f"{noun_of(key).capitalize()} {name} holds {len(there)} of its {size} pods.",
                pods=worth_moving(crowded.values()),
                keys=(key,),
                excess=(sum((len(pods) - most) ** 2 for pods in crowded.values()),),
                cause=CROWDING,
                if_mendable=True,
            )


def _has_weights(pod: Pod) -> bool:
    try:
        return any(level.weights for level in levels_of(pod))
    except Malformed:
        return False


def _asks_to_be_together(groups: Groups, pod: Pod) -> bool:
    toward = pod.spec.affinity.pod_affinity
    terms = [*toward.required, *(each.pod_affinity_term for each in toward.preferred)]
    if any(each.label_selector and each.label_selector.selector.matches(pod.labels) for each in terms):
        return True
    try:
        return groups.of(pod).kind == "gang" or any(level.pack for level in levels_of(pod)[:1])
    except Malformed:
        return False
