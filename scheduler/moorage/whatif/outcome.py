"""What a simulation found. `Outcome` is also the JSON that `simulate -o json` prints."""

import msgspec


class Placement(msgspec.Struct):
    namespace: str
    name: str
    node: str | None
    message: str  # Why that node, or why none.
    group: str  # Pods are shown together by this: their workload, or the group that their labels name.


class Eviction(msgspec.Struct):
    pod: str
    node: str
    preemptor: str


class GroupLoss(msgspec.Struct, rename="camel"):
    namespace: str
    group: str
    size: int
    survivors: int  # Members on the other nodes, at the moment of the loss.
    recovered: int  # Members with a node once the lost ones have been placed again.
    needs_quorum: bool
    loses_quorum: bool


class Loss(msgspec.Struct):
    nodes: list[str]
    displaced: list[str]  # The pods that needed another node.
    groups: list[GroupLoss]  # Those that lose a member.


class Headroom(msgspec.Struct, rename="camel"):
    workload: str
    replicas: int  # How many more fit.
    stopped_by: str | None  # None if the search ended at its limit.


class Spread(msgspec.Struct):
    namespace: str
    group: str
    keys: list[str]  # Node labels, the outermost first.
    counts: dict[str, int]  # The members that have a node, by those labels' values joined with "/".


class Outcome(msgspec.Struct):
    pods: list[Placement]  # Every pod that needed a node.
    evictions: list[Eviction]
    loss: Loss | None
    headroom: Headroom | None
    notes: list[str]
    spreads: list[Spread] = []

    @property
    def pending(self) -> list[Placement]:
        return [each for each in self.pods if each.node is None]

    def pending_by_cause(self) -> list[list[Placement]]:
        """Pods of one group that wait for one reason, largest set first."""
        sets: dict[tuple[str, str, str], list[Placement]] = {}
        for each in self.pending:
            alone = each.group.startswith("Pod ")
            sets.setdefault((each.namespace, "" if alone else each.group, each.message), []).append(each)
        return sorted(sets.values(), key=len, reverse=True)
