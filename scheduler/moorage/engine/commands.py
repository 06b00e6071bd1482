"""What the engine asks its driver to do. The engine itself performs no I/O."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.cluster.owners import Owner
from moorage.engine.decision import Decision
from moorage.framework.config.extenders import Extender
from moorage.framework.profile import Profile
from moorage.model.meta import OwnerReference
from moorage.model.node import Node
from moorage.model.pod import Pod

STILL_WAITING = "StillWaiting"  # The reason of an event that `explain` reads back.
LONG_SECONDS = 5  # How long a pod has waited by its first such event.


class Bind(Struct, frozen=True):
    """Run the profile's binding hooks, then answer with `Engine.bound` or `Engine.bind_failed`.

    `pod` is the assumed pod: it carries its node's name and the decision annotation.
    """

    pod: Pod
    node: Node
    profile: Profile
    attempts: int
    queued_at: float


class Proceed(Struct, frozen=True):
    """The binding that `Engine.prepared` held back may go on."""

    bind: Bind


class Proposal(Struct, frozen=True):
    """A way to preempt, as extenders are shown it."""

    node_name: str
    victims: list[Pod]
    broken_budgets: int


class CallExtenders(Struct, frozen=True, eq=False):
    """Have them filter and score the nodes, or else judge the plans. Answer with `Engine.extenders_answered`."""

    pod: Pod
    extenders: Sequence[Extender]
    nodes: Sequence[Node]
    plans: Sequence[Proposal] = ()


class Evict(Struct, frozen=True):
    """Mark the victim as disrupted and delete it. Answer with `Engine.eviction_failed` only if it stays."""

    victim: Pod
    preemptor: Pod


class Report(Struct, frozen=True):
    """Set the pod's nominated node and, if there is a `reason`, its `PodScheduled` condition to False.

    It replaces any report for this pod that is not yet sent. Write it on condition that the pod is still at
    `pod`'s resource version, so that it cannot land after a binding. On a conflict drop it: the engine asks
    again when it sees the newer version, if that still lacks it.
    """

    pod: Pod
    reason: str
    message: str
    nominated_node: str = ""


class Notify(Struct, frozen=True):
    """Record a Kubernetes event about the pod, or `about` an owner of it."""

    pod: Pod
    type: str
    reason: str
    action: str
    note: str
    profile: str
    about: OwnerReference | None = None


class Cancel(Struct, frozen=True):
    """The pod is gone, or bound elsewhere: stop its binding and drop its unsent report."""

    pod: Pod


class Confirm(Struct, frozen=True):
    """The watch shows the pod on its assumed node: a binding that is still being retried has succeeded."""

    pod: Pod


class ReadScale(Struct, frozen=True):
    """Get the owner's `scale` subresource, on a standby too. Answer with `Engine.scales.read`."""

    owner: Owner


class Problem(Struct, frozen=True):
    """Something for the log that belongs to no attempt, such as a hint that raised."""

    message: str


# A Decision asks for nothing. It is there for the log and the metrics.
Command = (
    Bind
    | Proceed
    | CallExtenders
    | Evict
    | Report
    | Notify
    | Cancel
    | Confirm
    | ReadScale
    | Problem
    | Decision
)
