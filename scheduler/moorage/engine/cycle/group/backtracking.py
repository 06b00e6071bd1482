"""A depth-first search for a group's placement, the most constrained member first.

It takes many steps of the loop. Each opens a try, places the path so far again, and goes on from there. The state
may change in between, so what it finds is only a proposal.
"""

from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from moorage.cluster.work import TooCostly
from moorage.engine.calls import EndAttempt
from moorage.engine.cycle.attempt import Steps
from moorage.engine.cycle.feasibility import refusal_of
from moorage.engine.cycle.group.members import Members, Quotas
from moorage.engine.cycle.plan import Try
from moorage.engine.decision import Decision
from moorage.framework.preemption import Cost
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage_queue import Entry

BACKTRACKING = "the search for its group's placement"
COMPARED = 4  # Of a cost's criteria. Start times differ everywhere, and would leave no tie to prune.

Left = Mapping[int, Sequence[Entry[Pod]]]  # The members that have no node yet, by shape.
Walk = Generator[None, None, bool]  # It yields where it may pause, and returns True to end the search.


class Option(NamedTuple):
    node_name: str
    victims: Sequence[Pod] = ()
    cost: Cost = Cost()  # With the victims that were chosen before.


class Options(NamedTuple):
    """For the next member of one shape."""

    best_first: Sequence[Option]
    slots: float  # At most this many of the shape still fit.


class Step(NamedTuple):
    entry: Entry[Pod]
    option: Option


class Room(Protocol):
    """Where members may go: into free room alone, or into room that evictions clear."""

    evicts: bool
    is_partial: bool  # It has left options out.

    def begin(self, trial: Try) -> None: ...

    def options(self, left: Left, path: Sequence[Step]) -> Mapping[int, Options]: ...


class Backtracking:
    def __init__(self, members: Members, room: Room, must: Quotas, to_beat: Cost | None = None) -> None:
        self._members, self._attempt, self._room, self._must = members, members.attempt, room, must
        self._state, self._to_beat = members.attempt.state, to_beat
        self._path: list[Step] = []
        self._seen: set[Hashable] = set()
        self._dived: set[str] | None = None  # While diving, the nodes that dives have used.
        self._has_ended = False
        self.found: list[Step] | None = None

    @property
    def gave_up(self) -> bool:
        return self.found is None and (self._room.is_partial or not self._has_ended)

    def run(self, until: float) -> Steps[None]:
        """Until the attempt has spent that much."""
        walk, attempt = self._walk(), self._attempt
        with suppress(TooCostly, EndAttempt):
            while attempt.spent < until and (yield from attempt.run(self._go_on, walk)):
                pass

    def _go_on(self, walk: Iterator[None]) -> bool:
        """Whether there is more to do."""
        work = self._state.cluster.work
        with Try(self._attempt, after_evictions=self._room.evicts) as self._trial:
            self._room.begin(self._trial)
            if not all(map(self._take, self._path)):
                return False
            pause_at = work.total + self._attempt.try_cap // 4
            return any(work.total > pause_at for _ in walk)

    def _walk(self) -> Iterator[None]:
        """Dives come first: in a large cluster, a bad first choice has more below it than can be searched."""
        left = {
            shape: sorted(entries, key=lambda each: -len(self._must.of(each.key)))
            for shape, entries in self._members.by_shape.items()
        }
        self._dived = None if self._room.evicts else set()
        if self._dived is None or not (yield from self._descend(left)):
            self._dived = None
            self._seen.clear()
            yield from self._descend(left)
        self._has_ended = True

    def _descend(self, left: Left) -> Walk:
        self._state.cluster.spend(20 + len(self._members), BACKTRACKING)
        owed = self._must.owed(step.entry.key for step in self._path)
        missing = self._members.needed - len(self._path)
        if missing <= 0 and not owed:
            self.found, self._to_beat = list(self._path), self._path[-1].option.cost
            return not self._to_beat.victims
        if missing <= 0:
            left = {
                shape: [each for each in entries if owed.keys() & self._must.of(each.key)]
                for shape, entries in left.items()
            }
        left = {shape: entries for shape, entries in left.items() if entries}
        yield
        options = {
            shape: self._worth_trying(each) for shape, each in self._room.options(left, self._path).items()
        }
        settled = [shape for shape in options if not self._members.needs_company(shape)]
        most = {shape: min(len(left[shape]), options[shape].slots) for shape in settled}
        within_reach = (
            each.key for shape in options for each in left[shape][: int(most.get(shape, len(left[shape])))]
        )
        if owed and self._must.owed([*(step.entry.key for step in self._path), *within_reach]):
            return False
        if sum(most.get(shape, len(left[shape])) for shape in options) < missing:
            return False
        # Among those that need company, the order matters too.
        shapes = [max(settled, key=lambda each: _tightness(options[each]))] if settled else list(options)
        for shape in shapes:
            if (yield from self._branch(left, shape, options[shape].best_first)):
                return True
        if settled and self._members.spare:
            return (yield from self._descend({**left, shapes[0]: ()}))
        return False

    def _branch(self, left: Left, shape: int, options: Sequence[Option]) -> Walk:
        entry, rest = left[shape][0], {**left, shape: left[shape][1:]}
        for option in options:
            step = Step(entry, option)
            if not self._is_cheaper(option):
                break
            if self._dived is not None and not self._path and option.node_name in self._dived:
                continue
            if not (self._is_new(step, rest) and self._take(step)):
                continue
            self._path.append(step)
            if self._dived is not None:
                self._dived.add(option.node_name)
            if (yield from self._descend(rest)):
                return True
            self._path.pop()
            self._trial.undo_last()
            if option.victims:
                self._trial.restore(option.victims)
            if self._dived is not None and self._path:
                break
        return False

    def _is_new(self, step: Step, left: Left) -> bool:
        """Members of one shape that have only changed places make nothing new."""
        self._state.cluster.spend(5 + len(self._path), BACKTRACKING)
        path, shape = (*self._path, step), self._members.shape
        state = (
            tuple(sorted((shape[entry.key], option.node_name) for entry, option in path)),
            frozenset(victim.key for _, option in path for victim in option.victims),
            frozenset(each for each in left if left[each]),
        )
        seen = len(self._seen)
        self._seen.add(state)
        return len(self._seen) > seen

    def _take(self, step: Step) -> bool:
        state, (entry, (node_name, victims, _)) = self._state, step
        profile = self._attempt.profile_of(entry)
        if victims:
            self._trial.remove(victims)
        fits = state.cluster.get(Node, node_name) is not None
        fits = fits and not (self._room.evicts and refusal_of(state, profile, entry.item, node_name))
        state.cluster.spend(50, BACKTRACKING)
        decision = Decision(entry.item, profile.name, state.cluster.node_names, node_name)
        if fits and self._trial.place(entry, decision, permit=False):
            return True
        if victims:
            self._trial.restore(victims)
        return False

    def _worth_trying(self, options: Options) -> Options:
        cheaper = [each for each in options.best_first if self._is_cheaper(each)]
        return Options(cheaper, options.slots if cheaper else 0)

    def _is_cheaper(self, option: Option) -> bool:
        return self._to_beat is None or option.cost[:COMPARED] < self._to_beat[:COMPARED]


def _tightness(options: Options) -> tuple[bool, tuple[float, ...], float, int]:
    """Greatest for the member that has the dearest way in, and then the fewest."""
    best_first = options.best_first
    return (
        not best_first,
        best_first[0].cost[:COMPARED] if best_first else (),
        -options.slots,
        -len(best_first),
    )
