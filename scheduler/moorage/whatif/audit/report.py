"""What an audit found. `Report` is also the JSON that `audit -o json` prints."""

import msgspec


class ListedMove(msgspec.Struct):
    pod: str
    origin: str = msgspec.field(name="from")
    to: str = ""


class ListedFinding(msgspec.Struct):
    kind: str
    severity: str
    namespace: str
    workload: str
    message: str
    moves: list[ListedMove]
    members: dict[str, dict[str, list[str]]]  # The names of its pods, by domain and then by node.


class Report(msgspec.Struct):
    findings: list[ListedFinding]
    nodes: int
    zones: int
    workloads: int
    notes: list[str]
