"""What a request for capacity takes of a device, by the device's request policies. Amounts are in thousandths."""

from collections.abc import Mapping
from typing import Any

from moorage_plugins.dynamic_resources.objects import DeviceSpec, thousandths

Requested = tuple[tuple[str, int], ...]


def capacity_of(device: DeviceSpec, name: str) -> int:
    return thousandths(device.capacity[name].get("value", 0))


def share_for(device: DeviceSpec, requested: Requested) -> dict[str, int] | None:
    """None if the device could never serve it. Empty for a device that is only allocated whole."""
    asked = dict(requested)
    if not asked.keys() <= device.capacity.keys():
        return None
    if not device.allow_multiple_allocations:
        return {} if all(amount <= capacity_of(device, name) for name, amount in requested) else None
    share = {}
    for name, entry in device.capacity.items():
        whole = capacity_of(device, name)
        amount = _by_policy(entry.get("requestPolicy") or {}, asked.get(name), whole)
        if amount is None or amount > whole:
            return None
        share[name] = amount
    return share


def _by_policy(policy: Mapping[str, Any], asked: int | None, whole: int) -> int | None:
    """Rounded up to the next amount that the policy allows."""
    if asked is None:
        return thousandths(policy["default"]) if "default" in policy else whole
    if valid := policy.get("validValues"):
        return min((each for each in map(thousandths, valid) if each >= asked), default=None)
    bounds = {name: thousandths(each) for name, each in (policy.get("validRange") or {}).items()}
    least, step = bounds.get("min", 0), bounds.get("step") or 1
    amount = least + -(-max(asked - least, 0) // step) * step
    return amount if amount <= bounds.get("max", amount) else None


def quantity_text(amount: int) -> str:
    units = (("Gi", 1000 * 2**30), ("Mi", 1000 * 2**20), ("", 1000), ("m", 1))
    return next(f"{amount // size}{unit}" for unit, size in units if amount % size == 0) if amount else "0"
