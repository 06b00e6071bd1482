"""What is wrong with where a group's pods run, and the moves that mend it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from moorage.model.pod import Pod

# The kinds that the manual lists, worst first. Any other comes after them, within its severity.
KINDS = {
    "quorum-at-risk": "critical",
    "cap-exceeded": "critical",
    "single-domain": "warning",
    "uneven": "warning",
    "constraint-violated": "warning",
    "no-room-to-recover": "warning",
    "drain-blocked": "warning",
    "rules-ignored": "warning",
}


@dataclass(frozen=True)
class Finding:
    """One answer of the hook `findings`. To find moves, the engine tries each and asks the hook again."""

    kind: str
    message: str  # The figures, and what to do if moves cannot mend it.
    severity: Literal["critical", "warning"] = "warning"
    _: KW_ONLY
    pods: Sequence[
        Pod
    ] = ()  # Those at fault, the likeliest to be worth moving first. With none, nothing moves.
    keys: tuple[str, ...] = ()  # The node labels that it is about. With `kind` they tell it from others.
    excess: tuple[float, ...] = (1,)  # How bad it is. A move must lower this, or end the finding.
    cause: str = ""  # Of findings that share this and a pod, only the worst is reported.
    if_mendable: bool = False  # It is reported only if moves would lessen it, and as far as they can.

    def __post_init__(self) -> None:
        if self.severity not in ("critical", "warning"):
            raise ValueError(f"severity must be critical or warning, not {self.severity!r}")
        if not (isinstance(self.kind, str) and isinstance(self.message, str)):
            raise TypeError("a finding's kind and message must be text")
        if not (isinstance(self.keys, tuple) and isinstance(self.excess, tuple) and self.excess):
            raise TypeError("a finding's keys and excess must be tuples, and excess must not be empty")


class Move(NamedTuple):
    pod: Pod  # As it runs now.
    to: str


def place_in_order(kind: str, severity: str) -> tuple[bool, int]:
    return severity != "critical", list(KINDS).index(kind) if kind in KINDS else len(KINDS)
