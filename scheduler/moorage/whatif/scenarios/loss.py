"""`--lose`: nodes go all at once, and their pods are made again."""

from moorage.cluster.groups import Group
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.workloads import goes_with_its_node
from moorage.whatif.outcome import GroupLoss, Loss
from moorage.whatif.standins.workloads import target_of
from moorage.whatif.world import World


def lose(world: World, nodes: list[Node]) -> Loss:
    cluster, groups, names = world.cluster, world.groups, {node.name for node in nodes}
    gone = [pod for node in nodes for pod in cluster.pods_on(node.name)]
    hit = [pod for pod in gone if not (pod.terminating or goes_with_its_node(pod))]
    examples = {groups.of(pod): pod for pod in hit}
    before = {group: list(groups.members(group).values()) for group in examples}
    waiting = map(world.scheduling.pods.__getitem__, world.scheduling.waiting)
    for pod in gone + [pod for pod in waiting if goes_with_its_node(pod) and target_of(pod) in names]:
        world.evict(pod)
    for node in nodes:
        world.server.delete("v1", "Node", node.name)
    for key in sorted(world.scheduling.waiting):  # Their reasons still count the nodes that are gone.
        world.engine.queue.activate(key)
    world.settle()
    losses = [_group_loss(world, group, pod, before[group], names) for group, pod in examples.items()]
    losses.sort(
        key=lambda each: (not each.loses_quorum, each.survivors / each.size, each.namespace, each.group)
    )
    displaced, lost = ([pod.key for pod in hit if bool(pod.controller) is has] for has in (True, False))
    return Loss(sorted(names), displaced, losses, lost)


def _group_loss(world: World, group: Group, pod: Pod, before: list[Pod], lost: set[str]) -> GroupLoss:
    size, votes = world.groups.quorum(pod)
    size, survivors = (
        size or len(before),
        sum(not (each.node_name in lost or each.unready) for each in before),
    )
    recovered = len(world.groups.members(group))
    return GroupLoss(
        group.namespace, str(group), size, survivors, recovered, votes, votes and survivors <= size // 2
    )
