"""When a node will have devices for claims. No sum tells that, so the filters are asked."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec.structs import replace

from moorage import Cluster, Pod, Scheduler
from moorage_plugins.dynamic_resources.claims import claim_names


def fewest_to_end(
    cluster: Cluster, scheduler: Scheduler, pods: Sequence[Pod], node_name: str, ending: Sequence[Pod]
) -> int | None:
    """How many of `ending`, from the first, must end before the claims of all these pods get devices there."""
    probe = _with_all_claims(pods)

    def fits(count: int) -> bool:
        with cluster.trial(after_evictions=True) as trial:
            for each in ending[:count]:
                trial.remove(each)
            return scheduler.refusal(probe, node_name) is None

    return bisect_left(range(len(ending)), True, key=fits) if fits(len(ending)) else None


def _with_all_claims(pods: Sequence[Pod]) -> Pod:
    first, entry = pods[0], pods[0].spec.resource_claims[0]
    names = {name: None for each in pods for name in each.derived(claim_names)}
    claims = tuple(replace(entry, name=name, resource_claim_name=name) for name in names)
    return replace(first, spec=replace(first.spec, resource_claims=claims))
