"""The TeamQuota objects, read into a tree of teams."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import msgspec

from moorage import Fields, Kind, Object, Pod, whole_units

MAX_DEPTH = 8

Quantities = dict[str, str | int | float]


class QuotaSpec(Fields):
    parent: str = ""
    namespaces: tuple[str, ...] = ()
    guaranteed: Quantities = {}
    limit: Quantities = {}
    weight: float = 1


class TeamQuota(Object):
    kind: ClassVar[Kind] = Kind("moorage.dev/v1", "TeamQuota", "teamquotas", namespaced=False)
    written: dict[str, Any] = msgspec.field(default={}, name="spec")  # Whole, so that no field is ignored.
    status: dict[str, Any] = {}

    def __post_init__(self) -> None:
        _ = self.spec  # A value of the wrong type is refused with the object.

    @cached_property
    def spec(self) -> QuotaSpec:
        return msgspec.convert(self.written, QuotaSpec)


@dataclass(slots=True, eq=False)
class Team:
    """Its use includes that of the teams below it."""

    name: str
    weight: float = 1
    guaranteed: dict[str, int] = field(default_factory=dict)
    limit: dict[str, int] = field(default_factory=dict)
    problem: str = ""  # Why its quota makes no sense.
    above: tuple["Team", ...] = ()  # From the top.
    below: list[str] = field(default_factory=list)  # The names of all teams whose path it is on.
    used: Counter[str] = field(default_factory=Counter)
    leaving: Counter[str] = field(default_factory=Counter)  # The part that terminating pods have.
    pods: dict[str, Pod] = field(default_factory=dict)  # Its own.
    own: Counter[str] = field(default_factory=Counter)  # What those use.

    @property
    def path(self) -> tuple["Team", ...]:
        """Not stored: a team that referred to itself would keep its pods in memory after a change of quotas."""
        return *self.above, self

    def staying(self, resource: str) -> int:
        return self.used[resource] - self.leaving[resource]

    @property
    def is_owed(self) -> bool:
        return (
            any(self.staying(name) < amount for name, amount in self.guaranteed.items()) and not self.borrowed
        )

    @property
    def borrowed(self) -> dict[str, int]:
        over = {name: self.staying(name) - amount for name, amount in self.guaranteed.items()}
        return {name: amount for name, amount in over.items() if amount > 0}


def read_teams(quotas: Mapping[str, TeamQuota]) -> dict[str, Team]:
    teams = {name: _read(each) for name, each in quotas.items()}
    own_problems = {name: team.problem for name, team in teams.items()}
    for name, team in teams.items():
        names, problem = _ancestry(name, quotas)
        broken = next((each for each in names[1:] if own_problems[each]), "")
        team.problem = team.problem or problem or (broken and f"its ancestor {broken} makes no sense")
        team.above = () if problem else tuple(teams[each] for each in reversed(names[1:]))
        for each in team.path:
            each.below.append(name)
    return teams


def _read(quota: TeamQuota) -> Team:
    spec, team = quota.spec, Team(quota.name)
    try:
        team.guaranteed, team.limit = _amounts(spec.guaranteed.items()), _amounts(spec.limit.items())
    except ValueError as error:
        team.problem = f"an amount cannot be read: {error}"
    for name in (name for name, amount in team.guaranteed.items() if amount > team.limit.get(name, amount)):
        team.problem = f"it is guaranteed more {name} than its limit"
    if spec.weight > 0:
        team.weight = spec.weight
    else:
        team.problem = "its weight is not above 0"
    if unknown := quota.written.keys() - QuotaSpec.__struct_encode_fields__:
        team.problem = f"its field {min(unknown)!r} is unknown"
    return team


def _amounts(quantities: Iterable[tuple[str, str | int | float]]) -> dict[str, int]:
    """A ResourceQuota writes `requests.cpu` for the same thing."""
    named = ((name.removeprefix("requests."), each) for name, each in quantities)
    return {name: whole_units(each, name) for name, each in named}


def _ancestry(name: str, quotas: Mapping[str, TeamQuota]) -> tuple[list[str], str]:
    """From the team upwards, and what is wrong on the way."""
    names = [name]
    while parent := quotas[names[-1]].spec.parent:
        if parent not in quotas:
            return names, f"the parent {parent} does not exist"
        if parent in names:
            return names, f"its parents run in a circle: {', '.join([*names, parent])}"
        if len(names) == MAX_DEPTH:
            return names, f"it is more than {MAX_DEPTH} levels deep"
        names.append(parent)
    return names, ""
