"""Which pods belong together, how many of them there should be, and where they are."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from moorage.cluster.cluster import Index
from moorage.cluster.grouping import Quorum
from moorage.cluster.owners import Owner, Owners, claim_keys, is_of_job
from moorage.cluster.tally import Tallies, Tally
from moorage.cluster.watch import Watch
from moorage.model.meta import Metadata, Object, OwnerReference, key_of
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS, Job, ReplicaSet, StatefulSet, Workload, split_ordinal

GROUP_LABEL = "moorage.dev/group"
_COUNTING = "counting the members of its group"


class Group(NamedTuple):
    """`kind` is that of the workload, "label" for a group that labels make, or one that a plugin names."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{'group' if self.kind == 'label' else self.kind} {self.name}"


class Groups(Index):
    """Get it with `self.cluster.index(Groups)` in a plugin's `__init__`.

    A pod is a member from the moment it is assumed until it is terminating or finished, whoever scheduled it.
    """

    def __init__(self) -> None:
        self._grouping = self.cluster._grouping
        self._owners = self.cluster.index(Owners)
        self._members: dict[Group, dict[str, Pod]] = {}
        self._counts: Tallies[Group] = Tallies()
        self._leaving: Tallies[Group] = Tallies()
        self._left: dict[str, Group] = {}  # As `_joined`, for terminating pods.
        self._by_revision: Tallies[tuple[Group, str]] = Tallies()
        self._joined: dict[str, Group] = {}  # By pod: `of` may answer otherwise by the time of `remove`.
        self._ordinals: dict[str, dict[str, int]] = {}  # By StatefulSet, then by member.
        self._all_within: dict[str, range] = {}  # By StatefulSet, a range known to hold all its ordinals.
        self._labelled: dict[Group, dict[Group, Workload]] = {}  # Workloads, by the group in their template.
        # Jobs' pods that mount claims: by group, and by the key of the Job and of each claim.
        self._of_jobs: dict[Group | str, dict[str, Pod]] = {}
        self._named_requests: Tallies[str] = (
            Tallies()
        )  # By resource, of the members of groups that plugins name.
        self._sizes = list(self._grouping.sizes)

    def ask_for_sizes(self, size_of: Callable[[Pod], int | None]) -> None:
        """As the hook `group_size_of`, for a plugin that needs other objects to tell. Call it in `__init__`."""
        self._sizes.append(size_of)

    def of(self, pod: Pod) -> Group:
        """The group that its label or a plugin names, or else its workload. A pod with neither is a group of one."""
        metadata = pod.metadata
        if group := self._named_group(metadata.namespace, metadata):
            return group
        if owner := self._owners.of(pod):
            return Group(metadata.namespace, owner.kind, owner.name)
        return Group(metadata.namespace, "Pod", metadata.name)

    def of_workload(self, workload: Workload) -> Group:
        """The group of the pods that it makes."""
        owner = workload.controller if isinstance(workload, ReplicaSet) else None
        itself = Group(workload.namespace, owner.kind, owner.name) if owner else _itself(workload)
        return self._named_group(workload.namespace, workload.spec.template.metadata) or itself

    def workload(self, pod: Pod) -> Workload | None:
        """Its controller, or for a ReplicaSet the Deployment. None if that is unknown or of another kind."""
        return self._find(pod, self._workload_owner(pod, self._owners.of(pod)))

    def controller(self, pod: Pod) -> Workload | None:
        """As `workload`, but a ReplicaSet stays a ReplicaSet."""
        return self._find(pod, pod.controller)

    def _find(self, pod: Pod, owner: OwnerReference | None) -> Workload | None:
        if owner is None or (kind := WORKLOADS.get((owner.api_version, owner.kind))) is None:
            return None
        return self.cluster.all(kind).get(key_of(pod.metadata.namespace, owner.name))

    def workloads(self, pod: Pod) -> list[Workload]:
        """All known workloads that make pods of its group, its own first."""
        return self._all_workloads(self.workload(pod), pod)

    def _all_workloads(self, own: Workload | None, pod: Pod) -> list[Workload]:
        found = [own] if own else []
        if self._labelled and (group := self._named_group(pod.namespace, pod.metadata)) in self._labelled:
            self.cluster.spend(len(self._labelled[group]) // 2, _COUNTING)
            found += [each for each in self._labelled[group].values() if each is not own]
        return found

    def desired(self, pod: Pod) -> int | None:
        """How many members its group should have, or None if that is not known."""
        maker = self._owners.of(pod)
        owner = self._workload_owner(pod, maker)
        own = self._find(pod, owner)
        if own is None and owner and (owner.api_version, owner.kind) in WORKLOADS:
            return None  # The watch has yet to show it, and a sum without it would be too small.
        if owner is maker and (workloads := self._all_workloads(own, pod)):
            return sum(each.desired for each in workloads)
        if (size := self._size_by_plugins(pod)) is not None:
            return size
        scaled = self._scaled_by(pod)
        scale = self._owners.scales.get(scaled) if scaled else None
        if scale and (scale.replicas is not None or scale.may_pass):
            return scale.replicas
        # The ReplicaSets of an owner that has no scale speak for it. A Job does not.
        return (
            sum(each.desired for each in self._all_workloads(own, pod))
            if isinstance(own, ReplicaSet)
            else None
        )

    def why_unsized(self, pod: Pod) -> str:
        """Why its owner gives no size, if it was asked for one."""
        owner = self._scaled_by(pod)
        scale = self._owners.scales.get(owner) if owner else None
        return (
            f"the scale of {owner.kind} {owner.name} {scale.trouble}"
            if owner and scale and scale.trouble
            else ""
        )

    def why_unsettled(self, pod: Pod) -> str:
        """Why `of` may be about to give another answer, or "". A cap must not be judged until then."""
        owner = self._owners.unseen(pod)
        if owner is None or self._named_group(pod.namespace, pod.metadata):
            return ""
        return f"its group is not known until {owner.kind} {owner.name} is seen"

    def quorum(self, pod: Pod) -> Quorum:
        """Its group's size, which a plugin may know better than `desired`, and whether a majority must run."""
        answers = (ask(pod, self.workloads(pod)) for ask in self._grouping.quorums)
        size, needs_majority = next(filter(None, answers), Quorum(None, False))
        return Quorum(self.desired(pod) if size is None else size, needs_majority)

    @staticmethod
    def revision(pod: Pod) -> str:
        """The name of its ReplicaSet, or "". Other workloads replace their pods in place."""
        owner = pod.controller
        return owner.name if owner and owner.kind == "ReplicaSet" else ""

    def all(self) -> Collection[Group]:
        """Those that have a placed member."""
        return self._members.keys()

    def members(self, group: Group) -> Mapping[str, Pod]:
        return self._members.get(group, {})

    def counts(self, group: Group, revision: str = "") -> Tally:
        """Its members on each node; with `revision`, just that revision's."""
        every = self._counts[group]
        own = self._by_revision[group, revision] if revision else every
        return every if own.total == every.total else own  # Equal tallies share one cached array.

    def others(self, pod: Pod) -> Tally:
        """As `counts` of its group, but a Job's pod and the member that it works for count once."""
        group = self.of(pod)
        if group not in self._of_jobs and not (pod.spec.volumes and group.kind != "Job" and is_of_job(pod)):
            return self._counts[group]
        members = [each for each in self.members(group).values() if each.key != pod.key]
        self.cluster.spend(4 * len(members), _COUNTING)
        counts, users = self._counts[group].copy(), dict[str, Pod]()
        for each in (pod, *sorted(members, key=is_of_job)):
            own = self._own_claims(each)
            twins = (users[key] for key in own if key in users and users[key].controller != each.controller)
            if any(is_of_job(each) or is_of_job(one) for one in twins):
                counts.add(each.node_name, -1)
            users.update({key: each for key in own if key not in users})
        return counts

    def leaving(self, group: Group) -> Tally:
        """Its former members on each node, which are terminating and may still run."""
        return self._leaving[group]

    def surplus(self, workload: StatefulSet) -> list[str]:
        """The keys of its members whose ordinals it no longer wants, which its controller will delete."""
        ordinals, wanted = self._ordinals.get(workload.key, {}), workload.ordinals
        if not ordinals or self._all_within.get(workload.key) == wanted:
            return []
        self.cluster.spend(len(ordinals) // 8, _COUNTING)
        if not (surplus := [key for key, ordinal in ordinals.items() if ordinal not in wanted]):
            self._all_within[workload.key] = wanted
        return surplus

    def add(self, pod: Pod) -> None:
        if not pod.terminating:
            group = self._joined[pod.key] = self.of(pod)
            self._members.setdefault(group, {})[pod.key] = pod
            self._count(group, pod, 1)
        else:
            group = self._left[pod.key] = self.of(pod)
            self._leaving.add(group, pod.node_name)
        if pod.spec.volumes and is_of_job(pod):
            for key in _filed_under(pod, group):
                self._of_jobs.setdefault(key, {})[pod.key] = pod

    def remove(self, pod: Pod) -> None:
        if group := self._joined.pop(pod.key, None):
            self._count(group, pod, -1)
            del self._members[group][pod.key]
            if not self._members[group]:
                del self._members[group]
        elif group := self._left.pop(pod.key, None):
            self._leaving.add(group, pod.node_name, -1)
        if self._of_jobs and group and is_of_job(pod):
            for key in _filed_under(pod, group):
                del self._of_jobs[key][pod.key]
                if not self._of_jobs[key]:
                    del self._of_jobs[key]

    def follow_status(self, old: Pod, new: Pod) -> None:
        if (group := self._joined.get(new.key)) and not is_of_job(new):
            self._members[group][new.key] = new
        else:
            super().follow_status(old, new)

    def watches(self) -> Iterable[Watch[Any]]:
        self._owners.on_claim_adopted = self._regroup_jobs  # Only the index that is kept up is asked this.
        return [Watch(kind, self._workload_changed) for kind in WORKLOADS.values()]

    def __eq__(self, other: object) -> bool:
        not_from_pods = {"_labelled": None, "_all_within": None, "_sizes": None}
        return isinstance(other, Groups) and vars(self) | not_from_pods == vars(other) | not_from_pods

    def _named_group(self, namespace: str, metadata: Metadata) -> Group | None:
        if name := metadata.labels.get(GROUP_LABEL):
            return Group(namespace, "label", name)
        for ask in self._grouping.names:
            if named := ask(metadata):
                return Group(namespace, *named)
        return None

    def _template_group(self, workload: Workload) -> Group | None:
        if _deployment_of(workload):
            return None  # The Deployment's replicas stand for its ReplicaSets'.
        return self._named_group(workload.namespace, workload.spec.template.metadata)

    def _count(self, group: Group, pod: Pod, sign: int) -> None:
        self._counts.add(group, pod.node_name, sign)
        if group.kind.islower() and group.kind != "label":
            for name, amount in pod.requests.items():
                self._named_requests.add(name, pod.node_name, sign * amount)
        if revision := self.revision(pod):
            self._by_revision.add((group, revision), pod.node_name, sign)
        elif (owner := pod.controller) and owner.kind == "StatefulSet":
            workload, ordinal = split_ordinal(pod.key)
            ordinals = self._ordinals.setdefault(workload, {})
            if sign > 0 and ordinal is not None:
                ordinals[pod.key] = ordinal
                if ordinal not in self._all_within.get(workload, (ordinal,)):
                    del self._all_within[workload]
            else:
                ordinals.pop(pod.key, None)
            if not ordinals:
                del self._ordinals[workload]
                self._all_within.pop(workload, None)

    def _workload_owner(self, pod: Pod, maker: OwnerReference | None) -> OwnerReference | None:
        """The pod's maker if that is a Deployment, and otherwise its controller."""
        return maker if maker and maker.kind == "Deployment" else pod.controller

    def _scaled_by(self, pod: Pod) -> Owner | None:
        """A label may join the pods of several owners, so then none speaks for the group."""
        owner = self._owners.of(pod)
        if (
            owner is None
            or (owner.api_version, owner.kind) in WORKLOADS
            or self._named_group(pod.namespace, pod.metadata)
        ):
            return None
        return Owner(pod.namespace, owner.api_version, owner.kind, owner.name)

    def _size_by_plugins(self, pod: Pod) -> int | None:
        return next((size for ask in self._sizes if (size := ask(pod)) is not None), None)

    def _own_claims(self, pod: Pod) -> list[str]:
        """Those that only one node can mount, unlike a data set that all members read."""
        claims = self._owners.claims(pod)
        return [each.key for each in claims if not any("Many" in mode for mode in each.spec.access_modes)]

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and (group := self._template_group(old)):
            del self._labelled[group][_itself(old)]
            if not self._labelled[group]:
                del self._labelled[group]
        if new and (group := self._template_group(new)):
            self._labelled.setdefault(group, {})[_itself(new)] = new
        either = new or old
        if old and new and old.controller == new.controller:
            return
        if isinstance(either, ReplicaSet):
            self._regroup(either, self.of_workload(old or either))
        elif isinstance(either, Job):
            self._regroup_jobs(either.key)

    def _regroup_jobs(self, key: str) -> None:
        for pod in list(self._of_jobs.get(key, {}).values()):
            self.remove(pod)
            self.add(pod)

    def _regroup(self, replica_set: ReplicaSet, former: Group) -> None:
        """The ReplicaSet came, went or changed its owner, so its pods may now belong to another group."""
        guessed = Group(replica_set.namespace, "Deployment", replica_set.name.rpartition("-")[0])
        for group in {former, guessed, _itself(replica_set)}:
            leaving = [
                pod
                for node_name, _ in self._leaving[group].items()
                for pod in self.cluster.pods_on(node_name)
            ]
            for pod in [each for each in leaving if self._left.get(each.key) == group != self.of(each)]:
                self.remove(pod)
                self.add(pod)
            if self._by_revision[group, replica_set.name]:
                for pod in [each for each in self.members(group).values() if self.of(each) != group]:
                    self.remove(pod)
                    self.add(pod)


def requested_in_named_groups(groups: Groups) -> Tallies[str]:
    return groups._named_requests


def scale_needed_by(groups: Groups, pod: Pod) -> Owner | None:
    """The owner whose `scale` must be read, since the pod has a rule that needs a size and nothing gives one."""
    if (owner := groups._scaled_by(pod)) is None:
        return None
    quorum = next(filter(None, (ask(pod, groups.workloads(pod)) for ask in groups._grouping.quorums)), None)
    return owner if quorum and quorum.size is None and groups._size_by_plugins(pod) is None else None


def _filed_under(pod: Pod, group: Group) -> set[Group | str]:
    if not (pod.controller and (claims := claim_keys(pod))):
        return set()
    is_shared = group.kind != "Job" and not pod.terminating
    return {key_of(pod.namespace, pod.controller.name), *claims, *[group] * is_shared}


def _deployment_of(workload: Workload) -> OwnerReference | None:
    owner = workload.controller
    return owner if isinstance(workload, ReplicaSet) and owner and owner.kind == "Deployment" else None


def _itself(workload: Object) -> Group:
    return Group(workload.namespace, workload.kind.name, workload.name)
