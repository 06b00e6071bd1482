"""The arithmetic that the workload controllers share."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from moorage.model.pod import Pod
from moorage.model.quantity import share_of
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.standins.objects import Strategy

COST = "controller.kubernetes.io/pod-deletion-cost"


def is_available(pod: Pod) -> bool:
    """A pod that is placed in a what-if is taken to start at once."""
    return bool(pod.node_name) and not (pod.unready or pod.terminating)


def first_to_go(pods: Iterable[Pod]) -> list[Pod]:
    """In a ReplicaSet's order: unbound, not Ready, cheapest to delete, on the most crowded node, newest."""
    pods = list(pods)
    on_node = Counter(each.node_name for each in pods)

    def order(pod: Pod) -> tuple[object, ...]:
        made, cost = pod.metadata.creation_timestamp, 0
        with suppress(ValueError):
            cost = int(pod.annotations.get(COST, 0))
        return (
            bool(pod.node_name),
            not pod.unready,
            cost,
            -on_node[pod.node_name],
            -made.timestamp() if made else 0,
            pod.name,
        )

    return sorted(pods, key=order)


def rolling_bounds(manifest: Manifest, field: str, strategy: Strategy, replicas: int) -> tuple[int, int]:
    """The surge, and how many may be unavailable. `field` is a Deployment's `strategy`, or `updateStrategy`."""
    given, of_deployment = strategy.rolling_update, field == "strategy"
    surge, unavailable = ("25%", "25%") if of_deployment else (0, 1)
    try:
        more = share_of(surge if given.max_surge is None else given.max_surge, replicas, math.ceil)
        fewer = share_of(
            unavailable if given.max_unavailable is None else given.max_unavailable,
            replicas,
            math.floor if of_deployment else math.ceil,
        )
    except ValueError as error:
        raise manifest.error(f"spec.{field}.rollingUpdate", str(error)) from None
    return more, fewer if more or fewer else 1
