"""What the installed plugins add to the core's idea of a group. `Groups` asks them in this order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage.model.meta import Metadata
from moorage.model.pod import Pod
from moorage.model.workloads import Workload


class Quorum(NamedTuple):
    """What a pod says about how many of its group's members may be lost."""

    size: int | None  # Of the group, where that is stated apart from its workloads' replicas.
    needs_majority: bool  # Whether the group stops working unless more than half of its members run.


class Grouping(NamedTuple):
    """The plugins' hooks `group_named_by`, `group_size_of` and `group_quorum_of`."""

    names: Sequence[Callable[[Metadata], tuple[str, str] | None]] = ()
    sizes: Sequence[Callable[[Pod], int | None]] = ()
    quorums: Sequence[Callable[[Pod, Sequence[Workload]], Quorum | None]] = ()
