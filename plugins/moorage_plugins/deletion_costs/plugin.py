"""A ReplicaSet knows no zones, and scales down by `pod-deletion-cost`. So each pod gets its place in a fresh order."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from moorage import Api, ApiError, Groups, Node, Plugin, Pod, Status, Watch, Workload
from moorage_plugins.deletion_costs.costs import (
    COST,
    MAX_REPLICAS,
    OUR_COST,
    corrections,
    costs_at,
    levels_for,
)
from moorage_plugins.support.annotations import HA, PLACEMENT, SCALE_DOWN, Malformed, is_off

SOONEST_SECONDS = 0.05
SECONDS_A_POD = 0.002  # A larger set is looked at less often, so a burst of its pods keeps the loop.
RETRY_SECONDS = 5
WRITERS = 4  # Sets at a time, in one namespace.
STRIDE = 50  # Pods that are put in order before other tasks get a turn.


class DeletionCosts(Plugin):
    """Sends a cost with each binding, as if the pod came last, and corrects the set's costs when it changes."""

    cached_by_node = True
    reads = (SCALE_DOWN, OUR_COST)

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._sets: dict[str, set[str]] = {}  # By ReplicaSet, the keys of its bound pods that have a rule.
        self._unsure: dict[str, None] = {}  # The sets to look at, in order.
        self._changed = asyncio.Event()

    def pre_filter(self, pod: Pod) -> Status | None:
        value = pod.metadata.annotations.get(SCALE_DOWN)
        if value is None or is_off(value) or value.strip().lower() == "on":
            return Status.skip()
        return Status.unresolvable(str(Malformed(SCALE_DOWN, value, 'is neither "on" nor "off"')))

    def events(self) -> tuple[()]:
        return ()  # Only an edit of the pod lifts that refusal.

    def binding_annotations(self, pod: Pod, node: Node) -> Mapping[str, str] | None:
        if not _set_of(pod) or COST in pod.annotations or not levels_for(self.cluster, self._groups, pod):
            return None
        position = self._groups.counts(self._groups.of(pod), self._groups.revision(pod)).total
        return costs_at(position) if position < MAX_REPLICAS else None

    def patches(self, set_key: str) -> Iterable[tuple[Pod, dict[str, str | None]] | None]:
        pods = [self.cluster.all(Pod)[key] for key in sorted(self._sets.get(set_key, ()))]
        return corrections(self.cluster, self._groups, self.scheduler.profile, pods)

    # Following the cluster.

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        yield Watch(Node, self._node_changed)
        yield from (Watch(each.kind, self._workload_changed) for each in self._groups.watches())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before = _set_of(old) if old and old.metadata.annotations and _takes_part(old) else ""
        after = _set_of(new) if new and new.metadata.annotations and _takes_part(new) else ""
        if old and new and before == after and (not after or old.annotations == new.annotations):
            return
        if old and before:
            self._sets[before].discard(old.key)
            if not self._sets[before]:
                del self._sets[before]
            self._doubt(before)
        if new and after:
            self._sets.setdefault(after, set()).add(new.key)
            self._doubt(after)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._sets and new and not (old and old.labels == new.labels):
            for pod in self.cluster.pods_on(new.name):
                self._doubt(_set_of(pod))

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if new and (old.annotations.get(SCALE_DOWN) if old else None) != new.annotations.get(SCALE_DOWN):
            for key in [
                key for key in self._sets if key.startswith(new.key)
            ]:  # ReplicaSets are named after it.
                self._doubt(key)

    def _doubt(self, set_key: str) -> None:
        if set_key in self._sets:
            self._unsure[set_key] = None
            self._changed.set()
        else:
            self._unsure.pop(set_key, None)

    # Correcting.

    async def run(self, api: Api) -> None:
        """Each namespace has writers of its own, so one whose writes hang holds up no other."""
        busy, writers = set[str](), Counter[str]()

        def ended(set_key: str, _: object) -> None:
            busy.remove(set_key)
            writers.subtract([namespace := set_key.partition("/")[0]])
            if not writers[namespace]:
                del writers[namespace]
            self._changed.set()

        self._unsure = dict.fromkeys(self._sets)
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                for set_key in [key for key in self._unsure if key not in busy]:
                    if writers[namespace := set_key.partition("/")[0]] < WRITERS:
                        writers[namespace] += 1
                        busy.add(set_key)
                        tasks.create_task(self._correct(api, set_key)).add_done_callback(
                            partial(ended, set_key)
                        )
                await self._changed.wait()
                await asyncio.sleep(SOONEST_SECONDS)

    async def _correct(self, api: Api, set_key: str) -> None:
        await asyncio.sleep(SECONDS_A_POD * len(self._sets.get(set_key, ())))
        self._unsure.pop(set_key, None)
        for number, patch in enumerate(self.patches(set_key), 1):
            if patch and not await self._write(api, *patch):
                self._doubt(set_key)
                return
            if number % STRIDE == 0:
                await asyncio.sleep(0)

    async def _write(self, api: Api, seen: Pod, annotations: dict[str, str | None]) -> bool:
        """It names the pod's version, so it cannot overwrite a cost that somebody has just set."""
        pod = self.cluster.get(Pod, seen.key)
        if pod is None or pod.uid != seen.uid or pod.annotations != seen.annotations:
            return False
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}}
        try:
            # `status` takes annotations too, and we have that right already. To patch pods would allow far more.
            await api.patch(Pod, pod.key, patch, subresource="status")
        except ApiError as error:
            if error.status == 422:  # Its annotations are full.
                return True
            if error.status not in (404, 409):
                self.scheduler.log_error(f"cannot correct the deletion cost of pod {pod.key}: {error}")
                await asyncio.sleep(RETRY_SECONDS)
            return False
        return True


def _set_of(pod: Pod) -> str:
    """The key of its ReplicaSet, if it has a rule or a cost of ours."""
    annotations = pod.annotations
    revision = (
        Groups.revision(pod)
        if HA in annotations or PLACEMENT in annotations or OUR_COST in annotations
        else ""
    )
    return revision and f"{pod.namespace}/{revision}"


def _takes_part(pod: Pod) -> bool:
    return bool(pod.node_name) and not (pod.terminating or pod.finished)
