"""`--drain`: nodes are cordoned, and their pods evicted as far as the budgets allow, as kubectl does it."""

from collections import defaultdict
from dataclasses import replace

from moorage.cluster.budgets import Budget
from moorage.cluster.matching import PodSelector, SelectorMap
from moorage.cluster.owners import Owners
from moorage.model.merge_patch import merged
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import goes_with_its_node
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.outcome import Blocked, Drain
from moorage.whatif.standins.rollouts import is_available
from moorage.whatif.world import World

NO_CONTROLLER = "kubectl, which without --force evicts no pod that nothing would recreate"


def drain(world: World, inventory: Inventory, nodes: list[Node]) -> Drain:
    names = {node.name for node in nodes}
    for manifest in inventory.of(Node.kind):
        if manifest.name in names:
            world.server.apply(
                replace(manifest, body=merged(manifest.fields(), {"spec": {"unschedulable": True}}))
            )
    pods = [pod for node in nodes for pod in world.cluster.pods_on(node.name) if not goes_with_its_node(pod)]
    left, evicted = sorted(pods, key=lambda each: each.key), list[str]()
    while True:
        budgets, blocked, before = _Budgets(world, inventory), list[tuple[Pod, str]](), len(evicted)
        for pod in left:
            if (current := world.cluster.get(Pod, pod.key)) is None or current.uid != pod.uid:
                continue
            if by := budgets.evict(pod) if pod.controller or pod.terminating else NO_CONTROLLER:
                blocked.append((pod, by))
            else:
                world.evict(pod)
                evicted.append(pod.key)
        world.settle()
        if len(evicted) == before or not blocked:
            return Drain(sorted(names), evicted, [Blocked(pod.key, by) for pod, by in blocked])
        left = [pod for pod, _ in blocked]


class _Budgets:
    """As the disruption controller would count them now. A dump's own status may be out of date."""

    def __init__(self, world: World, inventory: Inventory) -> None:
        self._world, self._manifests = world, {each.key: each for each in inventory.of(Budget.kind)}
        self._budgets = {key: each.decode(Budget) for key, each in self._manifests.items()}
        self._selecting, self._pods = SelectorMap[str](), defaultdict[str, list[Pod]](list)
        self._spare: dict[str, int] = {}
        for key, budget in self._budgets.items():
            if budget.spec.selector:
                namespaces = frozenset([self._manifests[key].namespace])
                self._selecting.put(key, PodSelector(budget.spec.selector.selector, namespaces))
        for pod in world.cluster.all(Pod).values() if self._budgets else ():
            for key in self._selecting.selecting(pod):
                self._pods[key].append(pod)

    def evict(self, pod: Pod) -> str:
        """Gives the budget that forbids it, or else counts it."""
        keys = sorted(self._selecting.selecting(pod))
        if not keys or pod.terminating or (pod.status.phase == "Pending" and pod.unready):
            return ""
        if len(keys) > 1:
            return f"{' and '.join(keys)}, since a pod that two budgets select is never evicted"
        [key] = keys
        if key not in self._spare:
            self._spare[key] = self._count_spare(key)
        if pod.unready:
            always = self._budgets[key].spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            return "" if always or self._spare[key] >= 0 else key
        if self._spare[key] < 1:
            return key
        self._spare[key] -= 1
        return ""

    def _count_spare(self, key: str) -> int:
        pods, groups, owners = self._pods[key], self._world.groups, self._world.cluster.index(Owners)
        by_owner = defaultdict[object, list[Pod]](list)
        for pod in pods:
            owner = owners.of(pod)
            by_owner[owner and (owner.kind, owner.name)].append(pod)
        workloads = ((groups.workload(each[0]), each) for each in by_owner.values())
        expected = sum(workload.desired if workload else len(each) for workload, each in workloads)
        try:
            return sum(is_available(each) and not each.finished for each in pods) - self._budgets[
                key
            ].must_stay(expected)
        except ValueError as error:
            raise self._manifests[key].error("spec", str(error)) from None
