"""DeviceClasses, and the extended resources that they serve. NodeResourcesFit leaves those to DynamicResources."""

from typing import Any, ClassVar

from moorage import Fields, Index, Kind, Object, Pod

GROUP = "resource.k8s.io"


class Expression(Fields):
    expression: str = ""


class DeviceSelector(Fields):
    cel: Expression = Expression()


class DeviceConfiguration(Fields):
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class ClassSpec(Fields):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()
    extended_resource_name: str = ""
    extended_resource_request: Any = None  # Alpha, and not enforced.


class DeviceClass(Object):
    kind: ClassVar[Kind] = Kind(f"{GROUP}/v1", "DeviceClass", "deviceclasses", namespaced=False)
    spec: ClassSpec = ClassSpec()


class ClassResources(Index):
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}  # By resource.
        self.profiles: set[str] = set()  # Those that allocate devices.

    def of(self, pod: Pod, profile: str) -> dict[str, str]:
        """The class of each such resource that the pod asks for."""
        if not self.classes or self.classes.keys().isdisjoint(pod.requests) or profile not in self.profiles:
            return {}
        return {name: self.classes[name] for name in pod.requests if name in self.classes}

    def serves(self, resource: str, profile: str) -> bool:
        return resource in self.classes and profile in self.profiles
