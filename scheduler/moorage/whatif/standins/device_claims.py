"""The controller that gives each pod a ResourceClaim from each of its templates."""

from msgspec.structs import replace

from moorage.model.merge_patch import merged
from moorage.model.pod import Pod
from moorage.model.pod_spec import PodClaim
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.standins.objects import ClaimTemplate
from moorage.whatif.standins.server import StandInServer

_CLAIM = (ClaimTemplate.kind.api_version, "ResourceClaim")


class DeviceClaims:
    def __init__(self, server: StandInServer, inventory: Inventory) -> None:
        self._server = server
        self._templates = {each.key: each for each in inventory.of(ClaimTemplate.kind)}

    def make(self, pod: Pod) -> Pod:
        """Gives the pod with their names in its status."""
        made, known = [], {each.name for each in pod.status.resource_claim_statuses}
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        for wanted in pod.spec.resource_claims:
            template = self._templates.get(f"{pod.namespace}/{wanted.resource_claim_template_name}")
            if template and wanted.name not in known:
                body = merged(template.fields().get("spec", {}), {"metadata": {"ownerReferences": [owner]}})
                self._server.apply(template.make(*_CLAIM, name := f"{pod.name}-{wanted.name}", body, "spec"))
                made.append(PodClaim(name=wanted.name, resource_claim_name=name))
        if made:
            statuses = (*pod.status.resource_claim_statuses, *made)
            self._server.engine.upsert(
                pod := replace(pod, status=replace(pod.status, resource_claim_statuses=statuses))
            )
        return pod

    def collect(self, pod: Pod) -> None:
        """They go with the pod, which frees their devices."""
        for each in pod.status.resource_claim_statuses:
            self._server.delete(*_CLAIM, f"{pod.namespace}/{each.resource_claim_name}")
