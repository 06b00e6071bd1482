"""A choice of devices, put as a claim's `status.allocation`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import msgspec

from moorage import Cluster, Node, NodeSelector
from moorage_plugins.dynamic_resources.capacity import quantity_text, share_for
from moorage_plugins.dynamic_resources.demand import Option
from moorage_plugins.dynamic_resources.objects import (
    AllocatedDevices,
    Allocation,
    ResourceClaim,
    Result,
)
from moorage_plugins.dynamic_resources.pools import Device
from moorage_plugins.support.device_classes import DeviceClass

Served = Sequence[tuple[Option, list[Device]]]


def allocation_of(
    cluster: Cluster, claim: ResourceClaim, served: Served, node: Node, now: float
) -> Allocation:
    results = tuple(_result(option, device) for option, devices in served for device in devices)
    must_wait = any(each.binding_conditions for each in results)
    return Allocation(
        devices=AllocatedDevices(results=results, config=_config(cluster, claim, served)),
        node_selector=_node_selector([device for _, devices in served for device in devices], node),
        allocation_timestamp=datetime.fromtimestamp(int(now), UTC) if must_wait else None,
    )


def _result(option: Option, device: Device) -> Result:
    spec = device.spec
    is_share = spec.allow_multiple_allocations and not option.wish.admin
    share = (share_for(spec, option.wish.capacity) if is_share else None) or {}
    return Result(
        request=option.name,
        driver=device.id[0],
        pool=device.id[1],
        device=device.id[2],
        admin_access=option.wish.admin,
        tolerations=option.wish.tolerations,
        share_id=str(uuid4()) if is_share else "",
        consumed_capacity={name: quantity_text(amount) for name, amount in share.items()},
        binding_conditions=spec.binding_conditions,
        binding_failure_conditions=spec.binding_failure_conditions,
    )


def _config(cluster: Cluster, claim: ResourceClaim, served: Served) -> tuple[dict[str, Any], ...]:
    """The classes' configuration comes first, so that a driver lets the claim's own override it."""
    classes = cluster.all(DeviceClass)
    from_classes = [
        {"source": "FromClass", "requests": [option.name], "opaque": each.opaque}
        for option, _ in served
        for each in classes[option.class_name].spec.config
    ]
    names = {name for option, _ in served for name in (option.name, option.name.partition("/")[0])}
    from_claim = [
        {"source": "FromClaim", "requests": each.requests, "opaque": each.opaque}
        for each in claim.spec.devices.config
        if not each.requests or names.intersection(each.requests)
    ]
    return (*from_classes, *from_claim)


def _node_selector(devices: list[Device], node: Node) -> NodeSelector | None:
    """The nodes that reach all of them. A slice's selector has exactly one term."""
    term: dict[str, Any]
    if any(isinstance(each.place, str) or each.spec.binds_to_node for each in devices):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    elif terms := [t for each in devices if isinstance(each.place, NodeSelector) for t in each.place.terms]:
        term = {
            "matchExpressions": list(dict.fromkeys(r for each in terms for r in each.match_expressions)),
            "matchFields": list(dict.fromkeys(r for each in terms for r in each.match_fields)),
        }
    else:
        return None
    return msgspec.convert(msgspec.to_builtins({"nodeSelectorTerms": [term]}), NodeSelector)
