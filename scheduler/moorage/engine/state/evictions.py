"""Victims of preemption, from the decision to evict them until they are gone, and who is waiting for that."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from moorage.cluster.budgets import Budgets
from moorage.cluster.cluster import Cluster
from moorage.engine.clock import Clock
from moorage.engine.commands import Evict
from moorage.engine.outbox import Outbox
from moorage.engine.state.assumptions import Assumptions
from moorage.engine.state.draft import Eviction
from moorage.model.pod import Pod

# A pod still there this long after its deletion was due is stuck. Nobody waits for it, or evicts it again.
STUCK_SECONDS = 300
# How long a victim whose eviction was refused is left alone. It doubles with each refusal.
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 5, 300


class FailedEviction(NamedTuple):
    reason: str
    wait: float
    retry_at: float


def cannot_evict(victim: Pod, preemptor: Pod | None, reason: str) -> str:
    """For the preemptor's owner, who may have no right to another namespace's names. The reason may hold them too."""
    if preemptor is not None and preemptor.namespace == victim.namespace:
        return f"cannot evict pod {victim.key}: {reason}"
    return f"cannot evict a pod of another namespace on {victim.node_name}; the scheduler's log says why"


class Evictions:
    def __init__(
        self,
        cluster: Cluster,
        assumptions: Assumptions,
        clock: Clock,
        outbox: Outbox,
        activate: Callable[[str], None],
        admitted: Container[str],
    ) -> None:
        self.budgets: Budgets | None = None  # They are watched only if some plugin has a `post_filter`.
        self._cluster, self._assumptions, self._clock, self._outbox = cluster, assumptions, clock, outbox
        self._activate, self._admitted = activate, admitted
        self._under_way: dict[str, Evict] = {}  # Until the watch shows the victim terminating.
        self._failed: dict[str, FailedEviction] = {}
        self._awaited: dict[str, set[str]] = {}  # By nominated pod, the keys of those that must go first.
        self._awaiting: dict[str, set[str]] = {}  # The reverse.

    def __contains__(self, key: str) -> bool:
        return key in self._under_way

    @property
    def under_way(self) -> list[Pod]:
        return [each.victim for each in self._under_way.values()]

    def is_leaving(self, pod: Pod) -> bool:
        """A pod that was only admitted counts too: nobody is evicted on the word of a review, which can be forged."""
        if pod.key in self._admitted:
            return True
        due = pod.metadata.deletion_timestamp
        return (
            pod.key in self._under_way if due is None else due.timestamp() + STUCK_SECONDS > self._clock.now
        )

    def leaving_for(self, key: str, node_name: str) -> list[Pod]:
        """The pods that are leaving that node, and those elsewhere that were evicted for the pod with this key."""
        pods = self._cluster.pods
        awaited = (pods[each] for each in self._awaited.get(key, ()) if each in pods)
        elsewhere = (each for each in awaited if each.node_name != node_name)
        return [each for each in (*self._cluster.pods_on(node_name), *elsewhere) if self.is_leaving(each)]

    def budgets_of(self, victim: Pod) -> list[str]:
        return [] if self.budgets is None else self.budgets.charged_for(victim)

    @property
    def any_failed(self) -> bool:
        return bool(self._failed)

    def recent_failure(self, victim: Pod) -> FailedEviction | None:
        failure = self._failed.get(victim.key)
        return failure if failure and failure.retry_at > self._clock.now else None

    def begin(self, eviction: Eviction) -> None:
        victim, preemptor = self._cluster.pods.get(eviction.victim.key), eviction.preemptor
        if (
            victim is None
            or victim.uid != eviction.victim.uid
            or victim.terminating
            or self.is_leaving(victim)
        ):
            return
        # A pod that waits in `permit` has not started, and need only lose its place.
        if not self._assumptions.reject(victim, eviction.plugin, f"preempted by pod {preemptor.key}"):
            command = self._under_way[victim.key] = Evict(victim, preemptor)
            self._outbox.send(command)
            if self.budgets is not None:
                self.budgets.charge(victim)

    def failed(self, command: Evict, reason: str) -> bool:
        """Whether the victim is still there, and so whether the failure matters."""
        victim = command.victim
        if self._under_way.get(victim.key) is not command:
            return False
        del self._under_way[victim.key]
        former = self._failed.get(victim.key)
        wait = min(2 * former.wait, LAST_RETRY_SECONDS) if former else FIRST_RETRY_SECONDS
        self._failed[victim.key] = FailedEviction(reason, wait, self._clock.now + wait)
        if self.budgets is not None:
            self.budgets.refund(victim)
        return True

    def settle(self, key: str) -> None:
        """The watch shows that the pod is terminating, finished or gone."""
        self._under_way.pop(key, None)
        self._failed.pop(key, None)

    def wake_when_gone(self, nominee: str, leaving: Iterable[str]) -> None:
        """Once the last of them is gone the room stands empty, so the nominated pod serves no backoff."""
        for key in self._awaited.pop(nominee, ()):
            self._awaiting[key].discard(nominee)
        if awaited := set(leaving):
            self._awaited[nominee] = awaited
            for key in awaited:
                self._awaiting.setdefault(key, set()).add(nominee)

    def left(self, key: str) -> None:
        """The pod takes up no room any more, or it was admitted and is now bound."""
        for nominee in self._awaiting.pop(key, ()):
            self._awaited[nominee].remove(key)
            if not self._awaited[nominee]:
                del self._awaited[nominee]
                self._activate(nominee)
