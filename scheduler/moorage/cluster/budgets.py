"""PodDisruptionBudgets. Preemption avoids breaking them, but does so if there is no other way."""

from collections.abc import Iterable
from typing import Any, ClassVar

from moorage.cluster.cluster import Index
from moorage.cluster.matching import PodSelector, SelectorMap
from moorage.cluster.watch import Watch
from moorage.model.meta import Fields, Kind, Object
from moorage.model.pod import Pod
from moorage.model.selectors import LabelSelector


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
    """A budget's status lags behind evictions, so those made since it last changed are counted here."""

    def __init__(self) -> None:
        self._keys: SelectorMap[str] = SelectorMap()
        self._evicted: dict[str, set[str]] = {}  # By budget, the UIDs of those victims.

    def __len__(self) -> int:
        return len(self._keys)

    def charged_for(self, pod: Pod) -> list[str]:
        """The keys of the budgets that the pod's eviction would count against."""
        budgets = self.cluster.all(Budget)
        return [
            key for key in self._keys.selecting(pod) if pod.name not in budgets[key].status.disrupted_pods
        ]

    def allowed(self, key: str) -> int:
        return self.cluster.all(Budget)[key].status.disruptions_allowed - len(self._evicted.get(key, ()))

    def charge(self, victim: Pod) -> None:
        for key in self.charged_for(victim):
            self._evicted.setdefault(key, set()).add(victim.uid)

    def refund(self, victim: Pod) -> None:
        """Its eviction has failed."""
        for key in self.charged_for(victim):
            self._evicted.get(key, set()).discard(victim.uid)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Budget, self._changed)

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old is not None:
            self._keys.discard(old.key)
            self._evicted.pop(old.key, None)
        if new is not None and new.spec.selector:  # An empty selector guards the whole namespace.
            self._keys.put(new.key, PodSelector(new.spec.selector.selector, frozenset([new.namespace])))
