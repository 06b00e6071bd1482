"""Finds each workload's pods among those that were given, and makes the missing ones."""

from collections import defaultdict
from collections.abc import Iterator

from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import WORKLOADS, ReplicaSet
from moorage.whatif.inventory import Inventory
from moorage.whatif.manifest import CLUSTER, InputError
from moorage.whatif.standins.objects import Controller
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.storage import Storage
from moorage.whatif.standins.workloads import MAKERS, DaemonSetMaker, Maker, StatefulSetMaker
from moorage.whatif.wording import some

MAX_NEW_PODS = 150_000  # The most that Kubernetes supports in one cluster.
MAX_NEW_CLAIMS = 300_000
_SCALABLE = {"deploy": "Deployment", "sts": "StatefulSet", "rs": "ReplicaSet", "rc": "ReplicationController"}
_SCALABLE |= {kind.lower() + plural: kind for kind in (*_SCALABLE.values(), "Job") for plural in ("", "s")}


class Controllers:
    """Make it once the pods that were given exist."""

    def __init__(self, server: StandInServer, storage: Storage, inventory: Inventory) -> None:
        self._server, self._storage, self._cluster = server, storage, server.engine.cluster
        self.left_out: list[str] = []  # Live workloads that lack more pods than can be simulated.
        self._makers: dict[tuple[str, str, str], Maker] = {}  # By namespace, kind and name.
        for manifest in inventory.of(*(each.kind for each in WORKLOADS.values())):
            if not manifest.stored:
                manifest.check_amounts()
            maker = MAKERS[manifest.kind](manifest, server.decode(manifest, Controller))
            self._makers[manifest.namespace, manifest.kind, manifest.name] = maker
        self._find_members()

    def missing_pods(self) -> Iterator[Pod]:
        """Refuses too many before it makes any."""
        nodes, taken = self._cluster.all(Node).values(), self._cluster.all(Pod)
        plans, pods, claims = [], 0, 0
        for maker in self._makers.values():
            if maker.workload.terminating or self._deployment_of(maker):
                continue
            number, slots = maker.missing(nodes, taken)
            spec = maker.workload.spec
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
            plans.append((maker, slots))
        return (self.create(maker, slot) for maker, slots in plans for slot in slots)

    def create(self, maker: Maker, slot: str) -> Pod:
        for manifest in maker.companions():
            if self._cluster.get(ReplicaSet, manifest.key) is None:
                self._server.apply(manifest)
        for claim in maker.claims(slot):
            self._storage.add_claim(claim)
        # A node has its daemons before other pods come, so they go first in the queue.
        pod = self._server.create_pod(maker.pod(slot), seconds_ago=isinstance(maker, DaemonSetMaker))
        self._storage.add_ephemeral_claims(pod)
        return pod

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
                maker.members.append(pod)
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
                        (self._deployment_of(maker) or maker).members.append(pod)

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
