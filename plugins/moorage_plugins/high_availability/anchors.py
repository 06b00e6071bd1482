"""Where a member's claims tie it."""

from collections.abc import Sequence

import numpy as np

from moorage import Claim, Cluster, Node
from moorage_plugins.support.storage.objects import PersistentVolume
from moorage_plugins.support.storage.zones import outside, zones_of

TYING = "finding where the volumes of its group are"


def bound_volumes(cluster: Cluster, claims: Sequence[Claim]) -> list[PersistentVolume]:
    names = (claim.spec.volume_name for claim in claims if claim.bound)
    return [volume for name in names if (volume := cluster.get(PersistentVolume, name))]


def anchor(cluster: Cluster, claims: Sequence[Claim], key: str) -> str | None:
    """A node that can use all the claims' volumes, if all such nodes are in one domain."""
    for claim in claims:
        if (node := cluster.get(Node, claim.being_made_on)) and key in node.labels:
            return node.name
    volumes = bound_volumes(cluster, claims)
    confining = [each for each in volumes if each.spec.node_affinity.required or zones_of(each)]
    if not confining:
        return None
    nodes = cluster.nodes
    domains = nodes.label(key)
    usable = ~domains.missing
    for volume in confining:
        cluster.spend(10 + len(nodes) // 500, TYING)
        usable &= nodes.matching(volume.where) & ~outside(volume, nodes)
    codes = domains.codes[usable]
    return nodes[int(np.argmax(usable))].name if len(codes) and codes.min() == codes.max() else None


def tie_of(claim: Claim | None) -> tuple[bool, str]:
    """All of a claim whose change may move its member."""
    return (claim.bound, claim.being_made_on) if claim else (False, "")
