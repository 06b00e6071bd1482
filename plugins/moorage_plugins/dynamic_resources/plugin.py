"""Resource claims: going where their devices are, and allocating devices to claims that have none."""

import re
from collections.abc import Collection, Hashable, Iterable, Set
from functools import partial
from typing import Any

import numpy as np

from moorage import (
    Api,
    ApiError,
    Change,
    Clash,
    Contention,
    Mask,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Status,
    Watch,
)
from moorage_plugins.dynamic_resources.allocations import allocation_of
from moorage_plugins.dynamic_resources.claims import claim_names, claims_of, has_claims, missing_claim
from moorage_plugins.dynamic_resources.demand import DeviceDemand, Unservable
from moorage_plugins.dynamic_resources.fit import NO_DEVICES, DeviceFit
from moorage_plugins.dynamic_resources.ledger import FREED_POOLS, Ledger
from moorage_plugins.dynamic_resources.objects import (
    MAX_CONSUMERS,
    TAINT_RULES,
    DeviceClass,
    ResourceClaim,
    ResourceSlice,
)
from moorage_plugins.dynamic_resources.pools import Place, places_of
from moorage_plugins.dynamic_resources.writes import do_chores, secure

ELSEWHERE = Status.unresolvable("resourceclaim not available on the node")
NOTHING_TO_GIVE_BACK = Status.unresolvable("")
_MAX_POOLS_FOR_HINT = 4  # With more to read, the pod is queued and its attempt reads them.
_DEVICES = "devices"


class DynamicResources(Plugin):
    """Passes the nodes on which every claim has or can get its devices, and writes the claims before binding."""

    filter_timeout: str = "10s"  # kube-scheduler's, with no effect: our search is bounded by steps.

    def __init__(self) -> None:
        if not re.fullmatch(r"\+?(0|((\d+(\.\d*)?|\.\d+)([nu\u00b5\u03bcm]?s|m|h))+)", self.filter_timeout):
            raise ValueError("filterTimeout must be a duration of zero or more, such as 10s")
        self._ledger = self.cluster.index(Ledger)

    def start(self) -> None:
        self._ledger.inherit()

    async def run(self, api: Api) -> None:
        await do_chores(self._ledger, api, self.scheduler.log_error)

    def pre_filter(self, pod: Pod) -> Status | None:
        if not pod.spec.resource_claims:
            return Status.skip()
        if problem := missing_claim(self.cluster, pod):
            return Status.pending(problem)
        for claim in claims_of(self.cluster, pod):
            self.cluster.spend(2 + len(claim.status.reserved_for) // 4, "reading its resourceclaims")
            if claim.key in self._ledger.returning:
                return Status.pending(_being_given_back(claim))
            if self._has_lost_its_devices(claim, pod):
                return Status.unresolvable(f'a device of resourceclaim "{claim.name}" is allocated twice')
            if len(self._ledger.consumers(claim) - {pod.uid}) >= MAX_CONSUMERS:
                return Status.unresolvable(f'resourceclaim "{claim.name}" is in use by {MAX_CONSUMERS} pods')
        try:
            DeviceDemand(self._ledger.inventory, self._unallocated(pod), check_selectors=True)
        except Unservable as error:
            return Status.unresolvable(str(error))
        return None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        away = self._out_of_reach(pod, nodes)
        yield away, ELSEWHERE
        if claims := self._unallocated(pod):
            for refused, status in self._fit(claims, nodes).refusals():
                yield refused & ~away, status

    def contention(self, pod: Pod) -> Contention | None:
        if not pod.spec.resource_claims:
            return None
        takes = _keys(pod)
        keys = takes[1:]
        if not self._unallocated(pod):
            return Contention(takes, avoids_anywhere=keys)
        if self._ledger.inventory.has_shared_devices:
            return Contention(takes, avoids_anywhere=takes)
        return Contention(takes, avoids_on_node=(_DEVICES,), avoids_anywhere=keys)

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        """Give back an allocation that nobody uses, if another claim has its device or another node would do."""
        claims = claims_of(self.cluster, pod) if has_claims(pod) else []
        for claim in claims:
            if self._has_lost_its_devices(claim, pod):
                return self._give_back(claim)
        unused = [
            (claim, where)
            for claim in claims
            if (where := claim.status.allocation and claim.status.allocation.node_selector)
            and self._is_unused(claim, pod)
        ]
        if unused and self.pre_filter(pod) is None:
            nodes = self.cluster.nodes
            otherwise_fit = ~self.scheduler.refused_by_others(pod, nodes)
            for claim, where in unused:
                if (otherwise_fit & ~nodes.matching(where)).any():
                    return self._give_back(claim)
        return NOTHING_TO_GIVE_BACK

    def _give_back(self, claim: ResourceClaim) -> Status:
        self.scheduler.when_applied(partial(self._ledger.give_back, claim))
        return Status.unresolvable(_being_given_back(claim))

    def _has_lost_its_devices(self, claim: ResourceClaim, pod: Pod) -> bool:
        return bool(
            claim.status.allocation and self._ledger.allocated_twice(claim) and self._is_unused(claim, pod)
        )

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        """A device is allocated before its pod is bound, so to refuse the binding would not free it."""
        for claim in claims_of(self.cluster, pod) if has_claims(pod) else ():
            devices = self._ledger.allocated_twice(claim)
            # Once a pod runs with the claim, further pods that share it make nothing worse.
            if devices and not any(
                each.key != pod.key and self._is_bound(each) for each in self._users(claim)
            ):
                claims = self.cluster.all(ResourceClaim).values()
                self.cluster.spend(len(claims) // 2, "finding the other claim of a device")
                rivals = (
                    each
                    for each in claims
                    if each is not claim and devices & self._ledger.allocated_twice(each)
                )
                users = [user for each in rivals for user in self._users(each)]
                yield Clash(f"device {'/'.join(min(devices))} is allocated twice", users, refusable=False)

    def _users(self, claim: ResourceClaim) -> list[Pod]:
        """The placed pods that the claim is reserved for."""
        found = (
            (self.cluster.pods.get(f"{claim.namespace}/{each.name}"), each)
            for each in claim.status.reserved_for
        )
        return [pod for pod, consumer in found if pod is not None and pod.uid == consumer.uid]

    def _is_bound(self, pod: Pod) -> bool:
        return bool(self.cluster.all(Pod).get(pod.key, pod).node_name)

    def reserve(self, pod: Pod, node: Node) -> Status | None:
        if not pod.spec.resource_claims:
            return None
        if refusal := self.pre_filter(pod):  # An extender may have taken its time since the filters ran.
            return refusal
        if self._out_of_reach(pod, self.cluster.only(node.name)).any():
            return ELSEWHERE
        claims = self._unallocated(pod)
        choice = self._fit(claims, self.cluster.only(node.name)).choose(node) if claims else []
        if choice is None:
            return NO_DEVICES
        for number, claim in enumerate(claims):
            self.cluster.spend(30 + len(choice) // 8, "allocating its resourceclaims")
            served = [each for each in choice if each[0].claim == number]
            self._ledger.promise(claim, allocation_of(self.cluster, claim, served, node))
        for claim in claims_of(self.cluster, pod):
            self._ledger.rely(pod, claim)
        return None

    def unreserve(self, pod: Pod, node: Node) -> None:
        self._let_go(pod)

    def pre_bind_pre_flight(self, pod: Pod, node: Node) -> Status | None:
        return None if pod.spec.resource_claims else Status.skip()

    async def pre_bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        if not pod.spec.resource_claims:
            return None
        if problem := missing_claim(self.cluster, pod):
            return Status.error(problem)
        for claim in claims_of(self.cluster, pod):
            try:
                await secure(self._ledger, api, claim, pod, node)
            except (ApiError, Unservable) as error:
                return Status.error(f'reserving resourceclaim "{claim.name}": {error}')
        return None

    def describe_wait(self, pod: Pod, node: Node) -> str | None:
        return " and ".join(
            f'resourceclaim "{each.name}" to be reserved' for each in claims_of(self.cluster, pod)
        )

    def _fit(self, claims: list[ResourceClaim], nodes: Nodes, guess: bool = False) -> DeviceFit:
        inventory = self._ledger.inventory
        return DeviceFit(inventory, DeviceDemand(inventory, claims), nodes, guess=guess)

    def _out_of_reach(self, pod: Pod, nodes: Nodes) -> Mask:
        away = np.zeros(len(nodes), np.bool_)
        for claim in claims_of(self.cluster, pod):
            if (allocation := self._ledger.allocation(claim)) and allocation.node_selector:
                self.cluster.spend(10, "reading its resourceclaims")
                away |= ~nodes.matching(allocation.node_selector)
        return away

    def _unallocated(self, pod: Pod) -> list[ResourceClaim]:
        return [claim for claim in claims_of(self.cluster, pod) if self._ledger.allocation(claim) is None]

    def _is_unused(self, claim: ResourceClaim, pod: Pod) -> bool:
        """A failed binding leaves its pod in `reservedFor`. Such pods, if they are this profile's, do not count."""
        for consumer in claim.status.reserved_for:
            other = self.cluster.get(Pod, f"{claim.namespace}/{consumer.name}")
            if other is None or other.uid != consumer.uid or other.key in self.cluster.pods:
                return False
            if other.spec.scheduler_name != pod.spec.scheduler_name:
                return False
        return not self._ledger.is_relied_on(claim)

    def _let_go(self, pod: Pod) -> None:
        if pod.spec.resource_claims:
            for claim in claims_of(self.cluster, pod):
                self._ledger.let_go(pod, claim)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        for kind in (ResourceClaim, ResourceSlice, DeviceClass, *TAINT_RULES):
            yield Watch(kind, needed_by=has_claims)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A bound pod gets no `unreserve`. In a simulation its claims are never written, so only this frees them."""
        if old and (new is None or new.finished):
            self._let_go(old)

    def likeness(self, pod: Pod) -> Hashable:
        """Every pod that reached `post_filter` is parked under this plugin, and those without claims are alike."""
        return None if pod.spec.resource_claims else ()

    def events(self) -> Iterable[On[Any]]:
        for_claims = partial(On, awaits=_keys, touches=lambda old, new: [_DEVICES])
        yield On(ResourceClaim, Change.ANY, self._claim_changed, awaits=_keys, touches=_keys_of_claim)
        yield On(Pod, Change.DELETE, self._pod_left, awaits=_keys, touches=lambda old, new: _keys(old)[:1])
        yield for_claims(ResourceSlice, Change.ADD | Change.DELETE | Change.CONTENT, self._slice_changed)
        yield for_claims(DeviceClass, Change.ADD | Change.CONTENT, _has_claims)
        yield for_claims(Node, Change.ADD | Change.LABELS, self._node_changed)
        for kind in TAINT_RULES:
            yield for_claims(kind, Change.DELETE | Change.CONTENT, _has_claims)

    def _may_be_served(self, pod: Pod, places: Collection[Place]) -> bool:
        """Whether a node in one of these places has enough devices. It evaluates no selector and makes no search."""
        if not (places and (claims := self._unallocated(pod))):
            return False
        if self._ledger.inventory.unread_pools > _MAX_POOLS_FOR_HINT:
            return True
        nodes = self.cluster.nodes
        if len(names := [place for place in places if isinstance(place, str)]) == len(places):
            nodes = self.cluster.only(names[0]) if len(names) == 1 else nodes.select(nodes.named(names))
        try:
            return bool(self._fit(claims, nodes, guess=True).has_enough().any())
        except Unservable:
            return False

    def _claim_changed(self, pod: Pod, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        claim = new or old
        if claim and claim.namespace == pod.namespace and claim.name in pod.derived(claim_names):
            return True
        pools = FREED_POOLS.by(old, new) if has_claims(pod) else ()
        return self._may_be_served(pod, set().union(*map(self._ledger.inventory.places_of_pool, pools)))

    def _slice_changed(self, pod: Pod, old: ResourceSlice | None, new: ResourceSlice | None) -> bool:
        """One slice may complete its pool, or put the pool's other slices out of date."""
        places: set[Place] = set()
        for each in filter(None, (old, new) if has_claims(pod) else ()):
            places |= places_of(each) | self._ledger.inventory.places_of_pool(each.pool_key)
        return self._may_be_served(pod, places)

    def _node_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if new is None or not has_claims(pod):
            return False
        allocated = any(map(self._ledger.allocation, claims_of(self.cluster, pod)))
        return allocated or self._may_be_served(pod, [new.name])

    def _pod_left(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None or not (has_claims(old) and has_claims(pod)):
            return False
        if old.namespace == pod.namespace and old.derived(claim_names).keys() & pod.derived(claim_names):
            return True
        return self._may_be_served(
            pod, [None if self._ledger.inventory.has_shared_devices else old.node_name]
        )


def _keys(pod: Pod | None) -> list[str]:
    """One key that stands for all devices, and then the keys of its claims."""
    if pod is None or not has_claims(pod):
        return []
    return [_DEVICES, *(f"{pod.namespace}/{name}" for name in pod.derived(claim_names))]


def _keys_of_claim(old: ResourceClaim | None, new: ResourceClaim | None) -> list[str]:
    keys = [each.key for each in (old, new) if each]
    return [_DEVICES, *keys] if FREED_POOLS.by(old, new) else keys


def _has_claims(pod: Pod, *_: object) -> bool:
    return has_claims(pod)


def _being_given_back(claim: ResourceClaim) -> str:
    return f'the unused allocation of resourceclaim "{claim.name}" is being given back'
