"""Writing to claims. Each write names the resource version that we read, so none lands on a later one."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from moorage import Api, ApiError, Node, Pod
from moorage_plugins.dynamic_resources.demand import Unservable
from moorage_plugins.dynamic_resources.ledger import DevicePromise, Ledger
from moorage_plugins.dynamic_resources.objects import FINALIZER, Consumer, ResourceClaim
from moorage_plugins.dynamic_resources.pools import reaches

FENCE = "moorage.dev/fenced-version"
CONFLICTS = 5
FENCE_SECONDS = 30
RETRY_SECONDS = 1


async def secure(ledger: Ledger, api: Api, claim: ResourceClaim, pod: Pod, node: Node) -> ResourceClaim:
    """Have the claim allocated, and reserved for the pod. Raises ApiError or Unservable."""
    uid = claim.uid
    async with ledger.turns.setdefault(claim.key, asyncio.Lock()):  # Pods that share it would only conflict.
        for _ in range(CONFLICTS):
            if claim.uid != uid or claim.terminating:
                raise Unservable("it was deleted")
            try:
                return await _write(ledger, api, claim, pod, node)
            except ApiError as error:
                if error.status != 409:
                    raise
            claim = await api.get(ResourceClaim, claim.key)
    raise Unservable("others keep changing it")


async def _write(ledger: Ledger, api: Api, claim: ResourceClaim, pod: Pod, node: Node) -> ResourceClaim:
    status: dict[str, Any] = {}
    if allocation := claim.status.allocation:
        if not reaches(allocation.node_selector, node):
            raise Unservable("it was allocated for other nodes meanwhile")
        if pod.uid in claim.consumers:
            return claim
    else:
        await _await_fences(ledger)
        if FINALIZER not in claim.metadata.finalizers:
            claim = await _patch(api, claim, finalizers=[*claim.metadata.finalizers, FINALIZER])
        promise = _standing_promise(ledger, claim, node)
        promise.sent_for = max(promise.sent_for, claim.version)
        status["allocation"] = promise.allocation
    consumer = Consumer(resource="pods", name=pod.name, uid=pod.uid)
    return await _patch(api, claim, {**status, "reservedFor": [*claim.status.reserved_for, consumer]})


async def _await_fences(ledger: Ledger) -> None:
    ledger.is_inheriting = False  # A pod with claims has been placed, so their first list is in.
    if not ledger.is_fenced.is_set():
        try:
            await asyncio.wait_for(ledger.is_fenced.wait(), FENCE_SECONDS)
        except TimeoutError:
            raise Unservable("a former leader's allocations may still land") from None


def _standing_promise(ledger: Ledger, claim: ResourceClaim, node: Node) -> DevicePromise:
    promise = ledger.promises.get(claim.key)
    if promise is None or not reaches(promise.allocation.node_selector, node):
        raise ApiError(409, "its allocation has changed")
    if any(map(ledger.inventory.is_overdrawn, promise.allocation.taken)):
        raise Unservable("one of its devices went to another claim meanwhile")
    return promise


async def do_chores(ledger: Ledger, api: Api, log_error: Callable[[str], None]) -> None:
    """Gives allocations back, and annotates claims so that an earlier write of unknown outcome can no longer land."""
    while True:
        await ledger.has_chores.wait()
        ledger.has_chores.clear()
        chores = [_do_chore(ledger, api, ledger.chores.pop(key)) for key in list(ledger.chores)]
        if failures := [each for each in await asyncio.gather(*chores) if each]:
            log_error(f"cannot settle {len(failures)} resourceclaim(s): {failures[0]}")
            await asyncio.sleep(RETRY_SECONDS)
            ledger.has_chores.set()


async def _do_chore(ledger: Ledger, api: Api, claim: ResourceClaim) -> str | None:
    try:
        if claim.status.allocation:
            await _patch(api, claim, {"allocation": None, "reservedFor": None, "devices": None})
        else:
            await _patch(api, claim, annotations={FENCE: claim.metadata.resource_version})
    except ApiError as error:
        if error.status in (404, 409) or ledger.cluster.get(ResourceClaim, claim.key) is not claim:
            return None  # The claim has changed or gone, and its watch event settles the matter.
        if error.status in (400, 403, 422) and claim.key in ledger.inherited:
            ledger.disinherit(claim.key)  # A claim that admission refuses must not hold up all others.
        else:
            ledger.chores[claim.key] = claim
        return f"{claim.key}: {error}"
    return None


async def _patch(
    api: Api, claim: ResourceClaim, status: dict[str, Any] | None = None, **metadata: Any
) -> ResourceClaim:
    patch = {"metadata": {"resourceVersion": claim.metadata.resource_version, **metadata}}
    if status:
        patch["status"] = msgspec.to_builtins(status)
    return await api.patch(ResourceClaim, claim.key, patch, subresource="status" if status else "")
