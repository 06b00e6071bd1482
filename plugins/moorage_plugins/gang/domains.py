"""The domains of `gang-topology-key` that a gang may go to."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from moorage import Cluster, Pod, Selector


def domains_for(
    cluster: Cluster, enforces: Callable[[str], bool], key: str, pods: list[Pod]
) -> list[Selector]:
    """Those that are large enough for these pods. The fullest comes first, if it has that much free."""
    nodes, wanted = cluster.nodes, Counter(pods=len(pods))
    for pod in pods:
        cluster.spend(1 + len(pod.requests) // 4, "its gang's requests")
        wanted.update(pod.requests)
    cluster.spend(len(wanted) * (10 + len(nodes) // 50), "its gang's requests")
    domains = nodes.label(key)
    large, short, fullness = domains.totals() > 0, np.zeros(len(domains.values), np.bool_), []
    for name, amount in wanted.items():
        whole, free = (
            domains.totals(nodes.allocatable(name)),
            domains.totals(np.maximum(nodes.free(name), 0)),
        )
        if whole.any() and enforces(name):  # One that no node has is refused with its reason.
            large &= whole >= amount
            short |= free < amount
            fullness.append(1 - free / np.maximum(whole, 1))
    order = np.lexsort([-np.max(fullness or [short], axis=0).astype(float), short])
    cluster.spend(3 * int(large.sum()), "its gang's domains")
    return [Selector.of({key: domains.values[code]}) for code in order.tolist() if code and large[code]]
