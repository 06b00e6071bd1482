"""Keeps count of the host ports in use, and keeps pods off the nodes where theirs are taken."""

from collections.abc import Iterable, Set
from typing import Any

from moorage import (
    Api,
    Change,
    Clash,
    Contention,
    Index,
    Node,
    Nodes,
    On,
    Plugin,
    Pod,
    Refusal,
    Status,
    Tallies,
)
from moorage_plugins.node_ports.reminders import PortReminders
from moorage_plugins.support.common import array_work

HostPort = tuple[str, int, str]  # Protocol, port, address.
EVERY_ADDRESS = "0.0.0.0"
SOME_ADDRESS = "*"
TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")
PORTS = "its host ports"

MAX_TALLIED = 200  # A pod with more uses gets one tally for them all, so that it is quick to add and remove.
ANY_PORT, MANY_PORTS = "any port", "many ports"  # Keys for `contention`, in place of such a pod's own.


NO_PORTS: frozenset[HostPort] = frozenset()


class PortsInUse(Index):
    def __init__(self) -> None:
        self.users: Tallies[HostPort] = Tallies()
        self.large_users: Tallies[frozenset[HostPort]] = Tallies()  # Replicas share one entry.

    def add(self, pod: Pod) -> None:
        if uses := _uses(pod):
            self._count(pod, uses, 1)

    def remove(self, pod: Pod) -> None:
        if uses := _uses(pod):
            self._count(pod, uses, -1)

    def follow_status(self, old: Pod, new: Pod) -> None:
        """Its ports are the same."""

    def _count(self, pod: Pod, uses: frozenset[HostPort], sign: int) -> None:
        if len(uses) <= MAX_TALLIED:
            for use in uses:
                self.users.add(use, pod.node_name, sign)
        else:
            self.large_users.add(uses, pod.node_name, sign)


class NodePorts(Plugin):
    """Keeps apart pods that would listen on the same port of a node."""

    def __init__(self) -> None:
        self._in_use = self.cluster.index(PortsInUse)
        self._reminders = PortReminders(self.cluster, self.scheduler)

    def cached_by_node(self, pod: Pod) -> bool:
        return not self._rivals(pod)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if not (rivals := self._rivals(pod)):
            return
        users, large = self._in_use.users, self._in_use.large_users
        self.cluster.spend((len(large) + 1) * (40 + len(rivals)) // 40, PORTS)
        clashing = [tally for uses, tally in large.items() if not rivals.isdisjoint(uses)]
        self.cluster.spend(sum(map(len, clashing)) // 4, PORTS)
        taken = nodes.named(name for tally in clashing for name, _ in tally.items())
        for rival in filter(users.__contains__, rivals):
            self.cluster.spend(array_work(nodes, 3), PORTS)
            taken = taken | (nodes.counts(users[rival]) > 0)
        yield taken, TAKEN

    def contention(self, pod: Pod) -> Contention | None:
        uses = _uses(pod)
        if len(uses) > MAX_TALLIED:
            return Contention(takes=[ANY_PORT, MANY_PORTS], avoids_on_node=[ANY_PORT])
        return (
            Contention(takes=[*uses, ANY_PORT], avoids_on_node=[*self._rivals(pod), MANY_PORTS])
            if uses
            else None
        )

    def find_clashes(self, pod: Pod) -> Iterable[Clash]:
        rivals = self._rivals(pod)
        for other in self.cluster.pods_on(pod.node_name) if rivals else ():
            if other.key != pod.key and (shared := rivals & _uses(other)):
                protocol, port, _ = min(shared)
                self._reminders.note_clash(pod, other)
                yield Clash(f"host port {port}/{protocol} of node {pod.node_name} is used twice", [other])

    async def run(self, api: Api) -> None:
        await self._reminders.keep_sending(api)

    def describe_refusals(self, pod: Pod, nodes: Nodes) -> Iterable[tuple[str, str]]:
        rivals = self._rivals(pod)
        for node in nodes:
            for other in self.cluster.pods_on(node.name):
                if shared := rivals & _uses(other):
                    protocol, port, _ = min(shared)
                    yield node.name, f"host port {port}/{protocol} is used by pod {other.key}"

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD)
        yield On(
            Pod,
            Change.DELETE,
            self._held_a_wanted_port,
            awaits=self._rivals,
            touches=lambda old, new: _uses(old) if old else (),
        )

    def _held_a_wanted_port(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return old is not None and not self._rivals(pod).isdisjoint(_uses(old))

    def _rivals(self, pod: Pod) -> Set[HostPort]:
        """The uses by other pods that clash with the pod's."""
        if not (uses := _uses(pod)):
            return uses
        self.cluster.spend(len(uses), PORTS)
        return {
            (protocol, port, rival)
            for protocol, port, address in uses
            if address != SOME_ADDRESS
            for rival in ([SOME_ADDRESS] if address == EVERY_ADDRESS else [address, EVERY_ADDRESS])
        }


def _uses(pod: Pod) -> frozenset[HostPort]:
    """Each port under its own address, and under SOME_ADDRESS for pods that want every address."""
    spec = pod.spec
    if len(spec.containers) == 1 and not (spec.containers[0].ports or spec.init_containers):
        return NO_PORTS  # The commonest pod is spared the memory for a derived value.
    return pod.derived(_read_uses)


def _read_uses(pod: Pod) -> frozenset[HostPort]:
    """A plain init container is over before the app starts, and holds none."""
    sidecars = [container for container in pod.spec.init_containers if container.is_sidecar]
    uses = {
        (port.protocol or "TCP", port.host_port, address)
        for container in (*sidecars, *pod.spec.containers)
        for port in container.ports
        if port.host_port > 0
        for address in (port.host_ip or EVERY_ADDRESS, SOME_ADDRESS)
    }
    return frozenset(uses) or NO_PORTS
