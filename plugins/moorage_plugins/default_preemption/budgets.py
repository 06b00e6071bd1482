"""PodDisruptionBudgets, which preemption takes as a wish and not as a bar."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

from moorage import (
    Fields,
    Index,
    Kind,
    LabelSelector,
    Object,
    Pod,
    PodSelector,
    Scheduler,
    SelectorMap,
    Watch,
)


class BudgetSpec(Fields):
    selector: LabelSelector | None = None


class BudgetStatus(Fields):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, Any] = {}


class Budget(Object):
    kind: ClassVar[Kind] = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Budgets(Index):
    def __init__(self) -> None:
        self._keys: SelectorMap[str] = SelectorMap()
        self._chosen: dict[str, dict[str, Pod]] = {}  # By budget, the victims chosen since it last changed.
        self._lost: dict[str, int] = {}  # How many of those were then evicted.

    def spend(self, victim: Pod) -> None:
        """A budget's status lags, and meanwhile a burst of preemptors must not each use the same allowance."""
        for key in self._keys.selecting(victim):
            if victim.name not in self.cluster.all(Budget)[key].status.disrupted_pods:
                self._chosen.setdefault(key, {})[victim.key] = victim

    def count_losses(self, scheduler: Scheduler) -> None:
        """A chosen victim may stay: its eviction failed, or the plan was only a rehearsal."""

        def is_lost(victim: Pod) -> bool:
            now = self.cluster.pods.get(victim.key)
            return now is None or now.uid != victim.uid or now.terminating or scheduler.is_evicting(now)

        self._lost = {key: sum(map(is_lost, victims.values())) for key, victims in self._chosen.items()}

    def guarded(self, pods: Iterable[Pod]) -> set[str]:
        """The keys of those that would break a budget, were all of the pods evicted in this order."""
        guarded: set[str] = set()
        spent: Counter[str] = Counter()
        for pod in pods if len(self._keys) else ():
            for key in self._keys.selecting(pod):
                status = self.cluster.all(Budget)[key].status
                if pod.name not in status.disrupted_pods:  # Those are paid for already.
                    spent[key] += 1
                    if spent[key] + self._lost.get(key, 0) > status.disruptions_allowed:
                        guarded.add(pod.key)
        return guarded

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Budget, self._changed)

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old is not None:
            self._keys.discard(old.key)
            self._chosen.pop(old.key, None)
        # As in kube-scheduler, an empty selector guards nothing here.
        if new is not None and new.spec.selector and new.spec.selector.selector.requirements:
            self._keys.put(new.key, PodSelector(new.spec.selector.selector, frozenset([new.namespace])))
