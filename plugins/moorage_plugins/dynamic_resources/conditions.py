"""Binding conditions: a driver says when an allocated device is ready, and no pod is bound to it before."""

import asyncio
from collections.abc import Iterator

from moorage import Scheduler
from moorage_plugins.dynamic_resources.demand import Unservable
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import ResourceClaim, Result


def unmet(claim: ResourceClaim) -> list[str]:
    """The conditions that it still waits for."""
    return [
        name
        for result, true in _true_of_each(claim)
        for name in result.binding_conditions
        if name not in true
    ]


def failure(claim: ResourceClaim, now: float, limit: float) -> str:
    """Why its devices will never be ready, or ""."""
    for result, true in _true_of_each(claim):
        if failed := true.intersection(result.binding_failure_conditions):
            return f'device {result.device} of resourceclaim "{claim.name}" reports {min(failed)}'
    if (waiting := unmet(claim)) and _deadline(claim, limit) <= now:
        return f'a device of resourceclaim "{claim.name}" did not report {waiting[0]} within {limit:g} s'
    return ""


async def await_ready(ledger: Ledger, claim: ResourceClaim, scheduler: Scheduler, limit: float) -> None:
    """`claim` is as it was last written or read, which the watch may have yet to show. Raises Unservable."""
    written, until = claim, min(_deadline(claim, limit), scheduler.now + limit)
    while True:
        if why := failure(claim, scheduler.now, limit):
            raise Unservable(why)
        if not (waiting := unmet(claim)):
            return
        shown = ledger.cluster.get(ResourceClaim, claim.key)
        if shown is None or shown.version <= claim.version:
            try:
                await asyncio.wait_for(ledger.next_change(claim), until - scheduler.now)
            except TimeoutError:
                raise Unservable(f"a device did not report {waiting[0]} within {limit:g} s") from None
            if (shown := ledger.cluster.get(ResourceClaim, claim.key)) is None:
                raise Unservable("it was deleted")
        if shown.version > claim.version:
            claim = shown
            if claim.uid != written.uid or claim.status.allocation != written.status.allocation:
                raise Unservable("its allocation has changed")


def _deadline(claim: ResourceClaim, limit: float) -> float:
    since = claim.status.allocation and claim.status.allocation.allocation_timestamp
    return since.timestamp() + limit if since else float("inf")


def _true_of_each(claim: ResourceClaim) -> Iterator[tuple[Result, set[str]]]:
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        if result.binding_conditions:
            statuses = (
                each for each in claim.status.devices if (each.driver, each.pool, each.device) == result.id
            )
            conditions = (
                one
                for each in statuses
                if each.share_id in ("", result.share_id)
                for one in each.conditions or ()
            )
            yield result, {each.type for each in conditions if each.status == "True"}
