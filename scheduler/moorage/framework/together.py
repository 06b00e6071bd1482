"""What a plugin answers when a pod must not be placed alone."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TypeVar

from moorage.framework.status import Code, Status
from moorage.model.pod import Pod
from moorage.model.selectors import Selector

T = TypeVar("T")

_REFUSALS = (Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.PENDING, Code.ERROR)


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

    def __post_init__(self) -> None:
        if not isinstance(self.needed, Integral) or (self.needed < 1 and self.refusal is None):
            raise ValueError(f"needed must be a whole number of 1 or more, not {self.needed!r}")
        if self.refusal is not None and not (
            isinstance(self.refusal, Status) and self.refusal.code in _REFUSALS
        ):
            raise TypeError("refusal must be None or a Status that refuses")
        object.__setattr__(self, "name", str(self.name))
        object.__setattr__(self, "pods", _all_of(Pod, "pods", self.pods))
        if self.within is not None:
            object.__setattr__(self, "within", _all_of(Selector, "within", self.within))


def _all_of(kind: type[T], field: str, given: Iterable[T]) -> list[T]:
    items = list(given)
    for each in items:
        if not isinstance(each, kind):
            raise TypeError(f"{field} must hold {kind.__name__} objects, not {type(each).__name__}")
    return items
