"""PodDisruptionBudgets, which preemption takes as a wish and not as a bar."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

from moorage import Fields, Index, Kind, LabelSelector, Object, Pod, PodSelector, SelectorMap, Watch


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
        self._unseen: dict[str, set[str]] = {}  # By budget, the UIDs of victims since it last changed.

    def spend(self, victim: Pod) -> None:
        """A budget's status lags, and meanwhile a burst of preemptors must not each use the same allowance."""
        for key in self._keys.selecting(victim):
            if victim.name not in self.cluster.all(Budget)[key].status.disrupted_pods:
                self._unseen.setdefault(key, set()).add(victim.uid)

    def guarded(self, pods: Iterable[Pod]) -> set[str]:
        """The keys of those that would break a budget, were all of the pods evicted in this order."""
        guarded: set[str] = set()
        spent: Counter[str] = Counter()
        for pod in pods if len(self._keys) else ():
            for key in self._keys.selecting(pod):
                status = self.cluster.all(Budget)[key].status
                if pod.name not in status.disrupted_pods:  # Those are paid for already.
                    unseen = self._unseen.get(key, ())
                    spent[key] += pod.uid not in unseen  # It is there if its eviction failed.
                    if spent[key] + len(unseen) > status.disruptions_allowed:
                        guarded.add(pod.key)
        return guarded

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Budget, self._changed)

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old is not None:
            self._keys.discard(old.key)
            self._unseen.pop(old.key, None)
        # As in kube-scheduler, an empty selector guards nothing here.
        if new is not None and new.spec.selector and new.spec.selector.selector.requirements:
            self._keys.put(new.key, PodSelector(new.spec.selector.selector, frozenset([new.namespace])))
