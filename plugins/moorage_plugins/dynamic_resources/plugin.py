"""Resource claims: going where their devices are, and allocating devices to claims that have none."""

import re
from collections.abc import Hashable, Iterable, Set
from typing import Any

import numpy as np

from moorage import (
    Api,
    ApiError,
    Change,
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
from moorage_plugins.dynamic_resources.demand import NO_DEVICES, DeviceDemand, Unservable
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import (
    MAX_CONSUMERS,
    TAINT_RULES,
    DeviceClass,
    ResourceClaim,
    ResourceSlice,
)
from moorage_plugins.dynamic_resources.writes import do_chores, secure

ELSEWHERE = Status.unresolvable("resourceclaim not available on the node")
NOTHING_TO_GIVE_BACK = Status.unresolvable("")
_DEVICES = "devices"  # A key of `contention`, beside the keys of claims.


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
            if claim.key in self._ledger.returning:
                return Status.pending(_being_given_back(claim))
            if len(self._ledger.consumers(claim) - {pod.uid}) >= MAX_CONSUMERS:
                return Status.unresolvable(f'resourceclaim "{claim.name}" is in use by {MAX_CONSUMERS} pods')
        try:
            DeviceDemand(self._ledger.inventory, self._unallocated(pod))
        except Unservable as error:
            return Status.unresolvable(str(error))
        return None

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        away = self._out_of_reach(pod, nodes)
        yield away, ELSEWHERE
        for refused, status in DeviceDemand(self._ledger.inventory, self._unallocated(pod)).refusals(nodes):
            yield refused & ~away, status

    def contention(self, pod: Pod) -> Contention | None:
        if not pod.spec.resource_claims:
            return None
        keys = [f"{pod.namespace}/{name}" for name in pod.derived(claim_names)]
        takes = (_DEVICES, *keys)
        if not self._unallocated(pod):
            return Contention(takes, avoids_anywhere=keys)
        if self._ledger.inventory.has_shared_devices:
            return Contention(takes, avoids_anywhere=takes)
        return Contention(takes, avoids_on_node=(_DEVICES,), avoids_anywhere=keys)

    def post_filter(self, pod: Pod, candidates: Nodes, reasons: Set[str]) -> Status | None:
        """Give back an allocation that nobody uses, if it keeps the pod off a node that would do otherwise."""
        if not pod.spec.resource_claims:
            return NOTHING_TO_GIVE_BACK
        nodes = self.cluster.nodes
        for claim in claims_of(self.cluster, pod):
            where = claim.status.allocation and claim.status.allocation.node_selector
            if where and self._is_unused(claim, pod):
                others = nodes.select(~nodes.matching(where))
                if any(self.scheduler.refusal(pod, node.name) == ELSEWHERE for node in others):
                    self._ledger.give_back(claim)
                    return Status.unresolvable(_being_given_back(claim))
        return NOTHING_TO_GIVE_BACK

    def reserve(self, pod: Pod, node: Node) -> Status | None:
        if not pod.spec.resource_claims:
            return None
        if refusal := self.pre_filter(pod):  # An extender may have taken its time since the filters ran.
            return refusal
        if self._out_of_reach(pod, self.cluster.only(node.name)).any():
            return ELSEWHERE
        claims = self._unallocated(pod)
        choice = DeviceDemand(self._ledger.inventory, claims).choose(node)
        if choice is None:
            return NO_DEVICES
        for number, claim in enumerate(claims):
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

    def _out_of_reach(self, pod: Pod, nodes: Nodes) -> Mask:
        away = np.zeros(len(nodes), np.bool_)
        for claim in claims_of(self.cluster, pod):
            if (allocation := self._ledger.allocation(claim)) and allocation.node_selector:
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
        """A bound pod gets no `unreserve`, and where no binding hook runs its claims never show it."""
        if old and (new is None or new.finished):
            self._let_go(old)

    def likeness(self, pod: Pod) -> Hashable:
        """Any pod that reached `post_filter` is parked here too."""
        return None if pod.spec.resource_claims else ()

    def events(self) -> Iterable[On[Any]]:
        yield On(ResourceClaim, Change.ANY, self._claim_changed)
        yield On(ResourceSlice, Change.ADD | Change.DELETE | Change.CONTENT, self._is_served)
        yield On(DeviceClass, Change.ADD | Change.CONTENT, _has_claims)
        yield On(Node, Change.ADD | Change.LABELS, _has_claims)
        yield On(Pod, Change.DELETE, self._pod_left)
        for kind in TAINT_RULES:
            yield On(kind, Change.DELETE | Change.CONTENT, self._is_served)

    def _is_served(self, pod: Pod, *_: object) -> bool:
        """Whether some node would pass this plugin now."""
        if self.pre_filter(pod) is not None:
            return False
        masks = [mask for mask, _ in self.filter_nodes(pod, self.cluster.nodes)]
        return not np.any(masks, axis=0).all()

    def _claim_changed(self, pod: Pod, old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
        claim = new or old
        if claim and claim.namespace == pod.namespace and claim.name in pod.derived(claim_names):
            return True
        return self._ledger.freed and self._is_served(pod)

    def _pod_left(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is None or not (old.spec.resource_claims and pod.spec.resource_claims):
            return False
        shared = old.namespace == pod.namespace and old.derived(claim_names).keys() & pod.derived(claim_names)
        return bool(shared) or self._is_served(pod)


def _has_claims(pod: Pod, *_: object) -> bool:
    return bool(pod.spec.resource_claims)


def _being_given_back(claim: ResourceClaim) -> str:
    return f'the unused allocation of resourceclaim "{claim.name}" is being given back'
