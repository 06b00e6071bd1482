"""One attempt's way through the loop: a series of capped steps, within a budget for all of them.

The stages of an attempt are generators. Each `yield` returns to the driver, so the state may change there.
A try is never suspended half-way.
"""

import math
from collections.abc import Callable, Generator, Hashable
from typing import Any, TypeVar

from moorage.cluster.work import UNITS_PER_SECOND, TooCostly
from moorage.engine.state.state import EngineState
from moorage.framework.profile import Profile
from moorage.model.pod import Pod
from moorage_queue import Entry

T = TypeVar("T")
Steps = Generator[None, None, T]

# In units of work. The manual's page on limits states these.
TRY_CAP = 100_000
TRY_CAP_PER_NODE = 20  # It takes over above 5,000 nodes.
MEMBER_CAP, NODES_PER_UNIT = 1_200, 5  # What each further member of a group adds to the cap.
MAX_TRY_CAP = 4_000_000  # Well within the time that a leader has to renew its Lease.
TRIES_IN_BUDGET = 100
MAX_BUDGET = 20_000_000
LONG_STEP = 20_000  # After this much, the next try waits for a step of its own.


class Abandoned(BaseException):
    """Between two steps something that the attempt relied on has gone, such as one of its pods."""


class Attempt:
    def __init__(self, state: EngineState, entry: Entry[Pod]) -> None:
        self.state = state
        self.entry = entry  # By which the queue resumes the attempt.
        self.entries = {entry.key: entry}  # All that are in flight with it, by key.
        self.waits_for_extenders = False
        self.holds_up_others = False  # It has an extender's turn.
        self.is_group = False
        self.takes_less = False  # See `Cluster.taking_less`.
        self.size = 1  # How many of them must be placed.
        self.steps = 0
        self.work = 0  # Of the steps that have ended.
        self.useless_nodes: dict[Hashable, set[str]] = {}  # See `RoomWanted.useless`.
        self.obstacles: set[str] = set()  # See `Decision.obstacles`.
        self._forgiven = 0
        self._step_began = state.cluster.work.total

    def profile_of(self, entry: Entry[Pod]) -> Profile:
        return self.state.profiles[entry.item.spec.scheduler_name]

    @property
    def spent(self) -> int:
        return self.work + self.state.cluster.work.total - self._step_began

    @property
    def seconds(self) -> float:
        return self.spent / UNITS_PER_SECOND

    @property
    def try_cap(self) -> int:
        nodes = len(self.state.cluster.nodes)
        members = (self.size - 1) * (MEMBER_CAP + nodes // NODES_PER_UNIT)
        return min(max(TRY_CAP, TRY_CAP_PER_NODE * nodes) + members, MAX_TRY_CAP)

    @property
    def is_over_budget(self) -> bool:
        return self.spent - self._forgiven > min(TRIES_IN_BUDGET * self.try_cap, MAX_BUDGET)

    def renew_budget(self) -> None:
        self._forgiven = self.spent

    def run(self, function: Callable[..., T], *arguments: Any) -> Steps[T]:
        """Make one try within the cap. Raises TooCostly.

        A try that was cut off while it mostly filled caches is begun again, since it will then get further.
        """
        work = self.state.cluster.work
        while True:
            if work.total - self._step_began > LONG_STEP:
                yield from self.pause()
            cap = self.try_cap
            work.cap(cap)
            try:
                return function(*arguments)
            except TooCostly:
                if work.cached < cap / 2 or self.is_over_budget:
                    raise
            finally:
                work.cap(math.inf)

    def pause(self) -> Steps[None]:
        """Let others have the loop."""
        self.state.pending.queue.resume(self.entry, at_once=self.holds_up_others)
        yield from self.wait()

    def wait(self) -> Steps[None]:
        """Until something resumes the entry in the queue. Raises Abandoned."""
        self.work = self.spent
        self.steps += 1
        yield
        self._step_began = self.state.cluster.work.total
        self.state.cluster.work.total += len(self.entries) // 4
        if not all(map(self.state.pending.still_waits, self.entries.values())):
            raise Abandoned
