"""`moorage.dev/placement` and `moorage.dev/max-per`: nested spreading and packing, and limits per domain."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any

from moorage import Finding, Groups, Node, Nodes, On, Plugin, Pod, Refusal, Scores, Status, Tally
from moorage_plugins.placement_tree.findings import uneven
from moorage_plugins.support.annotations import (
    MAX_PER,
    PLACEMENT,
    WEIGHTS,
    Level,
    Malformed,
    levels_of,
    limits_of,
    refusing_malformed,
)
from moorage_plugins.support.common import HOST
from moorage_plugins.support.domains import (
    Cap,
    Members,
    cap_events,
    cap_exceeded,
    members_to_rank,
    over_cap,
    rollout_of,
)
from moorage_plugins.support.wording import count_text, domain_text

MAX_COMPARED = 500  # Label keys, in looking for the one that was meant.


class PlacementTree(Plugin):
    """Each level is a rank, so a higher level always outweighs a lower, and a full branch is passed over."""

    reads = (PLACEMENT, WEIGHTS, MAX_PER)

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        return MAX_PER if MAX_PER in pod.annotations else None

    def cached_by_node(self, pod: Pod) -> bool:
        return pod.annotations.keys().isdisjoint(self.reads)

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        if not (pod.annotations and any([levels_of(pod), limits_of(pod)])):
            return Status.skip()
        why = self._groups.why_unsettled(pod) if limits_of(pod) else ""
        return Status.unresolvable(why) if why else None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        for cap, members in self._caps(pod):
            yield from over_cap(cap, nodes, members, rollout_of(self._groups, pod, *members[1:]))

    def contention(self, pod: Pod) -> None:
        """Evicting a member gains nothing, and members that have a hold are counted through `held_members`."""

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        if levels := levels_of(pod):
            counted = members_to_rank(self._groups, pod, [self._groups.others(pod)])
            tallies = [tally for (tally,) in counted]
            for level in levels:
                yield from (_rank(level, nodes, members) for members in tallies)
            yield from map(nodes.counts, tallies)

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        for (level, of_revision), rank in zip(self._ranked_by(pod), ranks, strict=False):
            key = level.path[-1]
            if level.weights and not level.pack:
                weight = level.weights.get(node.labels.get(key, ""), 1)
                yield f"{count_text(node, key, abs(rank * weight - 0.5), of_revision)}, which weighs {weight:g}"
            else:
                yield count_text(node, key, abs(rank), of_revision)

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        ranked_by = self._ranked_by(pod) if deciding else []
        return ", ".join(dict.fromkeys(_had(ranked_by[at][0], node) for at in deciding))

    def topology_keys(self, pod: Pod) -> Iterable[tuple[str, ...]]:
        with suppress(Malformed):
            yield from (level.path for level in levels_of(pod))
            yield from ((key,) for key in limits_of(pod))

    def _ranked_by(self, pod: Pod) -> list[tuple[Level, bool]]:
        """For each rank, its level and whether it counts only the pod's own revision."""
        counted = members_to_rank(self._groups, pod, [self._groups.others(pod)])
        levels = (*levels_of(pod), Level(False, (HOST,), {}))
        return [(level, each is not counted[-1]) for level in levels for each in counted]

    def findings(self, members: Sequence[Pod]) -> Iterable[Finding]:
        pod = next(
            (each for each in members if PLACEMENT in each.annotations or MAX_PER in each.annotations), None
        )
        with suppress(Malformed):
            for key, most in limits_of(pod).items() if pod else ():
                yield from cap_exceeded(self.cluster, Cap(key, most, f"max-per allows {most}"), members)
            if pod and (levels := levels_of(pod)) and len(members) > 1 and len(self.cluster.nodes):
                yield from uneven(self.cluster, levels, members, self._groups.counts(self._groups.of(pod)))

    def permit(self, pod: Pod, node: Node) -> None:
        for level in levels_of(pod) if PLACEMENT in pod.annotations else ():
            if (key := level.path[-1]) not in (known := self.cluster.node_label_keys):
                self.cluster.spend(len(known), "the labels of its levels")
                nearest = _nearest(key, frozenset(islice(known, MAX_COMPARED)))
                note = f"No node has the label {key}, so that level of {PLACEMENT} does nothing"
                self.scheduler.warn(
                    pod, "UnknownTopologyKey", f"{note}: did you mean {nearest}?" if nearest else note
                )

    def events(self) -> Iterable[On[Any]]:
        return cap_events(self._groups, self._caps)

    def _caps(self, pod: Pod) -> Iterable[tuple[Cap, Members]]:
        try:
            limits = limits_of(pod)
        except Malformed:
            return  # `pre_filter` has refused the pod, and only its hints ask.
        if not limits:
            return
        # A terminating member still counts, as it does under anti-affinity.
        group = self._groups.of(pod)
        others = filter(None, [self.scheduler.held_members(pod), self._groups.leaving(group)])
        members = [self._groups.others(pod), *others]
        for key, most in limits.items():
            yield Cap(key, most, f"max-per allows {most}"), members


@lru_cache(maxsize=64)
def _nearest(key: str, known: frozenset[str]) -> str | None:
    """By the last word first, so that `zone` and Swarm's `node.labels.zone` find topology.kubernetes.io/zone."""
    by_word = {_last_word(each): each for each in sorted(known)}
    if words := get_close_matches(_last_word(key), by_word, n=1, cutoff=0.5):
        return by_word[words[0]]
    return next(iter(get_close_matches(key, known, n=1, cutoff=0)), None)


def _had(level: Level, node: Node) -> str:
    least = "the fewest members for its weight" if level.weights else "the fewest members"
    return f"{domain_text(node, level.path[-1])} had {'the most members' if level.pack else least}"


def _last_word(key: str) -> str:
    return key.rpartition("/")[2].rpartition(".")[2].lower()


def _rank(level: Level, nodes: Nodes, members: Tally) -> Scores:
    in_branch = nodes.domain_counts(members, *level.path)
    if level.pack:
        return -in_branch
    if not level.weights:
        return in_branch
    key, weights = level.path[-1], level.weights
    by_node = nodes.cached(
        (key, *weights.items()),
        lambda every: every.label(key).map(lambda value: weights.get(value, 1), float),
    )
    shares: Scores = (in_branch + 0.5) / by_node  # Sainte-Lague's rule: proportional from the first pod on.
    return shares
