"""Guarantees that are lent while idle and taken back when needed, limits, and weighted shares of the rest."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from moorage import Api, Change, Code, Groups, On, Plugin, Pod, Status, Watch
from moorage_plugins.gang.formats import GangName, VolcanoPodGroup, gang_of
from moorage_plugins.team_quotas.limits import Excess, excess_of
from moorage_plugins.team_quotas.reclaim import Reclaim, diverging, is_entitled
from moorage_plugins.team_quotas.reporting import keep_reporting
from moorage_plugins.team_quotas.teams import Team, TeamQuota
from moorage_plugins.team_quotas.usage import TEAM_LABEL, Usage

HELD_BACK = "QuotaExceeded"
# The key of an event after which a team is over its guarantee. It is no team's name.
BORROWING = ("borrowing",)
MAX_COMPARED = 16  # Of a team's resources, for its dominant share.


class TeamQuotas(Plugin):
    """Shares the cluster between teams by their TeamQuota objects. Pods of no team are left alone."""

    def __init__(self) -> None:
        self._usage, self._groups = self.cluster.index(Usage), self.cluster.index(Groups)
        self._waiting: dict[str, Pod] = {}
        self._reclaim: tuple[str, Reclaim] | None = None  # For the preemptor with that UID.
        self._entitled_gangs: dict[tuple[GangName, Team], bool] = {}  # Spares a walk for each member.
        self._is_lining_up = False
        # The index and the queue serve all profiles, so the last profile's instance ranks and reports for all.
        self._usage.on_change = self._usage_changed

    # The queue's order.

    def queue_lane(self, pod: Pod) -> str | None:
        team = self._usage.team_of(pod)
        return team.name if team else None

    def lane_rank(self, lane: str) -> tuple[Any, ...]:
        """Level by level: under its guarantee first, and then by dominant share for its weight."""
        if (team := self._usage.teams.get(lane)) is None:
            return ()
        levels = self._competing(team)
        # A parent that is guaranteed nothing does not hide the guarantee of a team below it.
        rank: list[Any] = [not next((each.is_owed for each in levels if each.guaranteed), False)]
        for each in levels:
            rank += [not each.is_owed, self._share(each, each.staying), each.name]
        if (
            len(team.below) > 1 or not levels
        ):  # Its own pods compete with the teams below, as one more of them.
            rank += [True, self._share(team, team.own.__getitem__), team.name]
        return tuple(rank)

    def _competing(self, team: Team) -> Sequence[Team]:
        """A team that all are under tells none apart, and would have them all ranked anew for each pod."""
        return [each for each in team.path if len(each.below) < len(self._usage.teams)]

    def _share(self, team: Team, amount_of: Callable[[str], int]) -> float:
        capacity, share = self._usage.capacity, 0.0
        for name in [*team.guaranteed, *team.used][: len(team.guaranteed) + MAX_COMPARED]:
            if name != "pods" and (whole := capacity(name)):
                share = max(share, amount_of(name) / whole)
        return share / team.weight

    def _usage_changed(self, team: Team | None) -> None:
        if team is not None:
            levels = self._competing(team)
            self.scheduler.rank_again(levels[0].below if levels else [team.name])
        elif not self._is_lining_up:
            self._is_lining_up = True
            self.scheduler.when_applied(self._line_up)

    def _line_up(self) -> None:
        self._is_lining_up = False
        self.scheduler.rank_again()

    # Limits.

    def pre_filter(self, pod: Pod) -> Status:
        team = self._usage.team_of(pod)
        if team is None:
            if names := [each.name for each in self._usage.listing(pod)]:
                choices = ", ".join(names[:10])
                return Status.held_back(
                    "TeamNotChosen", f"give the pod the label {TEAM_LABEL}, with one of {choices}"
                )
            return Status.skip()
        if team.problem:
            return Status.held_back(
                "QuotaInvalid", f"the quota of team {team.name} makes no sense: {team.problem}"
            )
        if not any(each.limit for each in team.path):
            return Status.skip()
        return self._within_limits(pod, team)

    def _within_limits(self, pod: Pod, team: Team) -> Status:
        # Once a gang's first member is placed the others are counted as they come, which spares a walk over all.
        is_first = not (gang_of(pod) and self._groups.members(self._groups.of(pod)))
        demand = self._usage.demand(self._job(pod) if is_first else [pod])
        coming = self._promised_before(pod) if is_first else {}
        if (excess := excess_of(team, demand, coming)) is None:
            return Status.skip()
        if not _may_reclaim_under(excess, team, demand):
            return Status.held_back(HELD_BACK, str(excess))
        # Teams beside it have borrowed the limit. Room is made member by member, so each is counted alone.
        if excess_of(team, self._usage.demand([pod]), coming) is None:
            return Status.skip()
        return Status(Code.UNSCHEDULABLE, str(excess), shown_as=HELD_BACK)

    def _promised_before(self, pod: Pod) -> dict[Team, Counter[str]]:
        """Were a nominee's part of the limit taken meanwhile, its victims would have gone in vain."""
        if not (nominees := {each.key: each.node_name for each in self.scheduler.nominees()}):
            return {}
        nodes = self.cluster.nodes
        held = self.scheduler.held_against(pod, nodes.select(nodes.named(nominees.values())))
        return self._by_team((each, self._usage.demand([each])) for each in held if each.key in nominees)

    def _job(self, pod: Pod) -> Sequence[Pod]:
        """The pods that must still be placed with it. Of those that may be left out, the largest are."""
        together = self.scheduler.together(pod) if gang_of(pod) else None
        return together.pods[-together.needed :] if together and not together.refusal else [pod]

    # Taking a guarantee back.

    def outranks(self, pod: Pod, others: Sequence[Pod]) -> bool:
        """A job within its team's guarantee outranks a job that would borrow."""
        usage = self._usage
        own, theirs = usage.team_of(pod), usage.team_of(others[0]) if others else None
        if own is None or theirs is None:
            return False
        mine, yours = diverging(own, theirs)
        return self._is_job_entitled(pod, mine) and not is_entitled(yours, usage.demand(others), {})

    def _is_job_entitled(self, pod: Pod, levels: Sequence[Team]) -> bool:
        if not is_entitled(levels, self._usage.demand([pod]), {}):
            return False
        if (gang := gang_of(pod)) is None:
            return True
        if (key := (gang, levels[0])) not in self._entitled_gangs:
            self._entitled_gangs[key] = is_entitled(levels, self._usage.demand(self._job(pod)), {})
        return self._entitled_gangs[key]

    def offered_victims(self, preemptor: Pod) -> Iterable[Pod]:
        self._reclaim = None
        reclaim = self._reclaim_for(preemptor)
        return (
            [*reclaim.borrowed_pods(), *reclaim.leaving_pods(), *self.scheduler.being_evicted()]
            if reclaim
            else ()
        )

    def forbids_eviction(self, victim: Pod, preemptor: Pod) -> bool:
        return self.forbids_evictions([victim], preemptor)

    def forbids_evictions(self, victims: Sequence[Pod], preemptor: Pod) -> bool:
        own, by_team, by_level = (
            self._usage.team_of(preemptor),
            dict[Team, list[Pod]](),
            dict[Team, list[Pod]](),
        )
        for victim in victims if own else ():
            if own and (team := self._usage.team_of(victim)) and team is not own:
                by_team.setdefault(team, []).append(victim)
                for level in (each for each in diverging(own, team)[1] if each.guaranteed):
                    by_level.setdefault(level, []).append(victim)
        if not by_team:
            return False
        reclaim = self._reclaim_for(preemptor)
        return reclaim is None or not (
            all(reclaim.may_take([], team, _unit_of) for team in by_team)
            and all(reclaim.is_borrowed(pods, level, _unit_of) for level, pods in by_level.items())
        )

    def _reclaim_for(self, pod: Pod) -> Reclaim | None:
        usage, team = self._usage, self._usage.team_of(pod)
        if team is None or not _is_entitled_anywhere(team, usage.demand([pod])):
            return None
        if self._reclaim is None or self._reclaim[0] != pod.uid:
            job = self._job(pod)
            keys = {each.key for each in job} | {pod.key}
            nominees = (each for each in self.scheduler.nominees() if each.key not in keys)
            coming = self._by_team(
                (each, usage.demand([each])) for each in nominees if each.key not in self.cluster.pods
            )
            going = self._by_team((each, usage.held_by(each)) for each in self.scheduler.being_evicted())
            self._reclaim = pod.uid, Reclaim(usage, team, usage.demand(job), coming, going)
        return self._reclaim[1]

    def _by_team(self, amounts: Iterable[tuple[Pod, Counter[str]]]) -> dict[Team, Counter[str]]:
        totals: dict[Team, Counter[str]] = {}
        for pod, each in amounts:
            self.cluster.spend(10, "the pods that are nominated or being evicted")
            for team in own.path if (own := self._usage.team_of(pod)) else ():
                totals.setdefault(team, Counter()).update(each)
        return totals

    # Following the cluster.

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._reclaim = None
        self._entitled_gangs.clear()
        if new and not (new.node_name or new.finished):
            self._waiting[new.key] = new
        elif old:
            self._waiting.pop(old.key, None)

    async def run(self, api: Api) -> None:
        if self._usage.on_change == self._usage_changed:
            await keep_reporting(self._usage, self._waiting, api, self.scheduler.log_error)

    def likeness(self, pod: Pod) -> Hashable:
        team = self._usage.team_of(pod)
        return team and team.name, tuple(pod.requests.items()), pod.spec.resource_claims and pod.key

    def events(self) -> Iterable[On[Any]]:
        changes = Change.ADD | Change.DELETE | Change.LABELS | Change.RESOURCES | Change.TERMINATING
        yield On(
            TeamQuota,
            Change.ADD | Change.DELETE | Change.CONTENT,
            awaits=lambda pod: [""],
            touches=_if_edited,
        )
        yield On(VolcanoPodGroup, Change.ADD | Change.CONTENT, awaits=self._choosing, touches=_namespace)
        yield On(Pod, changes, self._use_changed, awaits=self._awaited, touches=self._touched)

    def _choosing(self, pod: Pod) -> list[str]:
        return [pod.namespace] if len(self._usage.listing(pod)) > 1 else []

    def _awaited(self, pod: Pod) -> list[Hashable]:
        team = self._usage.team_of(pod)
        bounded = [each for each in team.path if each.limit or each.guaranteed] if team else []
        return [*(each.name for each in bounded), *[BORROWING] * any(each.guaranteed for each in bounded)]

    def _touched(self, old: Pod | None, new: Pod | None) -> list[Hashable]:
        before, after = (each and self._usage.team_of(each) for each in (old, new))
        borrows = after and (
            any(each.borrowed for each in after.path) or not any(each.guaranteed for each in after.path)
        )
        return [
            *(each.name for each in (before.path if before else ())),
            *[BORROWING] * bool(borrows and after is not before),
        ]

    def _use_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """Whether it is within its limits after some pod has left, or could take room back."""
        team, demand = self._usage.team_of(pod), self._usage.demand([pod])
        if team is None:
            return False
        if excess := excess_of(team, demand, {}):
            return _may_reclaim_under(excess, team, demand)
        if old and any(demand[name] for each in team.path for name in each.limit):
            return True
        return _is_entitled_anywhere(team, demand)


def _may_reclaim_under(excess: Excess, team: Team, demand: Counter[str]) -> bool:
    """Whether the limit is an ancestor's, below which the job is within a guarantee."""
    below = team.path[len(excess.team.path) :]
    return any(is_entitled([each], demand, {}) for each in below)


def _is_entitled_anywhere(team: Team, demand: Counter[str]) -> bool:
    return any(is_entitled([each], demand, {}) for each in team.path)


def _unit_of(pod: Pod) -> Hashable:
    return gang_of(pod) or pod.key


def _if_edited(old: TeamQuota | None, new: TeamQuota | None) -> list[str]:
    return [] if old and new and old.written == new.written else [""]


def _namespace(old: VolcanoPodGroup | None, new: VolcanoPodGroup | None) -> list[str]:
    return [new.namespace] if new else []
