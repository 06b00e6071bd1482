"""What a simulation found. `Outcome` is also the JSON that `simulate -o json` prints."""

import msgspec


class Placement(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    node: str | None
    message: str  # Why that node, or why none.
    group: str  # Pods are shown together by this: their workload, or the group that their labels name.
    pending_before: bool = False  # It was Pending in the dump or the cluster.


class Eviction(msgspec.Struct):
    pod: str
    node: str
    preemptor: str


class GroupLoss(msgspec.Struct, rename="camel"):
    namespace: str
    group: str
    size: int
    survivors: int  # Ready members on the other nodes, at the moment of the loss.
    recovered: int  # Members with a node once the lost ones have been placed again.
    needs_quorum: bool
    loses_quorum: bool


class Loss(msgspec.Struct):
    nodes: list[str]
    displaced: list[str]  # The pods that needed another node.
    groups: list[GroupLoss]  # Those that lose a member.
    lost: list[str]  # The pods that nothing would recreate.


class QuorumLoss(msgspec.Struct):
    namespace: str
    group: str
    size: int
    ready: int  # At the worst moment.


class Stall(msgspec.Struct):
    namespace: str
    workload: str
    message: str


class Blocked(msgspec.Struct):
    pod: str
    by: str


class Drain(msgspec.Struct):
    nodes: list[str]
    evicted: list[str]
    blocked: list[Blocked]


class DomainLoss(msgspec.Struct, rename="camel"):
    """What one turn of `--lose-each` adds to the outcome."""

    domain: str
    loss: Loss
    pending: list[Placement]
    quorums_lost: list[QuorumLoss]


class Ignored(msgspec.Struct):
    namespace: str
    group: str
    message: str


class PassedOver(msgspec.Struct, rename="camel"):
    kind: str
    count: int
    unsafe: bool  # The change holds one that makes pods, and `--ignore` does not name it.


class Headroom(msgspec.Struct, rename="camel"):
    workload: str
    replicas: int  # How many more fit.
    stopped_by: str | None  # None if the search ended at its limit.


class Spread(msgspec.Struct):
    namespace: str
    group: str
    keys: list[str]  # Node labels, the outermost first.
    counts: dict[str, int]  # The members that have a node, by those labels' values joined with "/".


class Outcome(msgspec.Struct, rename="camel"):
    pods: list[Placement]  # Every pod that needed a node.
    evictions: list[Eviction]
    loss: Loss | None
    headroom: Headroom | None
    notes: list[str]
    spreads: list[Spread] = []
    stalled: list[Stall] = []
    quorums_lost: list[QuorumLoss] = []
    drain: Drain | None = None
    losses: list[DomainLoss] = []
    added_nodes: int | None = None
    added_nodes_reason: str | None = None  # Why no number would do.
    rules_ignored: list[Ignored] = []
    passed_over: list[PassedOver] = []
    safe: bool = True

    def unplaced(self, *, ignore_earlier: bool) -> list[Placement]:
        """The pods whose staying Pending makes it unsafe."""
        pods = (*self.pending, *(pod for each in self.losses for pod in each.pending))
        return [each for each in pods if not (ignore_earlier and each.pending_before)]

    def is_safe(self, *, ignore_earlier: bool) -> bool:
        return not (
            self.unplaced(ignore_earlier=ignore_earlier)
            or self.stalled
            or self.quorums_lost
            or self.rules_ignored
            or (self.drain and self.drain.blocked)
            or any(each.quorums_lost for each in self.losses)
            or any(each.unsafe for each in self.passed_over)
        )

    @property
    def pending(self) -> list[Placement]:
        return [each for each in self.pods if each.node is None]

    def pending_by_cause(self) -> list[list[Placement]]:
        """Pods of one group that wait for one reason, largest set first."""
        sets: dict[tuple[str, str, str, bool], list[Placement]] = {}
        for each in self.pending:
            alone = each.group.startswith("Pod ")
            sets.setdefault(
                (each.namespace, "" if alone else each.group, each.message, each.pending_before), []
            ).append(each)
        return sorted(sets.values(), key=len, reverse=True)
