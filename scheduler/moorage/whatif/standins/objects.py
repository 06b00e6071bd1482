"""What the stand-ins read of objects, beyond what scheduling does."""

from typing import Annotated, ClassVar

from msgspec import Meta

from moorage.cluster.budgets import Budget
from moorage.model.meta import Fields, Kind, Object
from moorage.model.pod_spec import Condition, Resources, Toleration
from moorage.model.quantity import Quantity
from moorage.model.selectors import LabelSelector
from moorage.model.workloads import Ordinals, Template, WholeTemplate

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Amounts = dict[str, Quantity]


class StandInNamespace(Object):
    kind: ClassVar[Kind] = Kind("v1", "Namespace", "namespaces", namespaced=False)


class StandInPriorityClass(Object):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class Overhead(Fields):
    pod_fixed: Amounts = {}


class RuntimeScheduling(Fields):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    kind: ClassVar[Kind] = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Fields):
    type: str = ""
    min: Amounts = {}
    max: Amounts = {}
    default: Amounts = {}
    default_request: Amounts = {}


class Limits(Fields):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object):
    kind: ClassVar[Kind] = Kind("v1", "LimitRange", "limitranges")
    spec: Limits = Limits()


class QuotaScope(Fields):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class QuotaScopes(Fields):
    match_expressions: tuple[QuotaScope, ...] = ()


class QuotaSpec(Fields):
    hard: Amounts = {}
    scopes: tuple[str, ...] = ()
    scope_selector: QuotaScopes = QuotaScopes()


class StandInQuota(Object):
    kind: ClassVar[Kind] = Kind("v1", "ResourceQuota", "resourcequotas")
    spec: QuotaSpec = QuotaSpec()


class ClaimTemplate(Object):
    kind: ClassVar[Kind] = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")


class Capacity(Fields):
    capacity: Amounts = {}


class NodeCapacity(Fields):
    status: Capacity = Capacity()


# Pods, before admission.


class KeyedTerm(Fields):
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredKeyedTerm(Fields):
    pod_affinity_term: KeyedTerm = KeyedTerm()


class KeyedTerms(Fields):
    required_during_scheduling_ignored_during_execution: tuple[KeyedTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredKeyedTerm, ...] = ()


class KeyedAffinity(Fields):
    pod_affinity: KeyedTerms = KeyedTerms()
    pod_anti_affinity: KeyedTerms = KeyedTerms()


class AskedPort(Fields):
    container_port: int = 0


class AskedContainer(Fields):
    ports: tuple[AskedPort, ...] = ()


class AskedSpec(Fields):
    containers: tuple[AskedContainer, ...] = ()
    init_containers: tuple[AskedContainer, ...] = ()
    priority: int | None = None
    runtime_class_name: str = ""
    affinity: KeyedAffinity = KeyedAffinity()


class AskedPod(Fields):
    spec: AskedSpec = AskedSpec()


# Workloads of every kind.


class RollingUpdate(Fields):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: Count = 0


class Strategy(Fields):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class ControllerSpec(Fields):
    template: WholeTemplate
    replicas: Count = 1
    selector: LabelSelector = LabelSelector()
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[Template, ...] = ()
    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False
    paused: bool = False
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    pod_management_policy: str = "OrderedReady"


class ControllerStatus(Fields):
    succeeded: int = 0
    update_revision: str = ""
    conditions: tuple[Condition, ...] = ()


class Controller(Object, kw_only=True):
    spec: ControllerSpec
    status: ControllerStatus = ControllerStatus()


# Storage.


class StandInClaimReference(Fields):
    namespace: str = ""
    name: str = ""


class StorageSpec(Fields):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"


class StandInClaimSpec(StorageSpec):
    resources: Resources = Resources()
    selector: LabelSelector = LabelSelector()
    volume_name: str = ""


class StandInClaim(Object):
    kind: ClassVar[Kind] = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    spec: StandInClaimSpec = StandInClaimSpec()


class StandInVolumeSpec(StorageSpec):
    capacity: Amounts = {}
    claim_ref: StandInClaimReference | None = None


class StandInPhase(Fields):
    phase: str = ""


class StandInVolume(Object):
    kind: ClassVar[Kind] = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
    spec: StandInVolumeSpec = StandInVolumeSpec()
    status: StandInPhase = StandInPhase()


class StandInTopologyValues(Fields):
    key: str = ""
    values: tuple[str, ...] = ()


class StandInTopologyTerm(Fields):
    match_label_expressions: tuple[StandInTopologyValues, ...] = ()


class StandInStorageClass(Object):
    kind: ClassVar[Kind] = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[StandInTopologyTerm, ...] = ()

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


class DriverTopology(Fields):
    name: str = ""
    topology_keys: tuple[str, ...] | None = None


class DriverTopologies(Fields):
    drivers: tuple[DriverTopology, ...] | None = None


class StandInCsiNode(Object):
    kind: ClassVar[Kind] = Kind("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
    spec: DriverTopologies = DriverTopologies()


READ_KINDS: tuple[type[Object], ...] = (
    StandInNamespace,
    StandInPriorityClass,
    RuntimeClass,
    LimitRange,
    StandInClaim,
    StandInVolume,
    StandInStorageClass,
    StandInCsiNode,
    StandInQuota,
    ClaimTemplate,
    Budget,
)
