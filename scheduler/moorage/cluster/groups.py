"""Which pods belong together, how many of them there should be, and where they are."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from moorage.cluster.cluster import Index
from moorage.cluster.grouping import Quorum
from moorage.cluster.tally import Tallies, Tally, sum_of
from moorage.cluster.watch import Watch
from moorage.model.meta import Metadata, Object, OwnerReference, key_of
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS, ReplicaSet, StatefulSet, Workload, split_ordinal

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
        self._members: dict[Group, dict[str, Pod]] = {}
        self._counts: Tallies[Group] = Tallies()
        self._leaving: Tallies[Group] = Tallies()
        self._left: dict[str, Group] = {}  # As `_joined`, for terminating pods.
        self._by_revision: Tallies[tuple[Group, str]] = Tallies()
        self._joined: dict[str, Group] = {}  # By pod: `of` may answer otherwise by the time of `remove`.
        self._ordinals: dict[str, dict[str, int]] = {}  # By StatefulSet, then by member.
        self._all_within: dict[str, range] = {}  # By StatefulSet, a range known to hold all its ordinals.
        self._labelled: dict[Group, dict[Group, Workload]] = {}  # Workloads, by the group in their template.

    def of(self, pod: Pod) -> Group:
        """The group that its label or a plugin names, or else its workload. A pod with neither is a group of one."""
        metadata = pod.metadata
        if group := self._named_group(metadata.namespace, metadata):
            return group
        if owner := self._owner(pod):
            return Group(metadata.namespace, owner.kind, owner.name)
        return Group(metadata.namespace, "Pod", metadata.name)

    def of_workload(self, workload: Workload) -> Group:
        """The group of the pods that it makes."""
        owner = _deployment_of(workload)
        itself = Group(workload.namespace, owner.kind, owner.name) if owner else _itself(workload)
        return self._named_group(workload.namespace, workload.spec.template.metadata) or itself

    def workload(self, pod: Pod) -> Workload | None:
        """Its controller, or for a ReplicaSet the Deployment. None if that is unknown or of another kind."""
        return self._find(pod, self._owner(pod))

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
        owner = self._owner(pod)
        own = self._find(pod, owner)
        if own is None and owner and (owner.api_version, owner.kind) in WORKLOADS:
            return None  # The watch has yet to show it, and a sum without it would be too small.
        if workloads := self._all_workloads(own, pod):
            return sum(each.desired for each in workloads)
        return next((size for ask in self._grouping.sizes if (size := ask(pod)) is not None), None)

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

    def members(self, group: Group) -> Mapping[str, Pod]:
        return self._members.get(group, {})

    def counts(self, group: Group, revision: str = "") -> Tally:
        """Its members on each node; with `revision`, just that revision's."""
        every = self._counts[group]
        own = self._by_revision[group, revision] if revision else every
        return every if sum_of(own) == sum_of(every) else own  # Equal tallies share one cached array.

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

    def remove(self, pod: Pod) -> None:
        if group := self._joined.pop(pod.key, None):
            self._count(group, pod, -1)
            del self._members[group][pod.key]
            if not self._members[group]:
                del self._members[group]
        elif group := self._left.pop(pod.key, None):
            self._leaving.add(group, pod.node_name, -1)

    def watches(self) -> Iterable[Watch[Any]]:
        return [Watch(kind, self._workload_changed) for kind in WORKLOADS.values()]

    def __eq__(self, other: object) -> bool:
        not_from_pods = {"_labelled": None, "_all_within": None}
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

    def _owner(self, pod: Pod) -> OwnerReference | None:
        owner = pod.controller
        if owner is None or owner.kind != "ReplicaSet":
            return owner
        if replica_set := self.cluster.get(ReplicaSet, key_of(pod.namespace, owner.name)):
            return _deployment_of(replica_set) or owner
        # A pod may arrive before its ReplicaSet does, which a Deployment names after itself and the hash.
        deployment, _, suffix = owner.name.rpartition("-")
        if suffix == pod.labels.get("pod-template-hash"):
            return OwnerReference(api_version="apps/v1", kind="Deployment", name=deployment)
        return owner

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and (group := self._template_group(old)):
            del self._labelled[group][_itself(old)]
            if not self._labelled[group]:
                del self._labelled[group]
        if new and (group := self._template_group(new)):
            self._labelled.setdefault(group, {})[_itself(new)] = new
        either = new or old
        if isinstance(either, ReplicaSet) and not (old and new and old.controller == new.controller):
            self._regroup(either, self.of_workload(old or either))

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


def _deployment_of(workload: Workload) -> OwnerReference | None:
    owner = workload.controller
    return owner if isinstance(workload, ReplicaSet) and owner and owner.kind == "Deployment" else None


def _itself(workload: Object) -> Group:
    return Group(workload.namespace, workload.kind.name, workload.name)
