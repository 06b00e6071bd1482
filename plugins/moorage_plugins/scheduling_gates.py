"""`spec.schedulingGates`."""

from collections.abc import Iterable
from typing import Any

from moorage import On, Plugin, Pod, Status

MAX_NAMED = 100


class SchedulingGates(Plugin):
    """Holds a pod out of the queue until its last gate is removed."""

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if gates := pod.spec.scheduling_gates:
            return Status.unresolvable(
                f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates[:MAX_NAMED])}]"
            )
        return None

    def events(self) -> Iterable[On[Any]]:
        return ()  # Only an edit of the pod itself helps, and that always wakes it.
