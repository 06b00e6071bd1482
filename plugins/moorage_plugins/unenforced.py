"""kube-scheduler's plugins whose rules Moorage does not enforce.

They keep their names and arguments, so that a configuration written for kube-scheduler loads. A pod with one
of their constraints waits and says so, unless its profile disables the plugin.
"""

from collections.abc import Iterable
from typing import Any

from moorage import On, Plugin, Pod, Status


class Unenforced(Plugin):
    def constraint(self, pod: Pod) -> str | None:
        """The constraint of this plugin that applies to the pod, if any."""
        raise NotImplementedError

    def pre_filter(self, pod: Pod) -> Status | None:
        if constraint := self.constraint(pod):
            return Status.unresolvable(f"Moorage does not enforce {constraint} (plugin {self.name})")
        return None

    def events(self) -> Iterable[On[Any]]:
        return ()


class DynamicResources(Unenforced):
    filter_timeout: str = "10s"

    def constraint(self, pod: Pod) -> str | None:
        return "resourceClaims" if pod.spec.resource_claims else None


class Gang(Unenforced):
    reads = ("moorage.dev/gang", "moorage.dev/gang-size", "moorage.dev/gang-topology-key")

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        marks = ("moorage.dev/gang", "scheduling.x-k8s.io/pod-group", "scheduling.k8s.io/group-name")
        return next(
            (f"gangs ({mark})" for mark in marks if mark in pod.annotations or mark in pod.labels), None
        )

    def constraint(self, pod: Pod) -> str | None:
        return self.requirement(pod)
