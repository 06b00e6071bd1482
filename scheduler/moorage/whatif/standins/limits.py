"""What the API server would refuse to make: a pod past a LimitRange or a ResourceQuota, or whose claims are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.model.pod import Pod
from moorage.model.pod_spec import Container, PodStatus, Resources
from moorage.model.quantity import parse_all, whole_units
from moorage.model.requests import effective_requests
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.standins.objects import Limit, LimitRange, QuotaScope, StandInClaim, StandInQuota

_MUST_BE_STATED = {f"{side}{name}" for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}


class Limits:
    def __init__(self, inventory: Inventory) -> None:
        self._ranges: dict[str, list[tuple[str, Limit]]] = defaultdict(list)  # By namespace, as is the next.
        self._quotas: dict[str, list[StandInQuota]] = defaultdict(list)
        self._used: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for manifest in inventory.of(LimitRange.kind):
            self._ranges[manifest.namespace] += [
                (manifest.name, each) for each in manifest.decode(LimitRange).spec.limits
            ]
        for manifest in inventory.of(StandInQuota.kind):
            manifest.check_amounts()
            self._quotas[manifest.namespace].append(manifest.decode(StandInQuota))

    def count_pod(self, pod: Pod, sign: int) -> None:
        for quota in () if pod.finished else self._quotas_of(pod):
            self._used[pod.namespace, quota.name].update(
                {name: sign * each for name, each in _charges(pod).items()}
            )

    def count_claim(self, claim: StandInClaim) -> None:
        for quota in self._quotas.get(claim.namespace, ()):
            self._used[claim.namespace, quota.name].update(_claim_charges([claim]))

    def refusal(self, pod: Pod, claims: Iterable[StandInClaim]) -> str:
        """Why the pod, or its new claims, would be refused, or ""."""
        return next(self._out_of_range(pod), "") or next(self._over_quota(pod, claims), "")

    def _out_of_range(self, pod: Pod) -> Iterator[str]:
        for container in (*pod.spec.containers, *pod.spec.init_containers):
            requests, limits = parse_all(container.resources.requests), parse_all(container.resources.limits)
            for name in (name for name in limits if requests.get(name, 0) > limits[name]):
                yield f"container {container.name} requests more {name} than its limit"
            for range_name, limit in self._ranges.get(pod.namespace, ()):
                if limit.type == "Container":
                    yield from _beyond(range_name, limit, requests, limits)
        for range_name, limit in self._ranges.get(pod.namespace, ()):
            if limit.type == "Pod":
                yield from _beyond(range_name, limit, pod.requests, _limits(pod), in_units=True)

    def _over_quota(self, pod: Pod, claims: Iterable[StandInClaim]) -> Iterator[str]:
        for quota in self._quotas_of(pod):
            used, charges = self._used[pod.namespace, quota.name], _charges(pod) | _claim_charges(claims)
            for name, hard in quota.spec.hard.items():
                if name in _MUST_BE_STATED and not _is_stated(pod, name):
                    yield f"ResourceQuota {quota.name} needs each container to state {name}"
                if charges.get(name) and used[name] + charges[name] > whole_units(
                    hard, name.rpartition(".")[2]
                ):
                    yield f"ResourceQuota {quota.name} allows no more than {hard} of {name}"

    def _quotas_of(self, pod: Pod) -> Iterator[StandInQuota]:
        for quota in self._quotas.get(pod.namespace, ()):
            scopes = (
                *(QuotaScope(scope_name=each) for each in quota.spec.scopes),
                *quota.spec.scope_selector.match_expressions,
            )
            if all(_is_in(scope, pod) for scope in scopes):
                yield quota


def _beyond(
    name: str, limit: Limit, requests: dict[str, int], limits: dict[str, int], in_units: bool = False
) -> Iterator[str]:
    least, most = (
        {key: whole_units(value, key) for key, value in each.items()} if in_units else parse_all(each)
        for each in (limit.min, limit.max)
    )
    for resource in (each for each in most if max(limits.get(each, 0), requests.get(each, 0)) > most[each]):
        yield f"LimitRange {name} allows a {limit.type.lower()} at most {limit.max[resource]} of {resource}"
    for resource in (each for each in least if requests.get(each, 0) < least[each]):
        yield f"LimitRange {name} demands of a {limit.type.lower()} at least {limit.min[resource]} of {resource}"


def _charges(pod: Pod) -> dict[str, int]:
    by_side = {
        f"{side}.{name}": amount
        for side, each in (("requests", pod.requests), ("limits", _limits(pod)))
        for name, amount in each.items()
    }
    return {"pods": 1, "count/pods": 1, **pod.requests, **by_side}


def _claim_charges(claims: Iterable[StandInClaim]) -> Counter[str]:
    charges = Counter[str]()
    for claim in claims:
        size = whole_units(claim.spec.resources.requests.get("storage", 0))
        for prefix in ("", f"{claim.spec.storage_class_name}.storageclass.storage.k8s.io/"):
            charges.update({f"{prefix}persistentvolumeclaims": 1, f"{prefix}requests.storage": size})
        charges["count/persistentvolumeclaims"] += 1
    return charges


def _limits(pod: Pod) -> dict[str, int]:
    """Added up as requests are."""

    def swapped(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(each, resources=Resources(requests=each.resources.limits)) for each in containers
        )

    spec = pod.spec
    whole = spec.resources and Resources(requests=spec.resources.limits)
    spec = replace(
        spec,
        containers=swapped(spec.containers),
        init_containers=swapped(spec.init_containers),
        resources=whole,
    )
    return effective_requests(spec, PodStatus(), {})


def _is_stated(pod: Pod, name: str) -> bool:
    side, _, resource = name.rpartition(".")
    parts = [pod.spec.resources] if pod.spec.resources else [each.resources for each in pod.spec.containers]
    return all(resource in (each.limits if side == "limits" else each.requests) for each in parts)


def _is_in(scope: QuotaScope, pod: Pod) -> bool:
    if scope.scope_name == "PriorityClass":
        name = pod.spec.priority_class_name
        return {"In": name in scope.values, "NotIn": name not in scope.values, "Exists": bool(name)}.get(
            scope.operator, not name
        )
    asks = "cpu" in pod.requests or "memory" in pod.requests
    return {"BestEffort": not asks, "NotBestEffort": asks, "NotTerminating": True}.get(
        scope.scope_name, False
    )
