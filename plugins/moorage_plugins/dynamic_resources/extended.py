"""Extended resources that a DeviceClass serves, on nodes where no device plugin does. The pod gets a claim for them."""

from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np

from moorage import Api, ApiError, Index, Mask, Nodes, Pod, Watch, whole_units
from moorage_plugins.dynamic_resources.demand import Unservable
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, ResourceClaim
from moorage_plugins.support.device_classes import ClassResources, DeviceClass

MARK = "resource.kubernetes.io/extended-resource-claim"
IMPLICIT = "deviceclass.resource.kubernetes.io/"
MAX_RESOURCES = 8  # Of one pod.


class ExtendedClasses(Index):
    def __init__(self) -> None:
        self._resources = self.cluster.index(ClassResources)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(DeviceClass, self._changed, needed_by=lambda pod: False)

    def _changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        """If several name one resource, the newest serves it, and then the first by name."""
        classes = sorted(self.cluster.all(DeviceClass).values(), key=lambda each: each.name, reverse=True)
        classes.sort(key=lambda each: made.timestamp() if (made := each.metadata.creation_timestamp) else 0)
        names = (
            (name, each)
            for each in classes
            for name in (IMPLICIT + each.name, each.spec.extended_resource_name)
        )
        self._resources.classes = {name: each.name for name, each in names if name}


def claim_name(pod: Pod) -> str:
    return f"{pod.name[:200].rstrip('.-')}-extended-resources-{blake2b(pod.uid.encode(), digest_size=4).hexdigest()}"


def variants(resources: Collection[str], nodes: Nodes) -> Iterator[tuple[list[str], Mask]]:
    """Each set of these resources that some nodes have no device plugin for, with those nodes."""
    codes = sum((nodes.allocatable(name) == 0).astype(int) << bit for bit, name in enumerate(resources))
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        yield [name for bit, name in enumerate(resources) if code >> bit & 1], np.equal(codes, code)


def claim_for(pod: Pod, classes: dict[str, str]) -> ResourceClaim:
    """`classes` has the class of each resource that the claim is for."""
    return msgspec.convert(_manifest(pod, classes), ResourceClaim)


async def create_claim(api: Api, pod: Pod, classes: dict[str, str]) -> ResourceClaim:
    """Its name is fixed, so one that an earlier try has made is found. Raises ApiError or Unservable."""
    try:
        return await api.create(ResourceClaim, _manifest(pod, classes))
    except ApiError as error:
        if error.status != 409:
            raise
    claim = await api.get(ResourceClaim, f"{pod.namespace}/{claim_name(pod)}")
    if not (is_own(claim, pod) and claim.spec == claim_for(pod, classes).spec):
        raise Unservable("another claim has its name")
    return claim


def is_own(claim: ResourceClaim, pod: Pod) -> bool:
    return claim.controller is not None and claim.controller.uid == pod.uid


async def tell_kubelet(api: Api, pod: Pod, claim: ResourceClaim, classes: dict[str, str]) -> None:
    status = {"resourceClaimName": claim.name, "requestMappings": _requests(pod, classes)[1]}
    patch = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}}
    if not (await api.patch(Pod, pod.key, patch, subresource="status")).status.extended_resource_claim_status:
        raise Unservable("the API server has the feature DRAExtendedResource turned off")


def _manifest(pod: Pod, classes: dict[str, str]) -> dict[str, Any]:
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    metadata = {"name": claim_name(pod), "namespace": pod.namespace, "ownerReferences": [owner]}
    return {
        "apiVersion": ResourceClaim.kind.api_version,
        "kind": ResourceClaim.kind.name,
        "metadata": {**metadata, "annotations": {MARK: "true"}},
        "spec": {"devices": {"requests": _requests(pod, classes)[0]}},
    }


def _requests(pod: Pod, classes: dict[str, str]) -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """The claim's requests, and which container uses which."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    requests, mappings = list[dict[str, Any]](), list[dict[str, str]]()
    for number, (resource, class_name) in enumerate(sorted(classes.items())):
        for at, count, lenders in _loans(pod, resource):
            if count:
                exactly = {"deviceClassName": class_name, "count": count}
                requests.append({"name": f"container-{at}-request-{number}", "exactly": exactly})
            user = {"containerName": containers[at].name, "resourceName": resource}
            owners = [*lenders, at] if count else lenders
            mappings += [user | {"requestName": f"container-{each}-request-{number}"} for each in owners]
    return requests, mappings


def _loans(pod: Pod, resource: str) -> Iterator[tuple[int, int, list[int]]]:
    """For each container that asks: its position, how many devices of its own it needs, and whose it borrows.

    An init container borrows from those that do not run beside it, so the claim is no larger than the pod's request.
    """
    containers, inits = (*pod.spec.init_containers, *pod.spec.containers), len(pod.spec.init_containers)
    counts = [whole_units(each.resources.requests.get(resource, 0)) for each in containers]
    idle: dict[int, int] = {}  # By position, the devices of the containers that start later.
    for at in (*range(inits, len(containers)), *reversed(range(inits))):
        count, lenders = counts[at], list[int]()
        if count and at < inits and not containers[at].is_sidecar:
            enough = [each for each in idle if idle[each] >= count]
            for lender in [min(enough, key=idle.__getitem__)] if enough else idle:
                if count:
                    lenders.append(lender)
                    count = max(count - idle[lender], 0)
        if count and len(idle) < MAX_DEVICES:  # With more, the claim is refused in any case.
            idle[at] = count
        if counts[at]:
            yield at, count, lenders
