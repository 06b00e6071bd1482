"""What a plugin may ask of the scheduler that runs it."""

from typing import Protocol

from moorage.cluster.nodes import Nodes
from moorage.framework.status import Status
from moorage.model.pod import Pod


class Scheduler(Protocol):
    """A plugin's `self.scheduler`. Every call returns at once; what needs I/O is carried out afterwards."""

    @property
    def now(self) -> float:
        """Seconds since 1970. Use it rather than the system's clock, which tests and `simulate` replace."""

    @property
    def profile(self) -> str:
        """The `schedulerName` that this instance of the plugin serves."""

    @property
    def namespace(self) -> str:
        """Where the scheduler keeps objects of its own: `leaderElection.resourceNamespace`."""

    def refusal(self, pod: Pod, node_name: str) -> Status | None:
        """Why the profile's filters refuse the pod on that node, if they do. It sees any trial under way."""

    def activate(self, pod: Pod) -> None:
        """Try a waiting pod again now, with no backoff."""

    def allow(self, pod: Pod) -> None:
        """End the wait that this plugin's `permit` began."""

    def reject(self, pod: Pod, reason: str) -> None:
        """Refuse a pod that waits in `permit`, and free its room."""

    def hold(self, pod: Pod, node_name: str, seconds: float) -> None:
        """Keep room for this pod from those of equal or lower priority, until a pod of its name is placed."""

    def release(self, key: str) -> None:
        """End the hold for the pod with this key, if there is one."""

    def held_against(self, pod: Pod, nodes: Nodes) -> list[Pod]:
        """The pods for which room on these nodes is held that `pod` may not take, as they would be there."""

    def nominate(self, pod: Pod, node_name: str) -> None:
        """From `post_filter`: hold that node for the pod, and try it first. A refusal ends it unless renewed."""

    def nominated_node(self, pod: Pod) -> str:
        """The node that the pod is nominated for, or ""."""

    def nominees(self, node_name: str) -> list[Pod]:
        """The pods that are nominated for the node."""

    def evict(self, victim: Pod, preemptor: Pod, *, breaks_budget: bool = False) -> None:
        """Have the victim deleted. If that fails, the preemptor loses its nomination and is told why."""

    def is_evicting(self, pod: Pod) -> bool:
        """Whether the pod's eviction is under way, though it does not show as terminating yet."""

    def log_error(self, message: str) -> None:
        """Tell the administrator of a trouble that is no single pod's."""

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        """Put a warning event on the pod. `reason` is one CamelCase word."""
