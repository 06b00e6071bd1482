"""Room on a node that is promised to someone who is not there yet."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.cluster.groups import Group
from moorage.model.pod import Pod


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    """There is one for each pod key. It is not scored, and cannot be evicted."""

    pod: Pod  # As it would be on the node. For resources alone, a stand-in that requests them.
    owner: str = ""  # The plugin that made it, or "" for the engine.
    until: float | None = None
    applies_to: Callable[[Pod], bool] | None = None  # Who must stay off. None: equal or lower priorities.
    claimed_by: Group | None = None  # Its members may use the room, besides the pod that has the hold's key.
    shown: bool = False  # It is a nomination, which the pod's `nominatedNodeName` shows.
    up_to_priority: int | None = (
        None  # In the place of its pod's, if the victims of a nomination were higher.
    )
