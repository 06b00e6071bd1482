"""Resource claims: going where their devices are, and allocating devices to claims that have none."""

import re
from collections.abc import Collection, Hashable, Iterable, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from moorage import (
    Api,
    ApiError,
    Change,
    Clash,
    Contention,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Scores,
    Status,
    Watch,
)
from moorage_plugins.dynamic_resources.allocations import allocation_of
from moorage_plugins.dynamic_resources.claims import claim_names, missing_claim
from moorage_plugins.dynamic_resources.conditions import await_ready, failure, unmet
from moorage_plugins.dynamic_resources.demand import DeviceDemand, Option, Unservable
from moorage_plugins.dynamic_resources.extended import (
    MARK,
    MAX_RESOURCES,
    claim_name,
    create_claim,
    tell_kubelet,
)
from moorage_plugins.dynamic_resources.fit import NO_DEVICES, DeviceFit
from moorage_plugins.dynamic_resources.ledger import FREED_POOLS, Ledger
from moorage_plugins.dynamic_resources.needs import Needs
from moorage_plugins.dynamic_resources.objects import (
    MAX_CONSUMERS,
    TAINT_RULES,
    ResourceClaim,
    ResourceSlice,
)
from moorage_plugins.dynamic_resources.pools import Device, Place, places_of
from moorage_plugins.dynamic_resources.releases import Releases
from moorage_plugins.dynamic_resources.writes import do_chores, secure
from moorage_plugins.support.device_classes import DeviceClass

ELSEWHERE = Status.unresolvable("resourceclaim not available on the node")
NOTHING_TO_GIVE_BACK = Status.unresolvable("")
_MAX_POOLS_FOR_HINT = 4  # With more to read, the pod is queued and its attempt reads them.
_DEVICES = "devices"
_PART = r"(\d+(?:\.\d*)?|\.\d+)([nu\u00b5\u03bcm]?s|m|h)"
_UNITS = {"ns": 1e-9, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class DynamicResources(Plugin):
    """Passes the nodes on which every claim has or can get its devices, and writes the claims before binding."""

    weight = 2
    preempt_for_devices: bool = True
    binding_timeout: str = "10m"  # For binding conditions.
    filter_timeout: str = "10s"  # kube-scheduler's, with no effect: our search is bounded by steps.

    def __init__(self) -> None:
        _seconds("filterTimeout", self.filter_timeout)
        self._binding_seconds = _seconds("bindingTimeout", self.binding_timeout)
        self._ledger, self._releases = self.cluster.index(Ledger), self.cluster.index(Releases)
        self._needs = Needs(self.cluster, self.scheduler.profile)

    def start(self) -> None:
        self._ledger.inherit()
        self._releases.find_orphans()

    async def run(self, api: Api) -> None:
        await do_chores(self._ledger, api, self.scheduler.log_error)

    def cached_by_node(self, pod: Pod) -> bool:
        return not (pod.spec.resource_claims or any("/" in name for name in pod.requests))

    def pre_filter(self, pod: Pod) -> Status | None:
        if not self._needs.uses_devices(pod):
            return Status.skip()
        if problem := missing_claim(self.cluster, pod):
            return Status.pending(problem)
        for claim in self._needs.claims(pod):
            self.cluster.spend(2 + len(claim.status.reserved_for) // 4, "reading its resourceclaims")
            if claim.key in self._ledger.returning:
                return Status.pending(_being_given_back(claim))
            if spoilt := self._why_spoilt(claim, pod):
                return Status.unresolvable(spoilt)
            if len(self._ledger.consumers(claim) - {pod.uid}) >= MAX_CONSUMERS:
                return Status.unresolvable(f'resourceclaim "{claim.name}" is in use by {MAX_CONSUMERS} pods')
        if len(classes := self._needs.classes(pod)) > MAX_RESOURCES:
            return Status.unresolvable(
                f"it asks for more than {MAX_RESOURCES} resources that device classes serve"
            )
        for name in classes.values():
            if self.cluster.all(DeviceClass)[name].spec.extended_resource_request:
                return Status.unresolvable(
                    f"Moorage does not support the extendedResourceRequest of device class {name}"
                )
        try:
            DeviceDemand(self._ledger.inventory, self._needs.unallocated(pod), check_selectors=True)
        except Unservable as error:
            return Status.unresolvable(str(error))
        return None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        away = self._needs.out_of_reach(pod, nodes)
        refusals = [(away, ELSEWHERE)]
        for name in self._needs.classes(pod).keys() & pod.spec.overhead.keys():
            told = f"a device class cannot serve {name} to the pod's overhead"
            refusals.append((nodes.allocatable(name) == 0, Status.unresolvable(told)))
        with self._after_evictions(pod, nodes):
            for claims, where in self._needs.demands(pod, nodes):
                try:
                    found = (
                        list(self._fit(claims, nodes).refusals(self.preempt_for_devices)) if claims else []
                    )
                except Unservable as error:
                    found = [(where, Status.unresolvable(str(error)))]
                refusals += [(refused & where & ~away, status) for refused, status in found]
        return refusals

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        if not (pod.spec.resource_claims and self.can_take_less(pod)):
            return None
        with self._after_evictions(pod, nodes):
            scores = self._fit(self._needs.unallocated(pod), nodes).scores()
        return scores * 100 // max(scores.max(), 1)

    def can_take_less(self, pod: Pod) -> bool:
        claims = self._needs.unallocated(pod) if pod.spec.resource_claims else ()
        return any(request.first_available for claim in claims for request in claim.spec.devices.requests)

    def contention(self, pod: Pod) -> Contention | None:
        if not self._needs.uses_devices(pod):
            return None
        takes = self._keys(pod)
        keys = takes[1:]
        if not (self._needs.unallocated(pod) or self._needs.classes(pod)):
            return Contention(takes, avoids_anywhere=keys)
        if self._ledger.inventory.has_shared_devices:
            return Contention(takes, avoids_anywhere=takes)
        return Contention(takes, avoids_on_node=(_DEVICES,), avoids_anywhere=keys)

    def _after_evictions(self, pod: Pod, nodes: Nodes) -> AbstractContextManager[None]:
        if not (self.cluster.after_evictions and self.preempt_for_devices):
            return nullcontext()
        going = list(self._releases.removed.values())
        if len(nodes) == 1 and not self._ledger.inventory.has_shared_devices:
            going = [each for each in going if each.node_name == nodes[0].name]
        return self._releases.freed(going, self._needs.claims(pod))

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        """Give back an allocation that nobody uses, if another claim has its device or another node would do."""
        claims = self._needs.claims(pod) if self._needs.uses_devices(pod) else []
        for claim in claims:
            if self._why_spoilt(claim, pod):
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

    def _why_spoilt(self, claim: ResourceClaim, pod: Pod) -> str:
        """Why its allocation, which nobody uses yet, is of no use. Or ""."""
        if not claim.status.allocation:
            return ""
        why = failure(claim, self.scheduler.now, self._binding_seconds)
        # A trial may have promised a victim's devices to another pod.
        if not self.cluster.after_evictions and self._ledger.allocated_twice(claim):
            why = f'a device of resourceclaim "{claim.name}" is allocated twice'
        return why if why and self._is_unused(claim, pod) else ""

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        """A device is allocated before its pod is bound, so to refuse the binding would not free it."""
        for claim in self._needs.claims(pod) if self._needs.uses_devices(pod) else ():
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
        if not self._needs.uses_devices(pod):
            return None
        if refusal := self.pre_filter(pod):  # An extender may have taken its time since the filters ran.
            return refusal
        only = self.cluster.only(node.name)
        if self._needs.out_of_reach(pod, only).any():
            return ELSEWHERE
        claims, _ = next(self._needs.demands(pod, only))
        choice = self._choose(pod, claims, only) if claims else []
        if choice is None:
            return NO_DEVICES
        for number, claim in enumerate(claims):
            self.cluster.spend(30 + len(choice) // 8, "allocating its resourceclaims")
            served = [each for each in choice if each[0].claim == number]
            self._ledger.promise(claim, allocation_of(self.cluster, claim, served, node, self.scheduler.now))
            if MARK in claim.annotations and not claim.uid:
                self._ledger.planned[pod.uid] = claim
        for claim in self._needs.claims(pod):
            self._ledger.rely(pod, claim)
        return None

    def _choose(
        self, pod: Pod, claims: list[ResourceClaim], only: Nodes
    ) -> list[tuple[Option, list[Device]]] | None:
        """For a preemptor that still waits, the devices that its victims will free are kept too."""
        node, scheduler, state = only[0], self.scheduler, self._after_evictions(pod, only)
        if self.preempt_for_devices and any(each is pod for each in scheduler.nominees(node.name)):
            leaving = [
                each
                for each in self.cluster.pods_on(node.name)
                if each.terminating or scheduler.is_evicting(each)
            ]
            state = self._releases.freed(
                [*leaving, *self._releases.removed.values()], self._needs.claims(pod)
            )
        rank = self._ledger.inventory.rank_devices.get(scheduler.profile)
        with state, suppress(Unservable):
            return self._fit(claims, only).choose(node, partial(rank, pod, node) if rank else None)
        return None

    def unreserve(self, pod: Pod, node: Node) -> None:
        self._let_go(pod)

    def pre_bind_pre_flight(self, pod: Pod, node: Node) -> Status | None:
        return None if self._needs.uses_devices(pod) and self._needs.claims(pod) else Status.skip()

    async def pre_bind(self, pod: Pod, node: Node, api: Api) -> Status | None:
        if not self._needs.uses_devices(pod):
            return None
        if problem := missing_claim(self.cluster, pod):
            return Status.error(problem)
        classes = {
            name: each for name, each in self._needs.classes(pod).items() if not node.allocatable.get(name)
        }
        secured, extended = list[ResourceClaim](), self._needs.extended_claim(pod)
        try:
            for claim in self._needs.claims(pod):
                is_extended = extended is not None and claim.key == extended.key
                made = await create_claim(api, pod, classes) if is_extended and not claim.uid else claim
                if is_extended and not pod.status.extended_resource_claim_status:
                    await tell_kubelet(api, pod, made, classes)
                secured.append(await secure(self._ledger, api, made, pod, node))
            for claim in secured:
                await await_ready(self._ledger, claim, self.scheduler, self._binding_seconds)
        except (ApiError, Unservable) as error:
            return Status.error(f'reserving resourceclaim "{claim.name}": {error}')
        return None

    def describe_wait(self, pod: Pod, node: Node) -> str | None:
        waits = ((each.name, unmet(each)) for each in self._needs.claims(pod))
        return " and ".join(
            f'resourceclaim "{name}" to {f"report {conditions[0]}" if conditions else "be reserved"}'
            for name, conditions in waits
        )

    def _fit(self, claims: list[ResourceClaim], nodes: Nodes, guess: bool = False) -> DeviceFit:
        inventory = self._ledger.inventory
        return DeviceFit(inventory, DeviceDemand(inventory, claims), nodes, guess=guess)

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
        if self._needs.uses_devices(pod) or pod.uid in self._ledger.planned:
            for claim in self._needs.claims(pod):
                self._ledger.let_go(pod, claim)
            self._ledger.planned.pop(pod.uid, None)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        for kind in (ResourceClaim, ResourceSlice, DeviceClass, *TAINT_RULES):
            yield Watch(kind, needed_by=self._needs.uses_devices)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A bound pod gets no `unreserve`. In a simulation its claims are never written, so only this frees them."""
        if old and (new is None or new.finished):
            self._let_go(old)

    def likeness(self, pod: Pod) -> Hashable:
        """Every pod that reached `post_filter` is parked under this plugin, and those without claims are alike."""
        return None if self._needs.uses_devices(pod) else ()

    def events(self) -> Iterable[On[Any]]:
        for_claims = partial(On, awaits=self._keys, touches=lambda old, new: [_DEVICES])
        yield On(ResourceClaim, Change.ANY, self._claim_changed, awaits=self._keys, touches=_keys_of_claim)
        yield On(
            Pod,
            Change.DELETE,
            self._pod_left,
            awaits=self._keys,
            touches=lambda old, new: self._keys(old)[:1],
        )
        yield for_claims(ResourceSlice, Change.ADD | Change.DELETE | Change.CONTENT, self._slice_changed)
        yield for_claims(DeviceClass, Change.ADD | Change.CONTENT, self._may_care)
        yield for_claims(Node, Change.ADD | Change.LABELS | Change.RESOURCES, self._node_changed)
        for kind in TAINT_RULES:
            yield for_claims(kind, Change.DELETE | Change.CONTENT, self._may_care)

    def _may_be_served(self, pod: Pod, places: Collection[Place]) -> bool:
        """Whether a node in one of these places has enough devices. It evaluates no selector and makes no search."""
        if not (places and (self._needs.unallocated(pod) or self._needs.classes(pod))):
            return False
        if self._ledger.inventory.unread_pools > _MAX_POOLS_FOR_HINT:
            return True
        nodes = self.cluster.nodes
        if len(names := [place for place in places if isinstance(place, str)]) == len(places):
            nodes = self.cluster.only(names[0]) if len(names) == 1 else nodes.select(nodes.named(names))
        try:
            demands = self._needs.demands(pod, nodes)
            return any(
                (self._fit(claims, nodes, guess=True).has_enough() & where).any() for claims, where in demands
            )
        except Unservable:
            return False

    def _claim_changed(self, pod: Pod, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        claim = new or old
        if (
            claim
            and claim.namespace == pod.namespace
            and claim.name in (*pod.derived(claim_names), claim_name(pod))
        ):
            return True
        pools = FREED_POOLS.by(old, new) if self._needs.uses_devices(pod) else ()
        return self._may_be_served(pod, set().union(*map(self._ledger.inventory.places_of_pool, pools)))

    def _slice_changed(self, pod: Pod, old: ResourceSlice | None, new: ResourceSlice | None) -> bool:
        """One slice may complete its pool, or put the pool's other slices out of date."""
        places: set[Place] = set()
        for each in filter(None, (old, new) if self._needs.uses_devices(pod) else ()):
            places |= places_of(each) | self._ledger.inventory.places_of_pool(each.pool_key)
        return self._may_be_served(pod, places)

    def _node_changed(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        if new is None or not self._needs.uses_devices(pod):
            return False
        allocated = any(map(self._ledger.allocation, self._needs.claims(pod)))
        return allocated or self._may_be_served(pod, [new.name])

    def _pod_left(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None or not (self._needs.uses_devices(old) and self._needs.uses_devices(pod)):
            return False
        if old.namespace == pod.namespace and old.derived(claim_names).keys() & pod.derived(claim_names):
            return True
        return self._may_be_served(
            pod, [None if self._ledger.inventory.has_shared_devices else old.node_name]
        )

    def _keys(self, pod: Pod | None) -> list[str]:
        """One key that stands for all devices, and then the keys of its claims."""
        if pod is None or not self._needs.uses_devices(pod):
            return []
        names = [*pod.derived(claim_names), *([claim_name(pod)] if self._needs.classes(pod) else ())]
        return [_DEVICES, *(f"{pod.namespace}/{name}" for name in names)]

    def _may_care(self, pod: Pod, *_: object) -> bool:
        return self._needs.uses_devices(pod)


def _keys_of_claim(old: ResourceClaim | None, new: ResourceClaim | None) -> list[str]:
    keys = [each.key for each in (old, new) if each]
    return [_DEVICES, *keys] if FREED_POOLS.by(old, new) else keys


def _seconds(argument: str, duration: str) -> float:
    """Of one of Go's durations."""
    if not re.fullmatch(rf"\+?(0|({_PART})+)", duration):
        raise ValueError(f"{argument} must be a duration of zero or more, such as 10s")
    return sum(float(number) * _UNITS.get(unit, 1e-6) for number, unit in re.findall(_PART, duration))


def _being_given_back(claim: ResourceClaim) -> str:
    return f'the unused allocation of resourceclaim "{claim.name}" is being given back'
