"""What a plugin may ask of the scheduler that runs it."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from moorage.cluster.groups import Group
from moorage.cluster.nodes import Mask, Nodes
from moorage.cluster.tally import Tally
from moorage.framework.finding import Finding, Move
from moorage.framework.hold import Hold
from moorage.framework.preemption import Victims
from moorage.framework.status import Status
from moorage.framework.together import Together
from moorage.model.pod import Pod


class Scheduler(Protocol):
    """A plugin's `self.scheduler`. Every call returns at once; what needs I/O is carried out afterwards.

    What a hook asks for while a node is being chosen joins the plan, and happens only if that is applied.
    """

    @property
    def now(self) -> float:
        """Seconds since 1970. Use it rather than the system's clock, which tests and `simulate` replace."""

    @property
    def profile(self) -> str:
        """The `schedulerName` that this instance of the plugin serves."""

    @property
    def namespace(self) -> str:
        """Where the scheduler keeps objects of its own: `leaderElection.resourceNamespace`."""

    @property
    def ignored_resources(self) -> Collection[str]:
        """The resources that extenders account for themselves, by `ignoredByScheduler`."""

    def enforces(self, resource: str) -> bool:
        """Whether a filter of the profile keeps each node's requests for it within the node's allocatable."""

    def when_applied(self, action: Callable[[], object]) -> None:
        """Run a side effect only if the plan that is being made is applied. Outside an attempt, run it soon."""

    def after(self, seconds: float, key: Hashable, action: Callable[[], object]) -> None:
        """Run the action then, by `now`. It replaces what this plugin has set under the same key."""

    def refusal(self, pod: Pod, node_name: str) -> Status | None:
        """Why the profile's filters refuse the pod on that node, if they do. It sees any trial under way."""

    def refused_by_others(self, pod: Pod, nodes: Nodes) -> Mask:
        """Which of the nodes the other plugins' filters refuse the pod. Holds are left out of account."""

    def verdict(self, pod: Pod) -> Status | None:
        """Why a `pre_filter` refuses the pod on all nodes at once, if one does."""

    def may_use(self, pod: Pod, nodes: Nodes) -> Mask:
        """The nodes that are not refused by a filter to which no other pod matters."""

    def together(self, pod: Pod) -> Together | None:
        """The waiting pods that must be placed with it, as the profile's plugins name them."""

    def outranks(self, pod: Pod, others: Sequence[Pod]) -> bool:
        """Whether a plugin of the profile says that the pod could take their room once they ran."""

    def in_queue_order(self, keys: Iterable[str]) -> Iterator[Pod]:
        """Those of these pods that wait in the queue, first the one that would be tried first."""

    def rank_again(self, lanes: Iterable[Hashable] | None = None) -> None:
        """These lanes' ranks have changed. With None, any pod may also belong in another lane."""

    def activate(self, pod: Pod) -> None:
        """Try a waiting pod again now, with no backoff."""

    def allow(self, pod: Pod) -> None:
        """End the wait that this plugin's `permit` began."""

    def reject(self, pod: Pod, reason: str) -> None:
        """Refuse a pod that waits in `permit`, and free its room."""

    def hold(
        self,
        pod: Pod,
        node_name: str,
        seconds: float | None,
        *,
        applies_to: Callable[[Pod], bool] | None = None,
        claimed_by: Group | None = None,
    ) -> None:
        """Keep room for this pod until a pod of its name is placed, or the time is up. See `Hold`.

        Holds that share one `applies_to` function cost as much as one, so pass the same function every time.
        """

    def hold_resources(
        self,
        key: str,
        node_name: str,
        amounts: Mapping[str, int],
        seconds: float | None,
        *,
        priority: int = 0,
        applies_to: Callable[[Pod], bool] | None = None,
        claimed_by: Group | None = None,
    ) -> None:
        """Like `hold`, where there is no pod yet. Choose a key that no pod can have, such as `team/job:n1`."""

    def find_room(
        self,
        like: Sequence[Pod],
        amounts: Mapping[str, int],
        nodes: Nodes,
        *,
        below_priority: float = -math.inf,
    ) -> dict[str, dict[str, int]]:
        """By node, as much of these amounts as is free or soon will be, where any pod of `like` may run.

        The room of pods below that priority counts as free.
        """

    def capacity_for(
        self, requests: Mapping[str, int], nodes: Nodes, *, below_priority: float = -math.inf
    ) -> float:
        """At most how many pods with these requests the nodes have room for, counted as by `find_room`."""

    def release(self, key: str) -> None:
        """End the hold with this key, if there is one."""

    def holds(self) -> list[Hold]:
        """The holds that this plugin has made and that have not ended."""

    def held_node(self, key: str) -> str:
        """The node of the hold with this key, whoever made it, or ""."""

    def held_members(self, pod: Pod) -> Tally:
        """On each node, the absent members of the pod's group whose holds apply to it."""

    def held_against(self, pod: Pod, nodes: Nodes) -> list[Pod]:
        """The pods for which room on these nodes is held that `pod` may not take, as they would be there."""

    def find_victims(
        self,
        pod: Pod,
        candidates: Nodes,
        below_priority: float,
        *,
        only: Callable[[Pod], bool] | None = None,
        compare: int = 100,
    ) -> Victims | Status:
        """The cheapest way to make room on one of the candidates, or why there is none.

        Pods below that priority may go, and those that plugins offer, unless `only` or a plugin spares them.
        The `compare` most promising nodes are compared, and more while each breaks a budget.
        """

    def breaking_budgets(self, victims: Iterable[Pod]) -> set[str]:
        """The keys of those that would break a budget or a guard, were all evicted in this order."""

    def nominate(self, pod: Pod, node_name: str) -> None:
        """From `post_filter`: hold that node for the pod, and try it first. A refusal ends it unless renewed."""

    def nominated_node(self, pod: Pod) -> str:
        """The node that the pod is nominated for, or ""."""

    def nominees(self, node_name: str = "") -> list[Pod]:
        """The pods that are nominated for the node or, with no name, for any."""

    def evict(self, victim: Pod, preemptor: Pod, *, breaks_budget: bool = False) -> None:
        """Have the victim deleted. From `post_filter`, that happens only if the preemptor would then fit.

        If the eviction fails, the preemptor loses its nomination and is told why.
        """

    def being_evicted(self) -> list[Pod]:
        """The pods of which `is_evicting` holds."""

    def is_evicting(self, pod: Pod) -> bool:
        """Whether the pod's eviction is under way, though it does not show as terminating yet."""

    def next_move(self, group: Group, may_move: Callable[[Pod], bool]) -> tuple[Finding, Move] | None:
        """A move that lessens the group's worst finding that can be, and worsens none that is as bad."""

    def log_error(self, message: str) -> None:
        """Tell the administrator of a trouble that is no single pod's."""

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        """Put a warning event on the pod. `reason` is one CamelCase word."""

    def inform(self, pod: Pod, reason: str, note: str) -> None:
        """Put a normal event on the workload that owns the pod, or on the pod if none does."""
