"""Runs the engine as the daemon would, with bindings and evictions that succeed at once."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from moorage.cluster.owners import Owner, Scale
from moorage.engine.commands import Bind, Evict, Notify, Problem, ReadScale
from moorage.engine.decision import Decision
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.whatif.outcome import Eviction
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.storage import Storage
from moorage.whatif.wording import counted

HORIZON_SECONDS = 20 * 60  # Longer than any wait in `permit`.
# The daemon would go on for ever with a pod that always fails, or with pods that wake each other.
MAX_ERRORS = 3
MAX_REFUSALS = 100
MAX_NOTES = 5


class Driver:
    def __init__(
        self,
        server: StandInServer,
        storage: Storage,
        progress: Callable[[str], None],
        read_scale: Callable[[Owner], Scale],
    ) -> None:
        self._server, self._storage, self._engine = server, storage, server.engine
        self._progress, self._read_scale = progress, cache(read_scale)
        self.pods: dict[str, Pod] = {}  # Each that needed a node, as it is now.
        self.waiting: set[str] = set()
        self.evictions: list[Eviction] = []
        self._messages: dict[str, str] = {}
        self._setbacks: Counter[tuple[str, str]] = Counter()  # By pod's UID and result.
        self._warnings: dict[str, dict[str, str]] = {}  # By reason, then by pod.
        self._problems: dict[str, None] = {}

    def follow(self, pod: Pod) -> None:
        if not (pod.node_name or pod.finished or pod.terminating):
            self.pods[pod.key] = pod
            self.waiting.add(pod.key)
            self._messages.pop(pod.key, None)

    def forget(self, key: str) -> None:
        self.pods.pop(key, None)
        self.waiting.discard(key)

    def succeed(self, pod: Pod) -> None:
        """A successor for a pod that was deleted."""
        successor = self._server.recreate(pod)
        self._storage.add_ephemeral_claims(successor, anew=True)
        self.follow(successor)

    def settle(self) -> None:
        """Make every attempt, and pass over backoffs, holds and time-outs while any pod still waits."""
        engine, attempts = self._engine, 0
        end = engine.now + HORIZON_SECONDS
        while True:
            self._carry_out()
            if engine.step():
                attempts += 1
                if attempts % 200 == 0:
                    self._progress(
                        f"Placed {len(self.pods) - len(self.waiting):,} of {len(self.pods):,} pods"
                    )
                continue
            self._carry_out()
            deadline = engine.deadline
            if not self.waiting or deadline is None or deadline > end:
                return
            engine.tick(max(deadline, engine.now))

    def message(self, key: str) -> str:
        pod = self.pods[key]
        if pod.node_name:
            return pod.annotations.get(DECISION_ANNOTATION, "")
        if key in self._messages:
            return self._messages[key]
        gate = self._engine.pre_enqueue(pod)
        return gate[1].reason if gate else "it was still waiting when the simulation ended"

    def notes(self) -> list[str]:
        warnings = [
            f"{reason} for {counted(len(notes), 'pod')}, such as {': '.join(next(iter(notes.items())))}"
            for reason, notes in self._warnings.items()
        ]
        return warnings[:MAX_NOTES] + list(self._problems)[:MAX_NOTES]

    def _carry_out(self) -> None:
        while commands := self._engine.commands():
            for command in commands:
                match command:
                    case Bind(pod=pod):
                        self._engine.bound(command)
                        self._engine.upsert(pod)
                        self.pods[pod.key] = pod
                        self.waiting.discard(pod.key)
                    case Evict():
                        self._evict(command)
                    case Notify(reason="FailedScheduling"):
                        self._messages[command.pod.key] = command.note
                    case Notify(type="Warning"):
                        self._warnings.setdefault(command.reason, {})[command.pod.key] = command.note
                    case Decision(node=None):
                        self._count_setback(command)
                    case ReadScale(owner=owner):
                        self._engine.scales.read(owner, self._read_scale(owner))
                    case Problem(message=message):
                        self._problems[message] = None

    def _evict(self, command: Evict) -> None:
        victim = command.victim
        self.evictions.append(Eviction(victim.key, victim.node_name, command.preemptor.key))
        self._server.delete("v1", "Pod", victim.key)
        if victim.controller and not goes_with_its_node(victim):
            self.succeed(victim)
        elif victim.key in self.pods:
            self.pods[victim.key] = unbound(victim)
            self.waiting.discard(victim.key)
            self._messages[victim.key] = f"evicted from {victim.node_name} for {command.preemptor.key}"

    def _count_setback(self, decision: Decision) -> None:
        setback = decision.pod.uid, decision.result
        self._setbacks[setback] += 1
        if self._setbacks[setback] >= (MAX_ERRORS if decision.result == "error" else MAX_REFUSALS):
            self._engine.give_up_on(decision.pod.key)


def goes_with_its_node(pod: Pod) -> bool:
    """A daemon, or the mirror of a static pod."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")


def unbound(pod: Pod) -> Pod:
    return replace(pod, spec=replace(pod.spec, node_name=""))
