"""What a hook answers when it does not simply agree. Agreement is None."""

from dataclasses import dataclass
from enum import Enum


class Code(Enum):
    UNSCHEDULABLE = "Unschedulable"
    UNRESOLVABLE = "UnschedulableAndUnresolvable"
    PENDING = "Pending"
    ERROR = "Error"
    SKIP = "Skip"
    WAIT = "Wait"


@dataclass(frozen=True, slots=True)
class Status:
    """Make one with the method that is named after it."""

    code: Code
    reason: str = ""
    seconds: float = 0
    shown_as: str = ""  # The reason of the pod's condition, in the place of Unschedulable.

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"a reason must be text, not {type(self.reason).__name__}")
        if not self.reason.isascii():  # Half a surrogate pair cannot be written as JSON.
            object.__setattr__(self, "reason", self.reason.encode(errors="backslashreplace").decode())

    @classmethod
    def unschedulable(cls, reason: str) -> "Status":
        """The pod does not fit now. It waits for an event that may help, and serves its backoff."""
        return cls(Code.UNSCHEDULABLE, reason)

    @classmethod
    def unresolvable(cls, reason: str) -> "Status":
        """Like `unschedulable`, and evicting pods would not help."""
        return cls(Code.UNRESOLVABLE, reason)

    @classmethod
    def held_back(cls, shown_as: str, reason: str) -> "Status":
        """From `pre_filter`: a policy holds the pod, so no autoscaler should add a node. `shown_as` is one word."""
        return cls(Code.UNRESOLVABLE, reason, shown_as=shown_as)

    @classmethod
    def pending(cls, reason: str) -> "Status":
        """Something outside must act now. When it has, the pod is tried at once, with no backoff."""
        return cls(Code.PENDING, reason)

    @classmethod
    def error(cls, reason: str) -> "Status":
        """The attempt failed. It is made again after a backoff, with no event needed."""
        return cls(Code.ERROR, reason)

    @classmethod
    def skip(cls) -> "Status":
        """From `pre_filter`, `pre_score` or `bind`: this plugin has nothing to do for this pod."""
        return SKIP

    @classmethod
    def wait(cls, seconds: float) -> "Status":
        """From `permit`: keep the pod's room until `Scheduler.allow`, `Scheduler.reject` or the time-out."""
        return cls(Code.WAIT, seconds=max(0, float(seconds)))


SKIP = Status(Code.SKIP)
