"""The API's storage objects."""

from functools import cached_property
from typing import ClassVar

from moorage import (
    Claim,
    DiskSources,
    Fields,
    Kind,
    LabelSelector,
    Node,
    NodeSelector,
    Object,
    Requirement,
    Selector,
    whole_units,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"  # It still overrides the field.
_STORAGE = "storage.k8s.io/v1"

Where = NodeSelector | Selector
EVERYWHERE = Selector()


class Size(Fields):
    storage: str | float = 0


class Phase(Fields):
    phase: str = ""


class ClaimReference(Fields):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class VolumeAffinity(Fields):
    required: NodeSelector | None = None


class CsiSource(Fields):
    driver: str = ""
    volume_handle: str = ""


class VolumeSpec(DiskSources):
    access_modes: tuple[str, ...] = ()
    capacity: Size = Size()
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolume(Object):
    kind: ClassVar[Kind] = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return whole_units(self.spec.capacity.storage)

    @property
    def where(self) -> Where:
        """The nodes that can use it."""
        return self.spec.node_affinity.required or EVERYWHERE

    def reaches(self, node: Node) -> bool:
        required = self.spec.node_affinity.required
        return required is None or required.matches(node.name, node.labels)

    def names(self, claim: Claim) -> bool:
        """Whether it is set aside for this claim, and not for an earlier one of that name."""
        reference = self.spec.claim_ref
        return reference is not None and reference.key == claim.key and reference.uid in ("", claim.uid)

    @property
    def available(self) -> bool:
        return self.status.phase == "Available" and not (self.spec.claim_ref or self.terminating)


class TopologyValues(Fields):
    key: str = ""
    values: tuple[str, ...] | None = None


class TopologyTerm(Fields):
    match_label_expressions: tuple[TopologyValues, ...] = ()


class StorageClass(Object):
    kind: ClassVar[Kind] = Kind(_STORAGE, "StorageClass", "storageclasses", namespaced=False)
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @cached_property
    def provisions_in(self) -> list[Selector]:
        """A new volume can be made for a node that matches any of these."""
        if self.provisioner in ("", "kubernetes.io/no-provisioner"):
            return []
        if not self.allowed_topologies:
            return [EVERYWHERE]
        return [
            Selector(
                tuple(Requirement(key=each.key, operator="In", values=each.values or ()) for each in term)
            )
            for topology in self.allowed_topologies
            if (term := topology.match_label_expressions)
        ]


class StorageCapacity(Object):
    kind: ClassVar[Kind] = Kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities")
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | float | None = None
    maximum_volume_size: str | float | None = None

    @property
    def largest(self) -> int:
        """The size of the largest volume that can be made here."""
        size = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return whole_units(size or 0)


class DriverSpec(Fields):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(Object):
    kind: ClassVar[Kind] = Kind(_STORAGE, "CSIDriver", "csidrivers", namespaced=False)
    spec: DriverSpec = DriverSpec()


class Allocatable(Fields):
    count: int | None = None


class InstalledDriver(Fields):
    name: str = ""
    allocatable: Allocatable = Allocatable()


class CsiNodeSpec(Fields):
    drivers: tuple[InstalledDriver, ...] | None = None


class CsiNode(Object):
    kind: ClassVar[Kind] = Kind(_STORAGE, "CSINode", "csinodes", namespaced=False)
    spec: CsiNodeSpec = CsiNodeSpec()

    @property
    def limits(self) -> dict[str, int | None]:
        """For each driver on the node, how many volumes it can attach, if there is a limit."""
        return {each.name: each.allocatable.count for each in self.spec.drivers or ()}


class AttachmentSource(Fields):
    persistent_volume_name: str = ""


class AttachmentSpec(Fields):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object):
    kind: ClassVar[Kind] = Kind(_STORAGE, "VolumeAttachment", "volumeattachments", namespaced=False)
    spec: AttachmentSpec = AttachmentSpec()
