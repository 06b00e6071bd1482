"""Whether a job would take a team past its limit."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from moorage import quantity_of
from moorage_plugins.team_quotas.teams import Team


class Excess(NamedTuple):
    team: Team
    resource: str
    asked: int
    kept: int  # For nominated pods.

    def __str__(self) -> str:
        team, name = self.team, self.resource
        used, most, asked, kept = (
            quantity_of(each, name) for each in (team.used[name], team.limit[name], self.asked, self.kept)
        )
        promised = f", {kept} is kept for pods that wait for their victims" * bool(self.kept)
        figures = f"it uses {used} of its limit of {most}{promised}, and {asked} more is asked for"
        return f"team {team.name} has too little {name} left: {figures}"


def excess_of(team: Team, demand: Counter[str], coming: Mapping[Team, Counter[str]]) -> Excess | None:
    """At the lowest level that has one. `coming` is what nominated pods will use."""
    for each in reversed(team.path):
        for name, limit in each.limit.items():
            kept = coming[each][name] if each in coming else 0
            if demand[name] and each.used[name] + kept + demand[name] > limit:
                return Excess(each, name, demand[name], kept)
    return None
