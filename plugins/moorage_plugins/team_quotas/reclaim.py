"""Which pods of other teams one job may take its guarantee back from."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from moorage import Pod
from moorage_plugins.team_quotas.teams import Team
from moorage_plugins.team_quotas.usage import Usage


def is_entitled(
    levels: Sequence[Team], demand: Mapping[str, int], coming: Mapping[Team, Counter[str]]
) -> bool:
    """By the highest of these teams that is guaranteed any of what is asked for. `coming` counts as used."""
    for team in levels:
        if asked := [name for name in team.guaranteed if demand.get(name)]:
            more = coming.get(team, Counter())
            return all(
                team.staying(name) + more[name] + demand[name] <= team.guaranteed[name] for name in asked
            )
    return False


def diverging(own: Team, other: Team) -> tuple[Sequence[Team], Sequence[Team]]:
    """Their paths below the last team that they share."""
    shared = sum(one is two for one, two in zip(own.path, other.path, strict=False))
    return own.path[shared:], other.path[shared:]


class Reclaim:
    """`coming` is what nominated pods will use, and `going` what pods that are being evicted still do."""

    def __init__(
        self,
        usage: Usage,
        team: Team,
        demand: Mapping[str, int],
        coming: Mapping[Team, Counter[str]],
        going: Mapping[Team, Counter[str]],
    ) -> None:
        self._usage, self._team, self._demand, self._coming, self._going = usage, team, demand, coming, going
        self._entitled: dict[Team, bool] = {}

    def borrowed_pods(self) -> Iterator[Pod]:
        for other in self._usage.teams.values():
            levels = [each for each in diverging(self._team, other)[1] if each.guaranteed]
            if other.pods and self._is_entitled(other) and all(each.borrowed for each in levels):
                self._usage.cluster.spend(3 * len(other.pods), "the pods that other teams have borrowed")
                yield from (pod for pod in other.pods.values() if self.may_take([pod], other, id))

    def leaving_pods(self) -> Iterator[Pod]:
        """Their room will come at any priority. Uncounted, another nominee's hold would void this job's plan."""
        for other in self._usage.teams.values():
            if other.leaving["pods"]:
                self._usage.cluster.spend(len(other.pods), "the pods that are leaving")
                yield from (pod for pod in other.pods.values() if pod.terminating)

    def may_take(self, victims: Sequence[Pod], other: Team, unit_of: Callable[[Pod], Hashable]) -> bool:
        """Whether each of that team's victims is borrowed, if the largest that cannot be split goes last."""
        levels = [each for each in diverging(self._team, other)[1] if each.guaranteed]
        return self._is_entitled(other) and all(self.is_borrowed(victims, each, unit_of) for each in levels)

    def is_borrowed(self, victims: Sequence[Pod], team: Team, unit_of: Callable[[Pod], Hashable]) -> bool:
        units: dict[Hashable, Counter[str]] = {}
        for pod in victims:
            units.setdefault(unit_of(pod), Counter()).update(self._usage.held_by(pod))
        covered, going = set[Hashable](), self._going.get(team, Counter())
        for name, amount in team.guaranteed.items():
            sizes = {unit: each[name] for unit, each in units.items() if each[name]}
            if sizes and team.staying(name) - going[name] - amount > sum(sizes.values()) - max(
                sizes.values()
            ):
                covered.update(sizes)
        return len(covered) == len(units)

    def _is_entitled(self, other: Team) -> bool:
        if other not in self._entitled:
            self._entitled[other] = is_entitled(diverging(self._team, other)[0], self._demand, self._coming)
        return self._entitled[other]
