"""Other schedulers' pods that have no node yet: their nominations, and what became of their bindings' reviews."""

from collections.abc import Container
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.clock import Clock
from moorage.engine.state.holds import Holds, held_on
from moorage.framework.hold import Hold
from moorage.model.pod import Pod

# Anyone can forge a review, so this is all the time for which reviews can make one pod take up room.
ADMITTED_SECONDS = 30
# Its scheduler keeps choosing the node that looks empty, so a hold must not refuse a pod for ever.
PATIENCE_SECONDS = 45
_ASIDE = ":nominated"  # No pod has a colon in its name.


@dataclass(slots=True)
class _Reviewed:
    first_admitted: float | None = None
    first_refused: float | None = None
    admitted_to: str = ""  # The node of the last binding that was admitted.


class ForeignPods:
    def __init__(self, profiles: Container[str], holds: Holds, clock: Clock, own_namespace: str) -> None:
        self.admitted: set[str] = (
            set()
        )  # The keys of those that take up room before the watch shows them bound.
        self.unreviewed = 0  # How many were bound with no review.
        self._profiles, self._holds, self._clock, self._own_namespace = profiles, holds, clock, own_namespace
        self._reviewed: dict[str, _Reviewed] = {}

    def follow_nomination(self, pod: Pod, admitted: Pod | None) -> None:
        """A hold gives way to its own pod. So while that is admitted elsewhere, the room is held under another name."""
        node_name, held = pod.status.nominated_node_name, pod
        if node_name and admitted and admitted.node_name != node_name:
            held = replace(pod, metadata=replace(pod.metadata, name=pod.name + _ASIDE))
        if node_name:
            self._holds.put(Hold(held_on(held, node_name), shown=True))
        for key in (pod.key, pod.key + _ASIDE):
            if self._holds.nomination(key) and not (node_name and key == held.key):
                self._holds.release(key)

    def is_nomination(self, hold: Hold) -> bool:
        return hold.shown and hold.pod.spec.scheduler_name not in self._profiles

    def note_review(self, pod: Pod, *, refused: bool) -> None:
        reviewed = self._reviewed.setdefault(pod.key, _Reviewed())
        if refused and reviewed.first_refused is None:
            reviewed.first_refused = self._clock.now
        if not refused:
            reviewed.admitted_to = pod.node_name
        if not refused and reviewed.first_admitted is None:
            reviewed.first_admitted = self._clock.now

    def has_waited_for_holds(self, key: str) -> bool:
        since = self._reviewed.get(key, _Reviewed()).first_refused
        return since is not None and self._clock.now >= since + PATIENCE_SECONDS

    def room_until(self, key: str) -> float:
        """For a pod that has been admitted."""
        since = self._reviewed[key].first_admitted
        assert since is not None
        return since + ADMITTED_SECONDS

    def note_binding(self, pod: Pod) -> None:
        """The watch shows it bound. The webhook leaves out our own namespace, so that we can always start."""
        reviewed = self._reviewed.get(pod.key, _Reviewed()).admitted_to == pod.node_name
        is_foreign = pod.spec.scheduler_name not in self._profiles
        self.unreviewed += is_foreign and not reviewed and pod.namespace != self._own_namespace

    def forget(self, key: str) -> bool:
        """It is bound or gone. Returns whether it was taking up room."""
        if self._reviewed.pop(key, None) is None or key not in self.admitted:
            return False
        self.admitted.remove(key)
        self._holds.release(key + _ASIDE)
        self._clock.cancel((ForeignPods, key))
        return True
