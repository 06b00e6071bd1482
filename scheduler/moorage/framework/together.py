"""What a plugin answers when a pod must not be placed alone."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from moorage.framework.status import Status
from moorage.model.pod import Pod
from moorage.model.selectors import Selector


@dataclass(frozen=True)
class Together:
    """Waiting pods that are placed in one attempt, of which either `needed` get a node or none does."""

    name: str  # For messages, as in "gang train".
    pods: Sequence[Pod]  # In the order in which to try them. The pod that was asked about is among them.
    needed: int
    _: KW_ONLY
    refusal: Status | None = None  # Tell them all this, and try nothing.
    within: Sequence[Selector] | None = None  # Sets of nodes, best first. All must go to one of them.
    partly_bound: bool = False  # At start-up such a set goes first within its priority.
