"""`--lose`: nodes go all at once, and their pods are made again."""

from collections import Counter

from moorage.cluster.groups import Group, Groups
from moorage.model.label_query import parse_selector
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.whatif.driver import Driver, goes_with_its_node
from moorage.whatif.manifest import InputError
from moorage.whatif.outcome import GroupLoss, Loss
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.storage import Storage
from moorage.whatif.standins.workloads import target_of
from moorage.whatif.wording import some


def nodes_to_lose(text: str, nodes: list[Node]) -> list[Node]:
    try:
        selector = parse_selector(text)
    except ValueError as error:
        raise InputError(f"--lose: {error}") from None
    if not selector.requirements:
        raise InputError("--lose: the selector is empty")
    if lost := [node for node in nodes if selector.matches(node.labels)]:
        return lost
    key = selector.requirements[0].key
    values = sorted({node.labels[key] for node in nodes if key in node.labels})
    similar = sorted({each for node in nodes for each in node.labels if key in each})
    hint = f"{key} is one of {some(values, 6)}" if values else f"no node has the label {key}"
    if not values and similar:
        hint += f"; did you mean {similar[0]}?"
    elif any(node.name == text for node in nodes):
        hint = f"for one node, write kubernetes.io/hostname={text}"
    raise InputError(f"--lose: no node matches {text!r}: {hint}")


def lose(
    nodes: list[Node], server: StandInServer, storage: Storage, driver: Driver
) -> tuple[Loss, list[str]]:
    """Returns notes too."""
    cluster = server.engine.cluster
    groups = cluster.index(Groups)
    gone = [(pod, node) for node in nodes for pod in cluster.pods_on(node.name)]
    displaced = [pod for pod, _ in gone if not (pod.terminating or goes_with_its_node(pod))]
    examples = {groups.of(pod): pod for pod in displaced}
    before = {group: len(groups.members(group)) for group in examples}
    hit = Counter(map(groups.of, displaced))
    for pod, node in gone:
        storage.pin(pod, node)
    for node in nodes:
        server.delete("v1", "Node", node.name)
    names = {node.name for node in nodes}
    stranded = [pod for pod in driver.pods.values() if goes_with_its_node(pod) and target_of(pod) in names]
    for pod in [pod for pod, _ in gone] + stranded:
        server.delete("v1", "Pod", pod.key)
        driver.forget(pod.key)
    for key in sorted(driver.waiting):  # Their reasons still count the nodes that are gone.
        server.engine.queue.activate(key)
    for pod in displaced:
        driver.succeed(pod)
    driver.settle()
    losses = [_group_loss(groups, group, pod, before[group], hit[group]) for group, pod in examples.items()]
    losses.sort(
        key=lambda each: (not each.loses_quorum, each.survivors / each.size, each.namespace, each.group)
    )
    bare = [pod.key for pod in displaced if pod.controller is None]
    notes = [f"Placed again here, but no controller would recreate them: {some(bare)}."] if bare else []
    return Loss(sorted(names), [pod.key for pod in displaced], losses), notes


def _group_loss(groups: Groups, group: Group, pod: Pod, members: int, lost: int) -> GroupLoss:
    size, votes = groups.quorum(pod)
    size, survivors = size or members, members - lost
    recovered = len(groups.members(group))
    return GroupLoss(
        group.namespace, str(group), size, survivors, recovered, votes, votes and survivors <= size // 2
    )
