"""Which claim has which devices: what the watch shows, and what `reserve` has promised on top of that."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from moorage import Index, Pod, Watch
from moorage_plugins.dynamic_resources.claims import has_claims
from moorage_plugins.dynamic_resources.inventory import DeviceInventory
from moorage_plugins.dynamic_resources.objects import FINALIZER, Allocation, DeviceId, ResourceClaim
from moorage_plugins.support.freed import Freed

FREED_POOLS: Freed[tuple[str, str]] = Freed("pools")  # Those in which a device became free.


@dataclass(slots=True)
class DevicePromise:
    allocation: Allocation
    sent_for: int = -1  # The newest version of the claim to which we have tried to write this allocation.


class Ledger(Index):
    """A promise lasts until the watch shows the claim allocated, or no pod relies on it and no write can land."""

    def __init__(self) -> None:
        self.inventory = self.cluster.index(DeviceInventory)
        self.promises: dict[str, DevicePromise] = {}
        # Keys of claims. Each is dropped when the watch shows a newer version of its claim.
        self.returning: set[str] = set()  # Its allocation is to be given back.
        self.inherited: set[str] = set()  # A former leader's write to it may still land.
        self.chores: dict[str, ResourceClaim] = {}  # To be written to by the background task.
        self.is_inheriting = False
        self.has_chores, self.is_fenced = asyncio.Event(), asyncio.Event()
        # By claim, so that the pods which share one write to it in turn.
        self.turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._watchers: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        # By pod's UID, the claim for its extended resources, which does not exist until `pre_bind` makes it.
        self.planned: dict[str, ResourceClaim] = {}
        self._relying: dict[str, set[str]] = {}  # By claim, the UIDs of pods not yet in `reservedFor`.

    def watches(self) -> Iterable[Watch[Any]]:
        return [Watch(ResourceClaim, self._claim_changed, needed_by=has_claims)]

    def allocation(self, claim: ResourceClaim) -> Allocation | None:
        promise = self.promises.get(claim.key)
        return promise.allocation if promise else claim.status.allocation

    def consumers(self, claim: ResourceClaim) -> set[str]:
        return claim.consumers.union(self._relying.get(claim.key, ()))

    def allocated_twice(self, claim: ResourceClaim) -> set[DeviceId]:
        """Its devices of which more has been given out than there is."""
        allocation = self.allocation(claim)
        return {
            each.id for each in (allocation.taken if allocation else ()) if self.inventory.is_overdrawn(each)
        }

    async def next_change(self, claim: ResourceClaim) -> None:
        watcher = self._watchers.setdefault(claim.key, asyncio.Event())
        await watcher.wait()

    def is_relied_on(self, claim: ResourceClaim) -> bool:
        return claim.key in self._relying

    def promise(self, claim: ResourceClaim, allocation: Allocation) -> None:
        self.promises[claim.key] = DevicePromise(allocation)
        self.inventory.take(allocation)

    def rely(self, pod: Pod, claim: ResourceClaim) -> None:
        if pod.uid not in claim.consumers:
            self._relying.setdefault(claim.key, set()).add(pod.uid)

    def let_go(self, pod: Pod, claim: ResourceClaim) -> None:
        self._stop_relying(claim.key, {pod.uid})
        self._review(claim)

    def give_back(self, claim: ResourceClaim) -> None:
        self.returning.add(claim.key)
        self._ask_for_write(claim)

    def inherit(self) -> None:
        """Fence off the allocations that a former leader may have under way.

        The first list of claims may come later, so those that appear before our first allocation count too.
        """
        self.is_inheriting = True
        self.is_fenced.set()
        for claim in self.cluster.all(ResourceClaim).values():
            self._inherit(claim)

    def _inherit(self, claim: ResourceClaim) -> None:
        """The finalizer is written first, so only a claim that has it can have an allocation under way."""
        if FINALIZER in claim.metadata.finalizers and not claim.status.allocation:
            self.inherited.add(claim.key)
            self.is_fenced.clear()
            self._ask_for_write(claim)

    def disinherit(self, key: str) -> None:
        self.inherited.discard(key)
        if not self.inherited:
            self.is_fenced.set()

    def _ask_for_write(self, claim: ResourceClaim) -> None:
        self.chores[claim.key] = claim
        self.has_chores.set()

    def _stop_relying(self, key: str, uids: set[str]) -> None:
        if left := self._relying.pop(key, set()) - uids:
            self._relying[key] = left

    def _review(self, claim: ResourceClaim) -> None:
        """End a promise that no pod relies on. If a write of it may still land, have that fenced off first."""
        promise = self.promises.get(claim.key)
        if promise is None or claim.key in self._relying:
            return
        if promise.sent_for < claim.version:
            self._withdraw(claim.key)
        else:
            self._ask_for_write(claim)

    def _withdraw(self, key: str) -> None:
        if promise := self.promises.pop(key, None):
            self.inventory.give_back(promise.allocation)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        either = new or old
        assert either is not None
        key, shown = either.key, new and new.status.allocation
        before = [old and old.status.allocation, key in self.promises and self.promises[key].allocation]
        if shown:
            self.inventory.take(shown)
        if old and old.status.allocation:
            self.inventory.give_back(old.status.allocation)
        self.returning.discard(key)
        self.chores.pop(key, None)
        if key in self.inherited:
            self.disinherit(key)
        if new and old is None and self.is_inheriting:
            self._inherit(new)
        if shown or new is None:
            self._withdraw(key)
        if new is None:
            self._relying.pop(key, None)
        else:
            self._stop_relying(key, new.consumers)
            self._review(new)
        if watcher := self._watchers.pop(key, None):
            watcher.set()
        now = self.allocation(new) if new else None
        kept = {(each.id, each.share_id) for each in now.taken} if now else set()
        held_before = (each for had in before if had for each in had.taken)
        FREED_POOLS.note(
            old, new, (each.id[:2] for each in held_before if (each.id, each.share_id) not in kept)
        )
