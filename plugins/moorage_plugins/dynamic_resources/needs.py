"""What a pod needs of devices: the claims that it names, and the one for its extended resources."""

from collections.abc import Iterator

import numpy as np

from moorage import Cluster, Mask, Nodes, Pod
from moorage_plugins.dynamic_resources.claims import claims_of, has_claims
from moorage_plugins.dynamic_resources.extended import (
    ExtendedClasses,
    claim_for,
    claim_name,
    is_own,
    variants,
)
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import ResourceClaim
from moorage_plugins.support.device_classes import ClassResources


class Needs:
    def __init__(self, cluster: Cluster, profile: str) -> None:
        self._cluster, self._profile, self._ledger = cluster, profile, cluster.index(Ledger)
        self._by_class = cluster.index(ClassResources)
        self._by_class.profiles.add(profile)
        cluster.index(ExtendedClasses)

    def uses_devices(self, pod: Pod) -> bool:
        return has_claims(pod) or bool(self._by_class.classes and self.classes(pod))

    def classes(self, pod: Pod) -> dict[str, str]:
        return self._by_class.of(pod, self._profile)

    def claims(self, pod: Pod) -> list[ResourceClaim]:
        """With the one for its extended resources, if that has been made or planned."""
        claims = claims_of(self._cluster, pod)
        extended = self.extended_claim(pod)
        return (
            [*claims, extended] if extended and all(each.key != extended.key for each in claims) else claims
        )

    def extended_claim(self, pod: Pod) -> ResourceClaim | None:
        planned = self._ledger.planned.get(pod.uid)
        if not (planned or self.classes(pod)):
            return None
        status = pod.status.extended_resource_claim_status
        made = self._cluster.get(
            ResourceClaim, f"{pod.namespace}/{status.resource_claim_name if status else claim_name(pod)}"
        )
        return made if made and is_own(made, pod) else planned

    def demands(self, pod: Pod, nodes: Nodes) -> Iterator[tuple[list[ResourceClaim], Mask]]:
        """The claims that need devices, and on which nodes. A device plugin spares the pod a claim on its node."""
        claims, classes = self.unallocated(pod), self.classes(pod)
        if not classes or self.extended_claim(pod):
            yield claims, np.ones(len(nodes), np.bool_)
            return
        for resources, where in variants(classes, nodes):
            self._cluster.spend(50 + 5 * len(pod.spec.containers), "reading its resourceclaims")
            yield (
                [*claims, claim_for(pod, {name: classes[name] for name in resources})]
                if resources
                else claims,
                where,
            )

    def unallocated(self, pod: Pod) -> list[ResourceClaim]:
        return [claim for claim in self.claims(pod) if self._ledger.allocation(claim) is None]

    def out_of_reach(self, pod: Pod, nodes: Nodes) -> Mask:
        away = np.zeros(len(nodes), np.bool_)
        for claim in self.claims(pod):
            if (allocation := self._ledger.allocation(claim)) and allocation.node_selector:
                self._cluster.spend(10, "reading its resourceclaims")
                away |= ~nodes.matching(allocation.node_selector)
        if (classes := self.classes(pod)) and (extended := self.extended_claim(pod)):
            # It was made for a binding that failed, and does not suit a node with other device plugins.
            for resources, where in variants(classes, nodes):
                away |= where & (
                    claim_for(pod, {name: classes[name] for name in resources}).spec != extended.spec
                )
        return away
