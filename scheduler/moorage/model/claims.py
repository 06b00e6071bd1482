"""PersistentVolumeClaims. Besides storage, they tell which Job's pod stands for which member of a database."""

from typing import ClassVar

from moorage.model.meta import Fields, Kind, Object, cached
from moorage.model.quantity import whole_units
from moorage.model.selectors import LabelSelector

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"  # It still overrides the field.
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Size(Fields):
    storage: str | float = 0


class Phase(Fields):
    phase: str = ""


class ClaimResources(Fields):
    requests: Size = Size()


class ClaimSpec(Fields):
    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Claim(Object):
    kind: ClassVar[Kind] = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def class_name(self) -> str:
        return self.annotations.get(_BETA_CLASS, self.spec.storage_class_name or "")

    @cached
    def size(self) -> int:
        return whole_units(self.spec.resources.requests.storage)

    @property
    def bound(self) -> bool:
        """A user may set `volumeName` too. It is a binding only once the controller has added its annotation."""
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.annotations

    @property
    def being_made_on(self) -> str:
        """The node that a provisioner was told to make its volume for, until it is bound."""
        return "" if self.bound else self.annotations.get(_SELECTED_NODE, "")
