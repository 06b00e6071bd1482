"""The devices that evictions would free. A claim lets go of them once all the pods that use it are gone."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from moorage import Index, Pod, Watch
from moorage_plugins.dynamic_resources.claims import claim_names, claims_of, has_claims
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import ResourceClaim

_RELEASING = "the devices that evictions would free"


class Releases(Index):
    def __init__(self) -> None:
        self._ledger = self.cluster.index(Ledger)
        self.removed: dict[str, Pod] = {}  # By UID, the bound pods with claims that a trial has taken off.
        # By claim, the UIDs of the placed pods that name it. One that a trial places is in no `reservedFor`.
        self._placed: dict[str, set[str]] = {}
        self._orphans: set[str] = set()  # The keys of claims that have lost a pod, until the controller acts.

    def add(self, pod: Pod) -> None:
        if self.removed:
            self.removed.pop(pod.uid, None)
        for name in pod.derived(claim_names) if pod.spec.resource_claims else ():
            self._placed.setdefault(f"{pod.namespace}/{name}", set()).add(pod.uid)

    def remove(self, pod: Pod) -> None:
        for name in pod.derived(claim_names) if pod.spec.resource_claims else ():
            self._placed[key := f"{pod.namespace}/{name}"].discard(pod.uid)
            if not self._placed[key]:
                del self._placed[key]
        if self.cluster.after_evictions and (has_claims(pod) or pod.uid in self._ledger.planned):
            stored = self.cluster.get(Pod, pod.key)
            if stored and stored.node_name:
                self.removed[pod.uid] = pod

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        yield Watch(ResourceClaim, self._claim_changed, needed_by=has_claims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Releases) and (self.removed, self._placed) == (other.removed, other._placed)

    def find_orphans(self) -> None:
        claims = self.cluster.all(ResourceClaim).values()
        self._orphans = {each.key for each in claims if each.status.reserved_for and self._is_left(each, ())}

    @contextmanager
    def freed(self, going: Collection[Pod], kept: Collection[ResourceClaim]) -> Iterator[None]:
        """Meanwhile the inventory is as it will be once those pods are gone. The claims in `kept` stay."""
        ledger, uids = self._ledger, {each.uid for each in going}
        claims = {claim.key: claim for pod in going for claim in claims_of(self.cluster, pod)}
        claims |= {claim.key: claim for pod in going if (claim := ledger.planned.get(pod.uid))}
        claims |= {key: claim for key in self._orphans if (claim := self.cluster.get(ResourceClaim, key))}
        for claim in kept:
            claims.pop(claim.key, None)
        found = (ledger.allocation(each) for each in claims.values() if self._is_left(each, uids))
        allocations = [each for each in found if each]
        self.cluster.spend(
            5 * len(claims) + 6 * sum(len(each.devices.results) for each in allocations), _RELEASING
        )
        for allocation in allocations:
            ledger.inventory.give_back(allocation)
        try:
            yield
        finally:
            for allocation in allocations:
                ledger.inventory.take(allocation)

    def _is_left(self, claim: ResourceClaim, going: Collection[str]) -> bool:
        users = self._ledger.consumers(claim).union(self._placed.get(claim.key, ())).difference(going)
        for each in claim.status.reserved_for:
            pod = self.cluster.get(Pod, f"{claim.namespace}/{each.name}")
            if each.resource == "pods" and (pod is None or pod.uid != each.uid or pod.finished):
                users.discard(each.uid)
        return not users

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.node_name and (new is None or new.finished) and has_claims(old):
            self._orphans.update(
                each.key for each in claims_of(self.cluster, old) if old.uid in each.consumers
            )

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if (
            old
            and old.key in self._orphans
            and not (new and new.status.allocation and self._is_left(new, ()))
        ):
            self._orphans.discard(old.key)
