"""The workload controllers: they find their pods among those that were given, and make and delete pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS, ReplicaSet, goes_with_its_node, split_ordinal
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import CLUSTER, InputError
from moorage.whatif.outcome import Stall
from moorage.whatif.standins.objects import Controller, StandInClaim
from moorage.whatif.standins.revisions import find_outdated
from moorage.whatif.standins.workloads import MAKERS, DaemonSetMaker, Maker, StatefulSetMaker
from moorage.whatif.wording import some
from moorage.whatif.world import World

MAX_NEW_PODS = 150_000  # The most that Kubernetes supports in one cluster.
MAX_NEW_CLAIMS = 300_000
_SCALABLE = {"deploy": "Deployment", "sts": "StatefulSet", "rs": "ReplicaSet", "rc": "ReplicationController"}
_SCALABLE |= {kind.lower() + plural: kind for kind in (*_SCALABLE.values(), "Job") for plural in ("", "s")}


class Controllers:
    """A reconciler for every workload. Make it once the pods that were given exist."""

    def __init__(self, world: World, inventory: Inventory) -> None:
        self._world, self._server, self._cluster = world, world.server, world.cluster
        self.left_out: list[str] = []  # Live workloads that lack more pods than can be simulated.
        self._makers: dict[tuple[str, str, str], Maker] = {}  # By namespace, kind and name.
        for manifest in inventory.of(*(each.kind for each in WORKLOADS.values())):
            if not manifest.stored:
                manifest.check_amounts()
            maker = MAKERS[manifest.kind](manifest, self._server.decode(manifest, Controller))
            self._makers[manifest.namespace, manifest.kind, manifest.name] = maker
        self._find_members()
        replica_sets: dict[Maker | None, list[Maker]] = defaultdict(list)
        for maker in self._makers.values():
            replica_sets[self._deployment_of(maker)].append(maker)
        self._active = dict.fromkeys(
            self._within_limits(each for each in replica_sets[None] if not each.workload.terminating)
        )
        for maker in self._active:
            find_outdated(maker, replica_sets[maker], inventory)
        self._owners = {key: maker for maker in self._active for key in maker.members}
        self._due = dict(self._active)
        self._concerned = {
            each for each in self._active if (each.manifest.kind, each.manifest.key) in inventory.changed
        }
        self._absent: dict[
            str, Pod
        ] = {}  # StatefulSets' members, which come back as they were when it is their turn.

    def reconcile(self) -> bool:
        due, self._due, acted = self._due, {}, False
        for maker in due:
            step = maker.next_step(self._cluster.all(Node).values(), self._cluster.all(Pod))
            for pod in step.delete:
                self._world.remove(pod)
                acted = True
            for slot in step.create:
                if self.create(maker, slot) is None:
                    break
                acted = True
        return acted

    def pod_changed(self, old: Pod, new: Pod | None) -> None:
        if maker := self._owners.get(old.key):
            self._due[maker] = None
            if new:
                maker.members[old.key] = new
                return
            del maker.members[old.key], self._owners[old.key]
            maker.outdated.discard(old.key)
            self._concerned.add(maker)
            if isinstance(maker, StatefulSetMaker):
                maker.available_below = min(maker.available_below, split_ordinal(old.name)[1] or 0)

    def evict(self, pod: Pod) -> None:
        """Something other than its controller removes the pod. A successor keeps its name, which tells most."""
        maker = self._owners.get(pod.key)
        was_outdated = maker is not None and pod.key in maker.outdated
        self._world.remove(pod)
        if isinstance(maker, StatefulSetMaker):
            self._absent.update({} if was_outdated else {pod.key: pod})
        elif pod.controller and not (goes_with_its_node(pod) or pod.terminating):
            successor = self._world.recreate(pod)
            if maker:
                self._enrol(maker, successor)
                maker.outdated.update([pod.key] * was_outdated)

    def evict_for_taints(self, inventory: Inventory) -> None:
        """As the taint manager does, on the nodes that the change gives a `NoExecute` taint."""
        for node in [
            each for each in self._cluster.all(Node).values() if ("Node", each.key) in inventory.changed
        ]:
            taints = [each for each in node.spec.taints if each.effect == "NoExecute"]
            for pod in list(self._cluster.pods_on(node.name)) if taints else ():
                if not all(map(pod.tolerates, taints)):
                    self.evict(pod)

    def stalls(self) -> list[Stall]:
        """Of the workloads that the files or a scenario touched. The others were so before."""
        reasons = (
            (maker.manifest, maker.why_unfinished()) for maker in self._active if maker in self._concerned
        )
        return [Stall(each.namespace, f"{each.kind}/{each.name}", why) for each, why in reasons if why]

    def create(self, maker: Maker, slot: str) -> Pod | None:
        """None if the API server would refuse it."""
        manifest, storage = maker.pod(slot), self._world.storage
        if former := self._absent.pop(manifest.key, None):
            return self._enrol(maker, self._world.recreate(former))
        # A node has its daemons before other pods come, so they go first in the queue.
        pod = self._server.admitted(manifest, seconds_ago=isinstance(maker, DaemonSetMaker))
        claims = [each for each in maker.claims(slot) if storage.is_new(each)]
        for each in claims:
            each.check_amounts()
        maker.refusal = self._server.limits.refusal(pod, [each.decode(StandInClaim) for each in claims])
        if maker.refusal:
            return None
        for companion in maker.companions():
            if self._cluster.get(ReplicaSet, companion.key) is None:
                self._server.apply(companion)
        for claim in claims:
            storage.add_claim(claim)
        return self._enrol(maker, self._world.create(pod, manifest))

    def _enrol(self, maker: Maker, pod: Pod) -> Pod:
        maker.members[pod.key], self._owners[pod.key], self._due[maker] = pod, maker, None
        return pod

    def _within_limits(self, makers: Iterable[Maker]) -> Iterator[Maker]:
        """Refuses too many pods before any is made."""
        nodes, taken = self._cluster.all(Node).values(), self._cluster.all(Pod)
        pods = claims = 0
        for maker in makers:
            number, spec = maker.missing(nodes, taken)[0], maker.workload.spec
            ephemeral = sum(each.ephemeral is not None for each in spec.template.spec.volumes)
            new_claims = number * (len(spec.volume_claim_templates) + ephemeral)
            too_many = pods + number > MAX_NEW_PODS or claims + new_claims > MAX_NEW_CLAIMS
            if (
                too_many and maker.manifest.source == CLUSTER
            ):  # Whoever asks cannot mend another tenant's object.
                self.left_out.append(f"{maker.manifest.kind} {maker.manifest.key}")
                continue
            pods, claims = pods + number, claims + new_claims
            for noun, total, most in (("pods", pods, MAX_NEW_PODS), ("claims", claims, MAX_NEW_CLAIMS)):
                if total > most:
                    problem = f"brings the new {noun} to {total:,}, and the limit is {most:,}"
                    raise maker.manifest.error(maker.size_field, problem)
            yield maker

    def scalable(self, text: str, namespace: str) -> Maker:
        """The workload that `KIND/NAME` means: the one in `namespace`, or else the only one of that name."""
        kind, _, name = text.partition("/")
        kind = _SCALABLE.get(kind.lower().partition(".")[0], "")
        if not (kind and name):
            kinds = "deployment, statefulset, replicaset, replicationcontroller or job"
            raise InputError(f"--headroom: expected KIND/NAME with a {kinds}, not {text!r}")
        found = {key[0]: maker for key, maker in self._makers.items() if key[1:] == (kind, name)}
        if namespace in found or len(found) == 1:
            return found.get(namespace) or found.popitem()[1]
        if found:
            raise InputError(f"--headroom: there is a {kind} {name} in {some(sorted(found))}; choose with -n")
        others = sorted({key[2] for key in self._makers if key[1] == kind})
        raise InputError(
            f"--headroom: there is no {kind} {name}" + (f", only {some(others)}" if others else "")
        )

    def _find_members(self) -> None:
        orphans: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)  # By namespace and label.
        for pod in list(self._cluster.all(Pod).values()):
            maker = self._maker_of(pod)
            if pod.finished and isinstance(maker, StatefulSetMaker | DaemonSetMaker):
                self._server.delete("v1", "Pod", pod.key)  # Its successor needs the name.
            elif pod.finished or (pod.terminating and not isinstance(maker, DaemonSetMaker)):
                continue
            elif maker:
                maker.members[pod.key] = pod
            elif pod.controller is None and self._makers:
                for label in pod.labels.items():
                    orphans[pod.namespace, *label].append(pod)
        if orphans:
            self._adopt(orphans)

    def _adopt(self, orphans: dict[tuple[str, str, str], list[Pod]]) -> None:
        adopted: set[str] = set()
        for (namespace, _, _), maker in self._makers.items():
            selector = maker.selector
            by_label = [
                [orphans.get((namespace, each.key, value), []) for value in each.values]
                for each in selector.requirements
                if each.operator == "In"
            ]
            for pods in min(by_label, key=lambda lists: sum(map(len, lists)), default=[]):
                for pod in pods:
                    if pod.key not in adopted and selector.matches(pod.labels):
                        adopted.add(pod.key)
                        (self._deployment_of(maker) or maker).members[pod.key] = pod

    def _maker_of(self, pod: Pod) -> Maker | None:
        owner = pod.controller
        if owner is None:
            return None
        maker = self._makers.get((pod.namespace, owner.kind, owner.name))
        if maker is None and owner.kind == "ReplicaSet":  # A Deployment names them after itself.
            return self._makers.get((pod.namespace, "Deployment", owner.name.rpartition("-")[0]))
        return maker and (self._deployment_of(maker) or maker)

    def _deployment_of(self, maker: Maker) -> Maker | None:
        owner = maker.workload.controller
        if owner is None or (maker.manifest.kind, owner.kind) != ("ReplicaSet", "Deployment"):
            return None
        return self._makers.get((maker.workload.namespace, "Deployment", owner.name))
