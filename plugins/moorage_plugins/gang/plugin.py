"""Pods that are of no use unless enough of them run."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from moorage import (
    Api,
    Change,
    Groups,
    Job,
    Loss,
    Metadata,
    Node,
    Nodes,
    Object,
    On,
    Plugin,
    Pod,
    Refusal,
    Scores,
    Selector,
    Status,
    Together,
    Watch,
)
from moorage_plugins.gang.census import COUNTING, Census, Count
from moorage_plugins.gang.domains import domains_for
from moorage_plugins.gang.formats import (
    NATIVE_KINDS,
    POD_GROUP_LABEL,
    AnyPodGroup,
    GangName,
    PodGroup,
    VolcanoPodGroup,
    gang_name,
    gang_of,
    pod_group_of,
    size_of,
    task_of,
    unread_form,
    volcano_name,
    why_unenforced,
)
from moorage_plugins.gang.kept_room import KeptRoom
from moorage_plugins.gang.members import Gangs, origin_of
from moorage_plugins.gang.phases import Phases, PriorityClass
from moorage_plugins.gang.waits import Waits
from moorage_plugins.support.annotations import (
    GANG,
    GANG_DISRUPTION,
    GANG_KEY,
    GANG_PREFERRED,
    GANG_SIZE,
    Malformed,
    read_disruption,
    read_key,
    read_keys,
    refusing_malformed,
)

# Each arrival in a larger gang would otherwise rewrite the message of every member that is there already.
RETELLINGS = 32
ROOM = "room"  # The key of any event that may have made some.
_OF_A_GANG = (GANG, GANG_SIZE, GANG_KEY, GANG_PREFERRED, GANG_DISRUPTION)


class Gang(Plugin):
    """Binds no member until enough of them fit together."""

    reads = _OF_A_GANG
    reads_labels = (POD_GROUP_LABEL,)
    # Coscheduling's arguments. No member ever waits in `permit` here, so they have no effect.
    permit_waiting_time_seconds: int = 0
    pod_group_backoff_seconds: int = 0
    pod_group_reject_percentage: int = 0

    def __init__(self) -> None:
        self._gangs, self._groups = self.cluster.index(Gangs), self.cluster.index(Groups)
        self._census, self._kept = (
            Census(self.cluster, self.scheduler),
            KeptRoom(self.cluster, self.scheduler),
        )
        self.phases, self._waits = Phases(self.cluster, self.scheduler), Waits(self.scheduler)
        self._reserved: set[GangName] = set()  # Whose kept room is to be brought up to date.
        self._started = False
        self._groups.ask_for_sizes(self._known_size)

    @classmethod
    def requirement(cls, pod: Pod) -> str | None:
        return "a gang" if GANG in pod.annotations or gang_name(pod.metadata) or unread_form(pod) else None

    @classmethod
    def group_named_by(cls, metadata: Metadata) -> tuple[str, str] | None:
        return ("gang", name) if (name := gang_name(metadata)) else None

    @classmethod
    def group_size_of(cls, pod: Pod) -> int | None:
        text = pod.annotations.get(GANG_SIZE, "").strip()
        return int(text) if re.fullmatch("[+-]?[0-9]{1,18}", text) else None

    # Placing it.

    def cached_by_node(self, pod: Pod) -> bool:
        return gang_name(pod.metadata) is None and pod.spec.scheduling_group is None

    @refusing_malformed
    def pre_filter(self, pod: Pod) -> Status | None:
        if why := why_unenforced(self.cluster, pod):
            return Status.unresolvable(why)
        gang = gang_of(pod)
        if gang is None:
            if GANG in pod.annotations or GANG_SIZE in pod.annotations:
                raise Malformed(GANG, pod.annotations.get(GANG, ""), "names no gang")
            return Status.skip()
        if size_of(self.cluster, pod) is None:
            return Status.unresolvable(
                f"{gang} has no size: set {GANG_SIZE}, or create the PodGroup {gang.name}"
            )
        if (group := pod_group_of(self.cluster, pod)) and group.problem:
            return Status.unresolvable(group.problem)
        _goes_whole(pod)
        return None if any([_key(pod), _preferred(pod)]) else Status.skip()

    def together(self, pod: Pod) -> Together | None:
        if (gang := gang_of(pod)) is None:
            return None
        group = pod_group_of(self.cluster, pod)
        try:
            size, key, preferred = size_of(self.cluster, pod), _key(pod), _preferred(pod)
        except Malformed:
            return None  # `pre_filter` refuses it, as it does in the next case.
        if not size or (group and group.problem):
            return None
        count = self._census.count(gang, pod, size)
        owed = self._owed_by_task(gang, group, count)
        missing = max(size - count.placed - count.succeeded.total(), owed.total())
        if missing <= 0:
            return None
        self._note_wait(gang, pod)
        if count.unbound < missing:
            return self._incomplete(gang, pod, count, size, missing)
        pods = sorted(self._waiting(gang, count), key=_largest_first)
        if len(pods) < missing:
            return self._incomplete(gang, pod, count._replace(unbound=len(pods)), size, missing)
        by_task = _keys_by_task(pods) if owed else {}
        at_least = [(by_task.get(task, []), number) for task, number in owed.items()]
        for task, number in (owed - Counter({task: len(keys) for task, keys in by_task.items()})).items():
            refusal = Status.unresolvable(
                f"{gang} lacks {number} member(s) of the task {task} (minTaskMember)"
            )
            return Together(str(gang), pods, missing, refusal=refusal)
        if count.placed:
            return Together(str(gang), pods, missing, at_least=at_least, partly_bound=True, awaits_room=True)
        return Together(
            str(gang),
            pods,
            missing,
            at_least=at_least,
            within=self._domains(key, pods, missing) if key else None,
            close_by=preferred,
            room=group.room if group and not count.succeeded else {},
            awaits_room=True,
        )

    def _domains(self, key: str, pods: list[Pod], missing: int) -> list[Selector]:
        """Those that would take its further members too come first."""
        find = partial(domains_for, self.cluster, self.scheduler.enforces, key)
        return list(dict.fromkeys([*(find(pods) if len(pods) > missing else ()), *find(pods[-missing:])]))

    def _waiting(self, gang: GangName, count: Count) -> list[Pod]:
        self.cluster.spend(4 * self._gangs.count(gang), COUNTING)
        return [each for each in self._gangs.waiting(gang) if count.counts(origin_of(each))]

    def _incomplete(self, gang: GangName, pod: Pod, count: Count, size: int, missing: int) -> Together:
        there = count.placed + count.succeeded.total() + count.unbound
        told = self._waiting(gang, count) if there % -(-size // RETELLINGS) == 0 else [pod]
        wanted = there - count.unbound + missing
        return Together(
            str(gang), told, missing, refusal=Status.unresolvable(f"{gang} has {there} of {wanted} members")
        )

    def _owed_by_task(self, gang: GangName, group: AnyPodGroup | None, count: Count) -> Counter[str]:
        if not (group and group.spec.min_task_member):
            return Counter()
        self.cluster.spend(len(self._gangs.placed(gang)) + len(group.spec.min_task_member), COUNTING)
        placed = (each for each in self._gangs.placed(gang).values() if count.counts(origin_of(each)))
        return (
            Counter(group.spec.min_task_member)
            - Counter(task_of(each.metadata) for each in placed)
            - count.succeeded
        )

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if not (key := _key(pod)):
            return
        domains = nodes.label(key)
        yield domains.missing, Status.unresolvable(f"node(s) lack the label {key}")
        if home := self._home(pod, key):
            elsewhere = ~(domains.isin([home]) | domains.missing)
            yield elsewhere, Status.unresolvable(f"node(s) are outside {key}={home}, where {gang_of(pod)} is")

    def _home(self, pod: Pod, key: str) -> str | None:
        """The domain of the placed members that it goes with."""
        gang = gang_of(pod)
        assert gang is not None
        placed: Iterable[Pod] = self._gangs.placed(gang).values()
        if self._gangs.placed_origins(gang).keys() - {origin_of(pod)}:
            counts = self._census.test_for(gang, pod, self._known_size(pod) or 1)
            placed = (each for each in placed if counts(origin_of(each)))
        nodes = (self.cluster.get(Node, each.node_name) for each in placed)
        return next((node.labels[key] for node in nodes if node and key in node.labels), None)

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        """A member that comes later joins the others: in their narrowest domain if it can."""
        members, keys = self._groups.counts(self._groups.of(pod)), _preferred(pod)
        for at, key in enumerate(keys):
            yield 1 * ((nodes.domain_counts(members, *keys[at:]) == 0) | nodes.label(key).missing)

    def contention(self, pod: Pod) -> None:
        """Only the gang's placed members matter, and no hold or eviction changes which domain is theirs."""

    def reserve(self, pod: Pod, node: Node) -> None:
        if (gang := gang_of(pod)) and (group := pod_group_of(self.cluster, pod)) and group.spec.min_resources:
            self._reserved.add(gang)
            self.scheduler.when_applied(partial(self._keep_room, gang, pod))

    def _keep_room(self, gang: GangName, pod: Pod) -> None:
        if not self._kept.took(gang, pod) and gang in self._reserved:  # Once for all the members of a plan.
            self._reserved.remove(gang)
            self._kept.update(gang)

    def _known_size(self, pod: Pod) -> int | None:
        with suppress(Malformed):
            return size_of(self.cluster, pod) if gang_name(pod.metadata) else None
        return None

    # Preemption.

    def forbids_eviction(self, victim: Pod, preemptor: Pod) -> bool:
        return (gang := gang_of(preemptor)) is not None and gang == gang_of(victim)

    def lost_with_victim(self, victim: Pod) -> Loss | None:
        if (gang := gang_of(victim)) is None:
            return None
        members, size = self._gangs.placed(gang).values(), self._known_size(victim)
        origins, origin = self._gangs.placed_origins(gang), origin_of(victim)
        count = self._census.count(gang, victim, size or 1)
        pods = (
            members
            if count.placed == len(members)
            else [each for each in members if count.counts(origin_of(each))]
        )
        name = gang if count.placed == sum(origins.values()) else (gang, origin)
        with suppress(Malformed):
            if _goes_whole(victim):
                return Loss(pods, evict=True, name=(name, GANG_DISRUPTION))
        if size is None:
            return None
        group = pod_group_of(self.cluster, victim)
        task = task_of(victim.metadata)
        keep = size - count.succeeded.total()
        if group and (least := (group.spec.min_task_member or {}).get(task, 0) - count.succeeded[task]) > 0:
            self.cluster.spend(len(pods) // 4, COUNTING)
            others = sum(task_of(each.metadata) != task for each in pods)
            if others + least > keep:  # Its task falls short before the gang does.
                return Loss(pods, name=(name, task), keep=others + least)
        return Loss(pods, name=name, keep=keep) if keep > 0 else None

    # Following the cluster.

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)
        yield Watch(Node, self._kept.node_changed)
        yield Watch(PodGroup, self._group_changed, needed_by=_needs_pod_group)
        yield Watch(
            VolcanoPodGroup, self._group_changed, needed_by=lambda pod: bool(volcano_name(pod.metadata))
        )
        yield Watch(VolcanoPodGroup, self.phases.group_changed, needed_by=lambda pod: False)
        yield Watch(PriorityClass, needed_by=lambda pod: False)
        for kind in NATIVE_KINDS:
            yield Watch(kind, needed_by=lambda pod: pod.spec.scheduling_group is not None)

    def start(self) -> None:
        self._started = True
        self._kept.resume()

    async def run(self, api: Api) -> None:
        self._waits.publish()
        await self.phases.run(api)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, gang = gang_of(old), gang_of(new)
        is_bound = bool(new and new.node_name and not (old and old.node_name))
        if new and gang and new.node_name:
            self._census.note(gang, new)
            if new.spec.scheduler_name == self.scheduler.profile and not new.finished:
                self.phases.note_bound(gang, new.uid)
        if self._kept:
            self._kept.pod_changed(old, new)
        for each in {before, gang} if before or gang else ():
            if each is None:
                continue
            self._census.note_departure(each)
            if each in self._kept and self._started:
                self._kept.member_changed(each, old, new)
            if each in self._waits.since and (is_bound or not self._gangs.unbound(each)):
                self._waits.end(each, is_bound)

    def _group_changed(self, old: AnyPodGroup | None, new: AnyPodGroup | None) -> None:
        for gang in _gang_of_group(old, new):
            if gang in self._kept:
                self._kept.update(gang)

    def _note_wait(self, gang: GangName, pod: Pod) -> None:
        made = pod.metadata.creation_timestamp
        since = self._waits.since.get(gang, self.scheduler.now)
        self._waits.since[gang] = min(since, made.timestamp()) if made else since

    # Waking it.

    def likeness(self, pod: Pod) -> Hashable:
        marks = tuple(map(pod.annotations.get, (GANG_SIZE, GANG_KEY)))
        return gang_of(pod), marks, pod.controller, pod.spec.scheduling_group

    def events(self) -> Iterable[On[Any]]:
        nodes = Change.ADD | Change.DELETE | Change.LABELS | Change.TAINTS | Change.RESOURCES
        pods = Change.DELETE | Change.RESOURCES | Change.TERMINATING
        on = partial(On[Any], awaits=_own_groups)
        for kind in (PodGroup, VolcanoPodGroup, *NATIVE_KINDS):
            yield on(kind, Change.ADD | Change.CONTENT | Change.DELETE, _spec_changed, touches=_gang_of_group)
        yield on(Job, Change.ADD | Change.CONTENT, _job_changed, touches=_gang_of_job)
        yield On(Node, nodes, awaits=self._awaited, touches=lambda old, new: [ROOM])
        yield On(
            Pod, pods, self._may_fit_now, awaits=self._awaited, touches=lambda old, new: [ROOM, gang_of(old)]
        )
        yield on(Pod, Change.ADD, touches=lambda old, new: [gang_of(new)])

    def _awaited(self, pod: Pod) -> Iterable[Hashable]:
        """An incomplete gang has no use for room. The attempt of its last member takes all of it along."""
        if (gang := gang_of(pod)) is None:
            return []
        there, size = len(self._gangs.unbound(gang)), self._known_size(pod)
        return [gang, ROOM] if size and (size <= there or self._missing(gang, pod) <= there) else [gang]

    def _missing(self, gang: GangName, pod: Pod) -> float:
        """How many more must be placed, at least."""
        if not (size := self._known_size(pod)):
            return float("inf")
        count = self._census.count(gang, pod, size)
        return size - count.placed - count.succeeded.total()

    def _may_fit_now(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """False if by resources alone the domain in which room came free is still too small."""
        gang, nodes = gang_of(pod), self.cluster.nodes
        if gang is None or old is None or gang == gang_of(old):
            return True
        waiting = self._gangs.waiting(gang)
        self.cluster.spend(2 * len(waiting), COUNTING)
        spare = len(waiting) - self._missing(gang, pod)
        if spare < 0 or not waiting:
            return False
        with suppress(Malformed):
            if key := _key(pod):
                node = self.cluster.get(Node, old.node_name)
                if node is None or key not in node.labels:
                    return False
                nodes = nodes.select(nodes.label(key).isin([node.labels[key]]))
        preempting = (each.priority for each in waiting if each.spec.preemption_policy != "Never")
        below = max(preempting, default=float("-inf"))
        shapes = Counter(tuple(each.requests.items()) for each in waiting).most_common(2)
        return all(
            self.scheduler.capacity_for({**dict(shape), "pods": 1}, nodes, below_priority=below)
            >= number - spare
            for shape, number in shapes
        )


def _key(pod: Pod) -> str:
    return read_key(GANG_KEY, pod.annotations[GANG_KEY]) if GANG_KEY in pod.annotations else ""


def _preferred(pod: Pod) -> tuple[str, ...]:
    return (
        read_keys(GANG_PREFERRED, pod.annotations[GANG_PREFERRED])
        if GANG_PREFERRED in pod.annotations
        else ()
    )


def _goes_whole(pod: Pod) -> bool:
    return GANG_DISRUPTION in pod.annotations and read_disruption(pod.annotations[GANG_DISRUPTION])


def _needs_pod_group(pod: Pod) -> bool:
    by_name = GANG in pod.annotations and GANG_SIZE not in pod.annotations and not volcano_name(pod.metadata)
    return by_name or POD_GROUP_LABEL in pod.labels


def _keys_by_task(pods: list[Pod]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for pod in pods:
        keys.setdefault(task_of(pod.metadata), []).append(pod.key)
    return keys


def _own_groups(pod: Pod) -> list[GangName]:
    native = [GangName(pod.namespace, each.pod_group_name) for each in [pod.spec.scheduling_group] if each]
    return [*native, *filter(None, [gang_of(pod)])]


def _gang_of_group(old: Object | None, new: Object | None) -> list[GangName]:
    return [GangName(each.namespace, each.name) for each in [new or old] if each]


def _spec_changed(pod: Pod, old: Any, new: Any) -> bool:
    return old is None or new is None or bool(old.spec != new.spec)


def _gang_of_job(old: Job | None, new: Job | None) -> list[GangName]:
    name = new and gang_name(new.spec.template.metadata)
    return [GangName(new.namespace, name)] if new and name else []


def _job_changed(pod: Pod, old: Job | None, new: Job | None) -> bool:
    return (
        old is None
        or new is None
        or (old.status.succeeded, old.desired) != (new.status.succeeded, new.desired)
    )


def _largest_first(pod: Pod) -> tuple[Any, ...]:
    """A large pod finds no node once the small ones have taken a little of each."""
    others = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return -others, -pod.requests.get("cpu", 0), -pod.requests.get("memory", 0), pod.name
