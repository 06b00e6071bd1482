"""A group's findings, each with its moves or with why there are none."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.cluster.groups import Group, Groups
from moorage.cluster.nodes import Mask
from moorage.cluster.owners import Owners
from moorage.cluster.work import TooCostly
from moorage.engine.calls import FAULTS, EndAttempt
from moorage.engine.cycle.filters import Filters
from moorage.engine.decision import Refused
from moorage.engine.mistakes.ignored import asked_of_us
from moorage.engine.risks.checks import own_findings
from moorage.engine.risks.moves import Findings, MoveSearch
from moorage.engine.state.state import EngineState
from moorage.framework.finding import Finding, Move, place_in_order
from moorage.framework.profile import Profile
from moorage.model.meta import OwnerReference
from moorage.model.pod import Pod, placed_on
from moorage.model.workloads import goes_with_its_node

# In units of work, for one group: while pods are being scheduled, and where there is time.
BRIEF_WORK, WORK_A_MEMBER, THOROUGH_WORK = 30_000, 30, 20_000_000
JUDGING = "judging its group"
GAVE_UP = "the search for moves gave up"


class Risk(NamedTuple):
    finding: Finding
    moves: Sequence[Move] = ()
    obstacle: str = ""  # Why there are none.


class Risks:
    def __init__(self, state: EngineState) -> None:
        self._state, self._cluster = state, state.cluster
        self.groups = state.cluster.index(Groups)

    def of(self, group: Group, *, with_moves: bool = True) -> list[Risk]:
        """Worst first, and one for each cause. Without moves it gets far less work. Raises TooCostly."""
        members = self._members(group)
        limit = THOROUGH_WORK if with_moves else BRIEF_WORK + WORK_A_MEMBER * len(members)
        apart, risks = partial(self._cluster.work.apart, limit), list[Risk]()
        for finding in apart(self._findings, group).values():
            if any(has_the_cause_of(finding, each.finding) for each in risks):
                continue
            try:
                risk = apart(self._mend if with_moves else self._confirm, group, finding)
            except TooCostly:
                risk = Risk(finding, obstacle=GAVE_UP) if with_moves else None
            risks += filter(None, [risk])
        others: list[Finding] = (
            apart(self._guarded, own_findings, self._state, self.groups, members) if members else []
        )
        return risks + [Risk(each) for each in others]

    def next_move(self, group: Group, may_move: Callable[[Pod], bool]) -> tuple[Finding, Move] | None:
        def find() -> tuple[Finding, Move] | None:
            for finding in self._findings(group).values():
                if move := self._search(group, finding, may_move).first():
                    return finding, move
            return None

        try:
            limit = BRIEF_WORK + WORK_A_MEMBER * len(self.groups.members(group))
            found: tuple[Finding, Move] | None = self._cluster.work.apart(2 * limit, find)
        except TooCostly:
            return None
        return found

    def uses_our_rules(self, group: Group) -> bool:
        pod = next(iter(self.groups.members(group).values()), None)
        if pod is None:
            return False
        requiring = (
            self._state.outbox.guarded(each.requirement, pod) for each in self._profile(pod).requirable
        )
        return bool(asked_of_us(pod)) or any(requiring)

    def owner_of(self, group: Group) -> OwnerReference | None:
        """Its workload, unless it has none or several."""
        owners = self._cluster.index(Owners)
        found = {(each and (each.kind, each.name)): each for each in map(owners.of, self._members(group))}
        return next(iter(found.values())) if len(found) == 1 else None

    def usable_by(self, pod: Pod) -> Mask:
        """The nodes that only a lack of resources could keep the placed pod's successor off."""
        profile, refusals = self._profile(pod), list[Refused]()
        usable = np.ones(len(self._cluster.nodes), np.bool_)
        with self._cluster.trial() as trial:
            trial.remove(pod)
            try:
                Filters(profile, placed_on(pod, ""), self._cluster, refusals, exhaustive=True).passing(
                    self._cluster.nodes
                )
            except EndAttempt:
                return ~usable
        by_resources = {each.name for each in profile.resource_filters}
        for refusal in refusals:
            if refusal.plugin not in by_resources:
                usable[refusal.where] = False
        return usable

    def _is_recreated(self, pod: Pod) -> bool:
        """Whether it would be made again, for a scheduler to place."""
        maker = self.groups.controller(pod)
        return pod.controller is not None and not (goes_with_its_node(pod) or (maker and maker.pins_its_pods))

    def _members(self, group: Group) -> list[Pod]:
        return list(self.groups.members(group).values())

    def _profile(self, pod: Pod) -> Profile:
        profiles = self._state.profiles
        return profiles.get(pod.spec.scheduler_name) or next(iter(profiles.values()))

    def _findings(self, group: Group) -> Findings:
        """The plugins', worst first. A trial changes the order of the members, and must not change the answer."""
        members = sorted(self._members(group), key=lambda each: each.key)
        self._cluster.spend(100 + 3 * len(members), JUDGING)
        plugins = self._profile(members[0]).auditing if members else ()
        found = [each for plugin in plugins for each in self._guarded(plugin.findings, members)]
        found.sort(key=lambda each: place_in_order(each.kind, each.severity))
        return {(each.kind, each.keys): each for each in found}

    def _guarded(self, hook: Callable[..., Iterable[Finding]], *arguments: object) -> list[Finding]:
        try:
            found = list(hook(*arguments) or ())
            if not all(isinstance(each, Finding) for each in found):
                raise TypeError("it must yield Finding objects")
        except FAULTS as error:
            self._state.outbox.problem(hook.__qualname__, error)
            return []
        return found

    def _search(
        self, group: Group, finding: Finding, may_move: Callable[[Pod], bool], **options: bool
    ) -> MoveSearch:
        profile = self._profile(self._members(group)[0])
        return MoveSearch(
            self._state, profile, group, finding, partial(self._findings, group), may_move, **options
        )

    def _confirm(self, group: Group, finding: Finding) -> Risk | None:
        if not finding.if_mendable:
            return Risk(finding)
        search = self._search(group, finding, self._is_recreated, without_volumes=True)
        return Risk(finding) if search.first() else None

    def _mend(self, group: Group, finding: Finding) -> Risk | None:
        if not finding.pods:
            return Risk(finding)
        search = self._search(group, finding, self._is_recreated)
        if moves := search.mending():
            return Risk(finding, moves)
        has_claims = any(
            volume.persistent_volume_claim for pod in finding.pods for volume in pod.spec.volumes
        )
        if has_claims and (
            tied := self._search(group, finding, self._is_recreated, without_volumes=True).mending()
        ):
            ways = ", ".join(f"{pod.name} (which could then go to {to})" for pod, to in tied[:3])
            return Risk(
                finding,
                obstacle=f"a volume must be replaced first, for {ways}{' and more' * (len(tied) > 3)}",
            )
        if search.verdict:
            return Risk(finding, obstacle=f"a new pod of it would get no node ({search.verdict})")
        if finding.if_mendable:
            return None
        if not any(map(self._is_recreated, finding.pods)):
            return Risk(finding, obstacle="nothing would recreate its pods elsewhere")
        return Risk(
            finding,
            obstacle="too few other places can take its pods" + (search.refusal and f" ({search.refusal})"),
        )


def has_the_cause_of(finding: Finding, other: Finding) -> bool:
    if not finding.cause or finding.cause != other.cause:
        return False
    return not {each.key for each in finding.pods}.isdisjoint(each.key for each in other.pods)
