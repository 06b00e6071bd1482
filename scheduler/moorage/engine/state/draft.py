"""What plugins ask for during a try. It becomes part of a plan, or is dropped with the try."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorage.cluster.nodes import Nodes
from moorage.engine.decision import Decision
from moorage.model.pod import Pod


class Eviction(NamedTuple):
    victim: Pod
    preemptor: Pod
    plugin: str
    breaks_budget: bool = False


@dataclass(slots=True)
class RoomWanted:
    """The pod for which `post_filter` is running, and what the plugins have asked for on its behalf."""

    decision: Decision
    among: Nodes
    # By what was searched for, the nodes where no eviction helps. It outlasts a try that is begun again.
    useless: dict[Hashable, set[str]] | None
    obstacles: set[str]  # See `Decision.obstacles`. It outlasts the try too.
    node_name: str = ""
    evictions: list[Eviction] = field(default_factory=list)


@dataclass(slots=True)
class Draft:
    members: Container[str]  # The keys of the attempt's own pods, which are never its victims.
    size: int  # How many of them must be placed.
    actions: list[Callable[[], object]] = field(default_factory=list)
    room_wanted: RoomWanted | None = None
    budgets_used: dict[Hashable, int] = field(default_factory=dict)  # By the try's evictions so far.
    lost: set[str] = field(
        default_factory=set
    )  # The keys of the pods that those evictions have made useless.
    most_evicted_with: int = 0  # The size of the largest set met that is evicted whole.
    # If set, `find_victims` does not search. It notes here its plugin, its search and the candidate nodes.
    searches: list[tuple[str, Any, Nodes]] | None = None
