"""How much a namespace's ResourceQuotas let its seats keep. A seat has no pod that admission could have checked."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from moorage import Fields, Kind, Object, Pod, whole_units


class Scope(Fields):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Fields):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Fields):
    hard: dict[str, str | int | float] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Fields):
    used: dict[str, str | int | float] = {}


class ResourceQuota(Object):
    kind: ClassVar[Kind] = Kind("v1", "ResourceQuota", "resourcequotas")
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()

    def covers(self, pod: Pod) -> bool:
        selected = self.spec.scope_selector.match_expressions if self.spec.scope_selector else ()
        return all(
            _is_in(each, pod) for each in (*(Scope(scope_name=name) for name in self.spec.scopes), *selected)
        )


class Charge(NamedTuple):
    line: tuple[str, str]  # A quota's key, and one of the names in its `hard`.
    amount: int
    growth: int  # The part that the seat's former pod did not take.


class Quotas:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[str, ResourceQuota]] = {}
        self._amounts: Counter[tuple[str, str]] = Counter()  # Of all seats, as is the next.
        self._growth: Counter[tuple[str, str]] = Counter()

    def changed(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        if new is not None:
            self._by_namespace.setdefault(new.namespace, {})[new.name] = new
        elif old is not None:
            del self._by_namespace[old.namespace][old.name]
            if not self._by_namespace[old.namespace]:
                del self._by_namespace[old.namespace]

    def take(self, seat: Pod, former: Pod | None) -> list[Charge] | None:
        """None if the quotas do not allow the seat.

        `used` may or may not still count the former pods. So the seats must be within `hard` by themselves, and
        only what they have grown by is added to `used`.
        """
        charges = []
        for quota in self._by_namespace.get(seat.namespace, {}).values():
            had = dict(_usage(quota, former)) if former else {}
            for name, amount in _usage(quota, seat):
                charge = Charge((quota.key, name), amount, max(amount - had.get(name, 0), 0))
                hard, used = (
                    whole_units(each.get(name, 0), _resource(name))
                    for each in (quota.spec.hard, quota.status.used)
                )
                if self._amounts[charge.line] + amount > hard:
                    return None
                if charge.growth and used + self._growth[charge.line] + charge.growth > hard:
                    return None
                charges.append(charge)
        self._add(charges, 1)
        return charges

    def give_back(self, charges: Iterable[Charge]) -> None:
        self._add(charges, -1)

    def _add(self, charges: Iterable[Charge], sign: int) -> None:
        for line, amount, growth in charges:
            self._amounts[line] += sign * amount
            self._growth[line] += sign * growth
            if not self._amounts[line]:
                del self._amounts[line], self._growth[line]


def _usage(quota: ResourceQuota, pod: Pod) -> Iterator[tuple[str, int]]:
    """A limit is at least its request, so a quota on limits bounds the requests too."""
    for name in quota.spec.hard if quota.covers(pod) else ():
        if amount := 1 if _resource(name) == "pods" else pod.requests.get(_resource(name), 0):
            yield name, amount


def _resource(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def _is_in(scope: Scope, pod: Pod) -> bool:
    match scope.scope_name:
        case "PriorityClass":
            name = pod.spec.priority_class_name
            has = name in scope.values if scope.operator in ("In", "NotIn") else bool(name)
            return has == (scope.operator in ("In", "Exists"))
        case "BestEffort" | "NotBestEffort":
            return pod.requests.keys().isdisjoint(("cpu", "memory")) == (scope.scope_name == "BestEffort")
        case "CrossNamespacePodAffinity":
            kinds = (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity)
            terms = [
                term
                for each in kinds
                for term in (*each.required, *(one.pod_affinity_term for one in each.preferred))
            ]
            return any(term.namespaces or term.namespace_selector is not None for term in terms)
    return scope.scope_name == "NotTerminating"  # A StatefulSet's pods cannot have a deadline.
