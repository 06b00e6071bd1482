"""PodDisruptionBudgets. Preemption avoids breaking them, but does so if there is no other way."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from moorage.cluster.cluster import Index
from moorage.cluster.matching import PodSelector, SelectorMap
from moorage.cluster.watch import Watch
from moorage.model.meta import Fields, Kind, Object
from moorage.model.pod import Pod
from moorage.model.quantity import share_of
from moorage.model.selectors import LabelSelector

# A victim's budgets must not make its preemptor too costly. A pod that would take more units of work than this to
# match against them counts as guarded, which its owner could also have by one small budget.
MAX_MATCHING = 100
UNMATCHED = ""  # Stands for such a pod's budgets.


class _TooManyBudgets(Exception):
    pass


class BudgetSpec(Fields):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Fields):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, Any] = {}


class Budget(Object):
    kind: ClassVar[Kind] = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def must_stay(self, expected: int) -> int:
        """How many healthy pods it demands, of that many. One that sets neither field allows no eviction."""
        if self.spec.max_unavailable is not None:
            return max(expected - share_of(self.spec.max_unavailable, expected, math.ceil), 0)
        return (
            expected
            if self.spec.min_available is None
            else share_of(self.spec.min_available, expected, math.ceil)
        )


class Budgets(Index):
    """A budget's status lags behind evictions, so those made since it last changed are counted here."""

    def __init__(self) -> None:
        self._keys: SelectorMap[str] = SelectorMap()
        self._evicted: dict[str, set[str]] = {}  # By budget, the UIDs of those victims.

    def __len__(self) -> int:
        return len(self._keys)

    def charged_for(self, pod: Pod) -> list[str]:
        """The keys of the budgets that the pod's eviction would count against."""
        try:
            keys = self._keys.selecting(pod, self._spend)
        except _TooManyBudgets:
            return [UNMATCHED]
        budgets = self.cluster.all(Budget)
        return [key for key in keys if pod.name not in budgets[key].status.disrupted_pods]

    def allowed(self, key: str) -> int:
        if key == UNMATCHED:
            return 0
        return self.cluster.all(Budget)[key].status.disruptions_allowed - len(self._evicted.get(key, ()))

    def _spend(self, units: int) -> None:
        if units > MAX_MATCHING:
            raise _TooManyBudgets
        self.cluster.spend(units, "the search for victims")

    def charge(self, victim: Pod) -> None:
        for key in self.charged_for(victim):
            if key != UNMATCHED:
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
