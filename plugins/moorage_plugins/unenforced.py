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
