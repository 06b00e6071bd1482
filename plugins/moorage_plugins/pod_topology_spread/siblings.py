"""Which pods count as a pod's own kind for default spreading: those of its Services and its controller."""

from collections.abc import Iterable
from typing import Any, ClassVar

from moorage import Fields, Groups, Index, Kind, Object, Pod, PodSelector, Selector, SelectorMap, Watch


class ServiceSpec(Fields):
    selector: dict[str, str] = {}


class Service(Object):
    kind: ClassVar[Kind] = Kind("v1", "Service", "services")
    spec: ServiceSpec = ServiceSpec()


class Siblings(Index):
    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._services: SelectorMap[tuple[str, Selector]] = SelectorMap()

    def selector(self, pod: Pod) -> Selector:
        """It is empty for a pod that has neither."""
        controller = self._groups.controller(pod)
        selector = controller.selector if controller else Selector()
        for _, of_service in self._services.selecting(pod):
            selector &= of_service
        return selector

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Service, self._service_changed)

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old is not None:
            self._services.discard((old.key, Selector.of(old.spec.selector)))
        if new is not None and new.spec.selector:
            selector = Selector.of(new.spec.selector)
            self._services.put((new.key, selector), PodSelector(selector, frozenset([new.namespace])))
