"""The kinds of `resource.k8s.io`, as far as allocation reads them."""

from datetime import datetime
from typing import Any, ClassVar

from msgspec import field

from moorage import Fields, Kind, Metadata, NodeSelector, Object, whole_units
from moorage_plugins.support.device_classes import GROUP, DeviceConfiguration, DeviceSelector

FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_DEVICES = 32  # In one claim.
MAX_CONSUMERS = 256

DeviceId = tuple[str, str, str]  # Driver, pool and name.


Quantity = str | int | float


def thousandths(quantity: Quantity) -> int:
    """A share of a device may be a fraction of a unit."""
    return whole_units(quantity, "cpu")


class DeviceTaint(Fields):
    key: str = ""
    value: str = ""
    effect: str = ""


class DeviceToleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        applies = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return applies and (self.operator == "Exists" or self.value == taint.value)


class RuleSelector(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    # Only `v1alpha3` has these two.
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class RuleSpec(Fields):
    device_selector: RuleSelector | None = None
    taint: DeviceTaint = DeviceTaint()


class TaintRule(Object):
    kind: ClassVar[Kind] = Kind(f"{GROUP}/v1", "DeviceTaintRule", "devicetaintrules", namespaced=False)
    spec: RuleSpec = RuleSpec()

    def covers(self, pool: tuple[str, str]) -> bool:
        """Whether it may select devices of the pool with this driver and name."""
        selector = self.spec.device_selector
        return selector is not None and selector.driver in ("", pool[0]) and selector.pool in ("", pool[1])

    def selects(self, device: DeviceId) -> bool:
        selector = self.spec.device_selector
        return selector is not None and self.covers(device[:2]) and selector.device in ("", device[2])


class BetaTaintRule(TaintRule):
    kind: ClassVar[Kind] = TaintRule.kind._replace(api_version=f"{GROUP}/v1beta2")


class AlphaTaintRule(TaintRule):
    kind: ClassVar[Kind] = TaintRule.kind._replace(api_version=f"{GROUP}/v1alpha3")


TAINT_RULES = (TaintRule, BetaTaintRule, AlphaTaintRule)


class Reach(Fields):
    """From which nodes a slice or a device can be used."""

    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class Counted(Fields):
    value: Quantity = 0


class CounterSet(Fields):
    name: str = ""
    counters: dict[str, Counted] = {}


class CounterUse(Fields):
    counter_set: str = ""
    counters: dict[str, Counted] = {}


class DeviceSpec(Reach):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}  # Each holds one value, under the name of its type.
    capacity: dict[str, dict[str, Any]] = {}
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterUse, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    # Alpha, and not enforced.
    skip_node_operations: Any = None
    node_allocatable_resources: Any = None
    node_allocatable_resource_mappings: Any = None

    @property
    def lacking(self) -> str:
        """The field, if any, that keeps us from allocating the device."""
        fields = {
            "skipNodeOperations": self.skip_node_operations,
            "nodeAllocatableResources": self.node_allocatable_resources,
            "nodeAllocatableResourceMappings": self.node_allocatable_resource_mappings,
        }
        return next((name for name, value in fields.items() if value), "")


class PoolSpec(Fields):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Reach):
    driver: str = ""
    pool: PoolSpec = PoolSpec()
    per_device_node_selection: bool = False
    devices: tuple[DeviceSpec, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: Any = None  # Alpha, and not enforced.


class ResourceSlice(Object):
    kind: ClassVar[Kind] = Kind(f"{GROUP}/v1", "ResourceSlice", "resourceslices", namespaced=False)
    spec: SliceSpec = SliceSpec()

    @property
    def pool_key(self) -> tuple[str, str]:
        return self.spec.driver, self.spec.pool.name


class CapacityRequests(Fields):
    requests: dict[str, Quantity] = {}


class ExactRequest(Fields):
    name: str = ""  # Only an entry of `firstAvailable` has one.
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: Any = None  # Alpha, and not enforced.


class Request(Fields):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class Constraint(Fields):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Fields):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class ResourceClaimSpec(Fields):
    devices: DeviceClaim = DeviceClaim()


class Result(Fields):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    share_id: str = field(default="", name="shareID")  # Set if the device allows several allocations.
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class AllocatedDevices(Fields):
    results: tuple[Result, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class Allocation(Fields):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None

    @property
    def taken(self) -> list[Result]:
        """Admin access takes a device from nobody."""
        return [each for each in self.devices.results if not each.admin_access]


class Consumer(Fields):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class DeviceCondition(Fields):
    type: str = ""
    status: str = ""


class DeviceStatus(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")
    conditions: tuple[DeviceCondition, ...] | None = None


class ClaimStatus(Fields):
    devices: tuple[DeviceStatus, ...] = ()
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimMetadata(Metadata):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object):
    kind: ClassVar[Kind] = Kind(f"{GROUP}/v1", "ResourceClaim", "resourceclaims")
    metadata: ClaimMetadata = ClaimMetadata()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def version(self) -> int:
        return int(self.metadata.resource_version or 0)

    @property
    def consumers(self) -> set[str]:
        """Their UIDs."""
        return {each.uid for each in self.status.reserved_for}
