"""The parts of a pod's spec and status that scheduling reads."""

from datetime import datetime

from moorage.model.meta import Fields
from moorage.model.node import Taint
from moorage.model.quantity import Quantity
from moorage.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, as_int64
from moorage.model.volumes import Volume


class Resources(Fields):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Fields, rename={"host_port": "hostPort", "host_ip": "hostIP"}):
    host_port: int = 0
    host_ip: str = ""
    protocol: str = "TCP"


class RestartRule(Fields):
    action: str = ""


class VolumeMount(Fields, gc=False):
    bind_mount_options: tuple[str, ...] = ()


class Container(Fields):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the app."""
        return self.restart_policy == "Always"


class Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            # Only plain decimal numbers compare: no plus sign, and no leading zero.
            have, bound = as_int64(taint.value), as_int64(self.value)
            if have is None or bound is None or (str(have), str(bound)) != (taint.value, self.value):
                return False
            return have > bound if self.operator == "Gt" else have < bound
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


_AFFINITY_KEYS = {
    "required": "requiredDuringSchedulingIgnoredDuringExecution",
    "preferred": "preferredDuringSchedulingIgnoredDuringExecution",
}


class PreferredNodeTerm(Fields):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinityTerms(Fields, rename=_AFFINITY_KEYS):
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodeTerm, ...] = ()


class PodAffinityTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPodTerm(Fields):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinityTerms(Fields, rename=_AFFINITY_KEYS):
    required: tuple[PodAffinityTerm, ...] = ()
    preferred: tuple[PreferredPodTerm, ...] = ()


class Affinity(Fields):
    node_affinity: NodeAffinityTerms = NodeAffinityTerms()
    pod_affinity: PodAffinityTerms = PodAffinityTerms()
    pod_anti_affinity: PodAffinityTerms = PodAffinityTerms()


class SpreadConstraint(Fields):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Named(Fields):
    name: str = ""


class PodClaim(Fields):
    """An entry of `resourceClaims`, or of `resourceClaimStatuses`, which names the claims made from templates."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Fields):
    pod_group_name: str = ""


class PodSpec(Fields):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    host_network: bool = False
    host_users: bool = True
    overhead: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()
    workload_ref: Fields | None = None
    scheduling_group: SchedulingGroup | None = None
    resource_claims: tuple[PodClaim, ...] = ()


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class ContainerStatus(Fields):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class ClaimedAmount(Fields):
    name: str = ""
    quantity: Quantity = 0
    per_pod: Quantity = 0
    per_container: Quantity = 0


class ClaimedResources(Fields):
    """What the devices of one claim take from the node's CPU, memory and huge pages."""

    containers: tuple[str, ...] = ()
    resources: dict[str, Quantity] = {}  # In 1.36. The next two replace it in 1.37.
    mapping: tuple[ClaimedAmount, ...] = ()
    overhead: tuple[ClaimedAmount, ...] = ()


class PodStatus(Fields):
    phase: str = ""
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None
    node_allocatable_resource_claim_statuses: tuple[ClaimedResources, ...] = ()

    def condition(self, type: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == type:
                return condition
        return None
