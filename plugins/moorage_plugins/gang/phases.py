"""The phases of Volcano's PodGroups. Some operators make no pod until theirs has left Pending."""

import asyncio
from collections.abc import Iterator
from typing import ClassVar

from moorage import Api, ApiError, Cluster, Kind, Node, Object, Scheduler
from moorage_plugins.gang.formats import GangName, VolcanoPodGroup
from moorage_plugins.gang.members import Gangs

PROFILE = (
    "volcano"  # One of this name stands in for Volcano, and so answers for groups that have no pods yet.
)
SWEEP_SECONDS, SECONDS_A_GROUP, RETRY_SECONDS = 0.5, 0.002, 10
_SETTLED = ("Running", "Completed")


class PriorityClass(Object):
    kind: ClassVar[Kind] = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class Phases:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler, self._gangs = cluster, scheduler, cluster.index(Gangs)
        self._unsettled: dict[str, VolcanoPodGroup] = {}
        self._bound: dict[
            GangName, set[str]
        ] = {}  # Of those groups, the UIDs of our pods that were seen bound.
        self._retry_at: dict[str, float] = {}

    def group_changed(self, old: VolcanoPodGroup | None, new: VolcanoPodGroup | None) -> None:
        if new and new.status.phase not in _SETTLED and not new.terminating:
            self._unsettled[new.key] = new
        elif old:
            self._unsettled.pop(old.key, None)
            self._retry_at.pop(old.key, None)
            self._bound.pop(GangName(old.namespace, old.name), None)

    def note_bound(self, gang: GangName, uid: str) -> None:
        """A short job's members may have ended before the next sweep."""
        if gang.key in self._unsettled:
            self._bound.setdefault(gang, set()).add(uid)

    def due(self) -> Iterator[tuple[VolcanoPodGroup, str]]:
        """Each group that is ours and not settled, with the phase that it should have."""
        for key in list(self._unsettled):
            if (group := self._unsettled.get(key)) and self._is_ours(group):
                yield group, self._phase(group)

    async def run(self, api: Api) -> None:
        while True:
            for group, phase in self.due():
                if phase != group.status.phase and self._retry_at.get(group.key, 0) <= self._scheduler.now:
                    await self._write(api, group, phase)
                await asyncio.sleep(SECONDS_A_GROUP)
            await asyncio.sleep(SWEEP_SECONDS + len(self._unsettled) / 500)

    async def _write(self, api: Api, group: VolcanoPodGroup, phase: str) -> None:
        """Volcano's CRD has no status subresource."""
        patch = {"metadata": {"resourceVersion": group.metadata.resource_version}, "status": {"phase": phase}}
        try:
            await api.patch(VolcanoPodGroup, group.key, patch)
        except ApiError as error:
            if error.status not in (404, 409) and group.key in self._unsettled:
                self._retry_at[group.key] = self._scheduler.now + RETRY_SECONDS
                self._scheduler.log_error(f"the phase of PodGroup {group.key} cannot be written: {error}")

    def _is_ours(self, group: VolcanoPodGroup) -> bool:
        gang, profile = GangName(group.namespace, group.name), self._scheduler.profile
        member = next(self._gangs.members(gang), None)
        return member.spec.scheduler_name == profile if member else profile == PROFILE or gang in self._bound

    def _phase(self, group: VolcanoPodGroup) -> str:
        gang = GangName(group.namespace, group.name)
        placed, unbound = self._gangs.placed(gang), self._gangs.unbound(gang)
        bound = {each.uid for key, each in placed.items() if key not in unbound} | self._bound.get(
            gang, set()
        )
        if len(bound) >= max(group.spec.min_member, 1):
            return "Running"
        if group.status.phase not in ("", "Pending"):
            return group.status.phase
        # With a problem it is let in too, since only its pods can show the message.
        return "Inqueue" if placed or group.problem or self._could_have_room(gang, group) else "Pending"

    def _could_have_room(self, gang: GangName, group: VolcanoPodGroup) -> bool:
        nodes, like = self._cluster.nodes, list(self._gangs.unbound(gang).values())
        like = list({tuple(each.requests.items()): each for each in like}.values())
        usable = nodes if like else nodes.select(nodes.column(_is_cordoned).isin([False]))
        preempting = [each.priority for each in like if each.spec.preemption_policy != "Never"]
        below = max(preempting, default=float("-inf")) if like else self._priority(group)
        found = self._scheduler.find_room(like, group.room, usable, below_priority=below).values()
        return all(
            sum(each.get(name, 0) for each in found) >= amount or not self._scheduler.enforces(name)
            for name, amount in group.room.items()
        )

    def _priority(self, group: VolcanoPodGroup) -> float:
        """Below which its pods will preempt."""
        classes, name = self._cluster.all(PriorityClass), group.spec.priority_class_name
        chosen = (
            classes.get(name)
            if name
            else next((each for each in classes.values() if each.global_default), None)
        )
        return 0 if chosen is None else float("-inf") if chosen.preemption_policy == "Never" else chosen.value


def _is_cordoned(node: Node) -> bool:
    return node.spec.unschedulable
