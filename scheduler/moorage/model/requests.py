"""A pod's effective requests: what it takes from a node at its hungriest moment.

Sums are made in thousandths and rounded once at the end, as Kubernetes does.
"""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.model.pod_spec import ClaimedResources, Container, PodSpec, PodStatus
from moorage.model.quantity import MAX_REQUEST, Quantity, amounts, parse_all

Milli = dict[str, int]

# For scoring, a container that asks for nothing is taken to use this much, so that such pods spread too.
NOMINAL: Milli = {"cpu": 100, "memory": 200 * 1024 * 1024 * 1000}


class _Granted(NamedTuple):
    """What the kubelet reports that the containers have."""

    by_container: dict[str, Milli]
    is_final: bool  # It will never grant the resize that the spec asks for.


_NO_REPORT = _Granted({}, False)


def effective_requests(spec: PodSpec, status: PodStatus, missing: Milli) -> dict[str, int]:
    """`missing` stands in for each resource that a container does not ask for."""
    total: Milli = {}
    granted = _granted(status)
    for container in spec.containers:
        _add(total, missing | _running_requests(container, granted))
    if spec.init_containers:
        _cover_start_up(total, spec, granted, missing)
    for claimed in status.node_allocatable_resource_claim_statuses:
        _add_claimed(total, claimed)
    pod_level = _pod_level(parse_all(spec.resources.requests)) if spec.resources else {}
    total.update(pod_level)
    if spec.overhead:
        _add(total, parse_all(spec.overhead))
    if pod_level and (status.resources or status.allocated_resources):
        _follow_pod_resize(total, pod_level, status)
    return {name: amount for name, amount in amounts(total, MAX_REQUEST).items() if amount}


def nominal_requests(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    """Containers share pod-level requests, so nothing stands in for a resource that any of them names."""
    missing = NOMINAL
    if spec.resources is not None and _pod_level(parse_all(spec.resources.requests)):
        named = [each.resources.requests for each in spec.containers + spec.init_containers] + [spec.overhead]
        missing = {
            name: amount for name, amount in NOMINAL.items() if not any(name in each for each in named)
        }
    return effective_requests(spec, status, missing)


def _cover_start_up(total: Milli, spec: PodSpec, granted: _Granted, missing: Milli) -> None:
    """Init containers run one at a time, each beside the sidecars that started before it."""
    sidecars: Milli = {}
    peak: Milli = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            _add(sidecars, missing | _running_requests(container, granted))
        else:
            step = missing | _running_requests(container, granted)
            # For a resource that only sidecars name, the running pod needs at least as much as any step.
            _raise_to(peak, {name: amount + sidecars.get(name, 0) for name, amount in step.items()})
    _add(total, sidecars)
    _raise_to(total, peak)


def _add_claimed(total: Milli, claimed: ClaimedResources) -> None:
    """Devices may take CPU or memory from the node, beyond what the containers ask for."""
    _add(total, _reported(claimed.resources))
    for each in claimed.mapping + claimed.overhead:
        parts = ((each.quantity, 1), (each.per_pod, 1), (each.per_container, len(claimed.containers)))
        for quantity, times in parts:
            _add(total, {name: amount * times for name, amount in _reported({each.name: quantity}).items()})


def _granted(status: PodStatus) -> _Granted:
    by_container: dict[str, Milli] = {}
    for reported in status.container_statuses + status.init_container_statuses:
        if reported.resources is not None:
            most = by_container.setdefault(reported.name, {})
            _raise_to(most, _reported(reported.resources.requests))
            _raise_to(most, _reported(reported.allocated_resources))
    return _Granted(by_container, _resize_is_infeasible(status)) if by_container else _NO_REPORT


def _running_requests(container: Container, granted: _Granted) -> Milli:
    """During a resize the larger of old and new counts, unless the kubelet will never grant the new."""
    requests = parse_all(container.resources.requests)
    if (reported := granted.by_container.get(container.name)) is None:
        return requests
    if granted.is_final:
        return reported
    _raise_to(requests, reported)
    return requests


def _follow_pod_resize(total: Milli, pod_level: Milli, status: PodStatus) -> None:
    """The same for the pod's own requests. What the status reports has the overhead in it."""
    reported = _reported(status.allocated_resources)
    _raise_to(reported, _reported(status.resources.requests if status.resources else {}))
    is_final = _resize_is_infeasible(status)
    for name in pod_level.keys() & reported.keys():
        total[name] = reported[name] if is_final else max(total[name], reported[name])


def _reported(quantities: Mapping[str, Quantity]) -> Milli:
    """The API server lets a status hold negative amounts. They must not make the whole pod unreadable."""
    return parse_all({name: amount for name, amount in quantities.items() if not str(amount).startswith("-")})


def _resize_is_infeasible(status: PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _pod_level(requests: Milli) -> Milli:
    return {
        name: amount
        for name, amount in requests.items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _add(total: Milli, more: Milli) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: Milli, floor: Milli) -> None:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
