"""Which claims a pod names."""

from moorage import Cluster, Pod
from moorage_plugins.dynamic_resources.objects import ResourceClaim


def has_claims(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims or pod.status.extended_resource_claim_status)


def claim_names(pod: Pod) -> dict[str, bool]:
    """Each name, with whether the claim was made from a template for this pod."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    names = {
        each.resource_claim_name or made.get(each.name, ""): not each.resource_claim_name
        for each in pod.spec.resource_claims
    }
    if extended := pod.status.extended_resource_claim_status:
        names[extended.resource_claim_name] = True
    names.pop("", None)
    return names


def claims_of(cluster: Cluster, pod: Pod) -> list[ResourceClaim]:
    """Those that exist."""
    claims = cluster.all(ResourceClaim)
    cluster.spend(2 * len(pod.spec.resource_claims), "reading its resourceclaims")
    return [claim for name in pod.derived(claim_names) if (claim := claims.get(f"{pod.namespace}/{name}"))]


def missing_claim(cluster: Cluster, pod: Pod) -> str | None:
    """What the pod waits for, if one of its claims is not there for it."""
    cluster.spend(2 * len(pod.spec.resource_claims), "reading its resourceclaims")
    # An entry with no claim's name says that none is needed.
    settled = {each.name for each in pod.status.resource_claim_statuses}
    for each in pod.spec.resource_claims:
        if not each.resource_claim_name and each.name not in settled:
            template = each.resource_claim_template_name
            return f'waiting for a resourceclaim to be made from resourceclaimtemplate "{template}"'
    for name, from_template in pod.derived(claim_names).items():
        claim = cluster.get(ResourceClaim, f"{pod.namespace}/{name}")
        if claim is None:
            return f'resourceclaim "{name}" not found in {ResourceClaim.kind.api_version}'
        if claim.terminating:
            return f'resourceclaim "{name}" is being deleted'
        if from_template and not (claim.controller and claim.controller.uid == pod.uid):
            return f'resourceclaim "{name}" was not created for this pod'
    return None
