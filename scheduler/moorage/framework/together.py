"""What a plugin answers when a pod must not be placed alone."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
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
    at_least: Sequence[
        tuple[Collection[str], int]
    ] = ()  # The keys of some pods, and how many of those are needed.
    close_by: Sequence[
        str
    ] = ()  # Node labels, narrowest first, of whose domains to use as few as free room allows.
    room: Mapping[str, int] = field(
        default_factory=dict
    )  # What must be free for them, their own requests included.
    # The plugin's own events cover all room that comes free, so those of the resource filters need not wake the pods.
    awaits_room: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.needed, Integral) or (self.needed < 1 and self.refusal is None):
            raise ValueError(f"needed must be a whole number of 1 or more, not {self.needed!r}")
        if self.refusal is not None and not (
            isinstance(self.refusal, Status) and self.refusal.code in _REFUSALS
        ):
            raise TypeError("refusal must be None or a Status that refuses")
        object.__setattr__(self, "name", str(self.name))
        object.__setattr__(self, "pods", _all_of(Pod, "pods", self.pods))
        parts = [(frozenset(_all_of(str, "at_least", keys)), int(number)) for keys, number in self.at_least]
        object.__setattr__(self, "at_least", parts)
        object.__setattr__(self, "close_by", _all_of(str, "close_by", self.close_by))
        object.__setattr__(self, "room", {str(name): int(amount) for name, amount in self.room.items()})
        if self.within is not None:
            object.__setattr__(self, "within", _all_of(Selector, "within", self.within))


def _all_of(kind: type[T], name: str, given: Iterable[T]) -> list[T]:
    items = list(given)
    for each in items:
        if not isinstance(each, kind):
            raise TypeError(f"{name} must hold {kind.__name__} objects, not {type(each).__name__}")
    return items
