"""What an attempt decides, and the transaction in which it is tried out."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self

from msgspec import Struct

from moorage.engine.calls import Verdict
from moorage.engine.cycle.attempt import Attempt
from moorage.engine.cycle.held_room import reserve_for_rivals
from moorage.engine.decision import Decision
from moorage.engine.state.assumptions import Assumption
from moorage.engine.state.draft import Draft, Eviction
from moorage.framework.preemption import Cost
from moorage.model.pod import Pod
from moorage_queue import Entry


class Placement(NamedTuple):
    entry: Entry[Pod]
    node_name: str
    decision: Decision
    assumption: Assumption | None = None  # Set while the try that made the placement still stands.


class Plan(Struct, frozen=True):
    """Nothing in it has happened until `apply` has it. An attempt's pods that it leaves out are tried again."""

    placements: Sequence[Placement] = ()  # To be bound, in this order.
    holds: Sequence[Placement] = ()  # To be nominated, since their room is yet to come free.
    evictions: Sequence[Eviction] = ()
    refusals: Sequence[Decision] = ()  # Of the pods that go back to the queue, the nominated ones included.
    actions: Sequence[Callable[[], object]] = ()  # What else plugins asked for while deciding.
    cost: Cost = Cost()

    @property
    def needs_check(self) -> bool:
        """It evicts, or it was made against a state that may since have changed."""
        return bool(self.evictions or (self.placements and self.placements[0].assumption is None))


def refusal(attempt: Attempt, verdict: Verdict) -> list[Decision]:
    """The same verdict for each of the attempt's pods."""
    names = attempt.state.cluster.node_names
    return [
        Decision(entry.item, entry.item.spec.scheduler_name, names, verdict=verdict)
        for entry in attempt.entries.values()
    ]


class Try:
    """A transaction over the cluster state and over what plugins reserve. Unless it is kept, its end undoes it.

    Meanwhile the holds of the attempt's own pods are lifted, and what plugins ask for goes into `draft`.
    With `after_evictions` it is about the time when the pods that it removes are gone.
    """

    def __init__(self, attempt: Attempt, *, after_evictions: bool = False) -> None:
        self.attempt, self.state = attempt, attempt.state
        self.draft = Draft(attempt.entries, attempt.size)
        self._after_evictions = after_evictions
        self._placed: list[Placement] = []
        self._undo: ExitStack | None = None

    def __enter__(self) -> Self:
        state = self.state
        state.draft = self.draft
        if self.attempt.takes_less:
            state.cluster.take_less(True)
        if state.holds or self._after_evictions:  # Most tries need neither, and are spared their cost.
            self._undo = ExitStack()
            self._undo.enter_context(state.holds.lifted(self.attempt.entries))
            self._trial = self._undo.enter_context(state.cluster.trial(after_evictions=self._after_evictions))
        return self

    def __exit__(self, *_: object) -> None:
        for placement in reversed(self._placed):
            assert placement.assumption is not None
            self.state.assumptions.abandon(placement.assumption)
        if self._undo is not None:
            self._undo.close()
        self.state.draft = None
        if self.attempt.takes_less:
            self.state.cluster.take_less(False)

    def __len__(self) -> int:
        return len(self._placed)

    def place(self, entry: Entry[Pod], decision: Decision, *, permit: bool = True) -> bool:
        """Assume and reserve the pod on its decision's node. If a plugin objects, the decision says so instead."""
        state, profile = self.state, self.attempt.profile_of(entry)
        if decision.node and state.holds and state.holds.rivals.taking:
            with reserve_for_rivals(state, profile, entry.item, decision.node):
                assumption = state.assumptions.prepare(entry, profile, decision, permit)
        else:
            assumption = state.assumptions.prepare(entry, profile, decision, permit)
        if assumption is not None:
            self._placed.append(Placement(entry, assumption.command.pod.node_name, decision, assumption))
        return assumption is not None

    def undo_last(self) -> None:
        assumption = self._placed.pop().assumption
        assert assumption is not None
        self.state.assumptions.abandon(assumption)

    def restore(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._trial.add(pod)

    def remove(self, pods: Iterable[Pod]) -> None:
        assert self._after_evictions
        for pod in pods:
            self._trial.remove(pod)

    def placements(self) -> list[Placement]:
        """For a plan that outlasts the try."""
        return [placement._replace(assumption=None) for placement in self._placed]

    def keep(self) -> Plan:
        """Let the placements stand. The plan must be applied in this same step."""
        assert not self._after_evictions
        placed, self._placed = self._placed, []
        return Plan(placed, actions=self.draft.actions)
