"""Carries out the engine's commands as the daemon would, with bindings and evictions that succeed at once."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from moorage.cluster.owners import Owner, Scale
from moorage.engine.commands import Bind, Evict, Notify, Problem, Proceed, ReadScale
from moorage.engine.decision import Decision
from moorage.engine.engine import Engine
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.whatif.outcome import Eviction
from moorage.whatif.wording import counted

# The daemon would go on for ever with a pod that always fails, or with pods that wake each other.
MAX_ERRORS = 3
MAX_REFUSALS = 100
MAX_NOTES = 5


class Scheduling:
    """It keeps the record of each pod that needed a node."""

    def __init__(
        self,
        engine: Engine,
        read_scale: Callable[[Owner], Scale],
        on_bound: Callable[[Pod], None],
        evict: Callable[[Pod], None],
    ) -> None:
        self._engine, self._read_scale, self._on_bound, self._remove = engine, read_scale, on_bound, evict
        self.pods: dict[str, Pod] = {}  # As each is now.
        self.waiting: set[str] = set()
        self.evictions: list[Eviction] = []
        self._messages: dict[str, str] = {}
        self._errors, self._refusals = Counter[str](), Counter[str]()  # By pod's UID.
        self._refused_too_often: dict[str, None] = {}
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
        self._messages.pop(key, None)

    def forgive_refusals(self) -> None:
        """The world has moved on, so the refusals so far were no endless loop."""
        keys, self._refused_too_often = self._refused_too_often, {}
        self._refusals.clear()
        for pod in [self._engine.cluster.all(Pod)[key] for key in keys if key in self.waiting]:
            self._engine.delete(Pod, pod.key)
            self._engine.upsert(pod)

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

    def carry_out(self) -> None:
        while commands := self._engine.commands():
            for command in commands:
                match command:
                    case Bind() if self._engine.prepared(command):
                        self._bind(command)
                    case Proceed():
                        self._bind(command.bind)
                    case Evict():
                        self._evict(command)
                    case Notify(reason="FailedScheduling"):
                        self._messages[command.pod.key] = command.note
                    case Notify(type="Warning") if command.reason != "RulesIgnored":  # The outcome has those.
                        self._warnings.setdefault(command.reason, {})[command.pod.key] = command.note
                    case Decision(node=None):
                        self._count_setback(command)
                    case ReadScale(owner=owner):
                        self._engine.scales.read(owner, self._read_scale(owner))
                    case Problem(message=message):
                        self._problems[message] = None

    def _bind(self, command: Bind) -> None:
        if self._engine.may_send(command):
            self._engine.bound(command)
            self._engine.upsert(pod := command.pod)
            self.pods[pod.key] = pod
            self.waiting.discard(pod.key)
            self._on_bound(pod)

    def _evict(self, command: Evict) -> None:
        victim = command.victim
        self.evictions.append(Eviction(victim.key, victim.node_name, command.preemptor.key))
        was_new = victim.key in self.pods
        self._remove(victim)
        if was_new and victim.controller is None:
            self.pods[victim.key] = replace(victim, spec=replace(victim.spec, node_name=""))
            self._messages[victim.key] = f"evicted from {victim.node_name} for {command.preemptor.key}"

    def _count_setback(self, decision: Decision) -> None:
        pod, is_error = decision.pod, decision.result == "error"
        setbacks, most = (self._errors, MAX_ERRORS) if is_error else (self._refusals, MAX_REFUSALS)
        setbacks[pod.uid] += 1
        if setbacks[pod.uid] >= most:
            self._engine.give_up_on(pod.key)
            if not is_error:
                self._refused_too_often[pod.key] = None
