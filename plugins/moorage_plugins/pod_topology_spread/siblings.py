"""Which pods count as a pod's own kind for default spreading: those of its Services and its controller."""

from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

from moorage import Fields, Groups, Index, Kind, Object, Pod, PodSelector, Selector, SelectorMap, Watch

SIBLINGS = "the selectors of its Services and its controller"


class ServiceSpec(Fields):
    selector: dict[str, str] = {}


class Service(Object):
    kind: ClassVar[Kind] = Kind("v1", "Service", "services")
    spec: ServiceSpec = ServiceSpec()


class Siblings(Index):
    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._services: SelectorMap[str] = SelectorMap()
        self._spend = partial(self.cluster.spend, what=SIBLINGS)

    def selector(self, pod: Pod) -> Selector:
        """It is empty for a pod that has neither."""
        controller = self._groups.controller(pod)
        selector = controller.selector if controller else Selector()
        if len(selector.requirements) > 8:
            self._spend(selector.size)  # The caller hashes it.
        labels: dict[str, str] = {}  # They all match the pod, so they cannot disagree.
        for key in self._services.selecting(pod, self._spend):
            labels.update(self.cluster.all(Service)[key].spec.selector)
        if not labels:
            return selector
        self._spend(len(labels))
        return selector & Selector.of(labels)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Service, self._service_changed)

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old is not None and new is not None and old.spec == new.spec:
            return
        if old is not None:
            self._services.discard(old.key)
        if new is not None and new.spec.selector:
            self._services.put(
                new.key, PodSelector(Selector.of(new.spec.selector), frozenset([new.namespace]))
            )
