"""Notices room that was booked twice after all, as by a pod that was created with a `nodeName`."""

from moorage.engine.commands import Notify
from moorage.engine.state.state import EngineState
from moorage.engine.vetting.clashes import clashes_of, give_way_to
from moorage.model.pod import Pod


class Overfills:
    def __init__(self, state: EngineState) -> None:
        self.count = 0
        self._state, self._cluster = state, state.cluster
        self._deferred: dict[str, None] | None = None

    def defer(self) -> None:
        """Pods are being listed. Until that ends, deleted ones still seem to take up room."""
        self._deferred = self._deferred or {}

    def resume(self) -> None:
        later, self._deferred = self._deferred or {}, None
        for key in list(later):
            del later[key]
            if (pod := self._cluster.get(Pod, key)) and pod.node_name and not pod.finished:
                self._check(pod, later)

    def pod_bound(self, pod: Pod) -> None:
        if self._deferred is None:
            self._check(pod, {})
        else:
            self._deferred[pod.key] = None

    def _check(self, pod: Pod, later: dict[str, None]) -> None:
        state = self._state
        if state.assumptions.unsent and next(clashes_of(state, pod), None) is None:
            return  # As nearly always, and then the plugins need not be asked twice.
        give_way_to(state, pod)
        if not (clashes := list(clashes_of(state, pod))):
            return
        # A pod that is only assumed or admitted has its turn when its binding lands, which it may never do.
        with self._cluster.trial() as trial:
            for other in {each.key: each for clash in clashes for each in clash.pods}.values():
                if other.key in later or not self._cluster.all(Pod)[other.key].node_name:
                    trial.remove(other)
            clashes = [clash for clash in clashes_of(state, pod) if clash.pods]
        if clashes:
            self.count += 1
            problems = ", and ".join(dict.fromkeys(clash.problem for clash in clashes))
            note = (
                f"With this pod, {problems}. The same room was booked twice, so a kubelet may reject a pod."
            )
            state.outbox.send(
                Notify(pod, "Warning", "NodeOverfilled", "Scheduling", note, clashes[0].profile)
            )
