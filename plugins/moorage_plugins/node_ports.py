"""`hostPort`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from moorage import Change, Contention, Index, Node, Nodes, On, Plugin, Pod, Refusal, Status, Tallies

HostPort = tuple[str, int, str]  # Protocol, port, address.
EVERY_ADDRESS = "0.0.0.0"
SOME_ADDRESS = "*"
TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")


class PortsInUse(Index):
    def __init__(self) -> None:
        self.users: Tallies[HostPort] = Tallies()

    def add(self, pod: Pod, sign: int = 1) -> None:
        for use in _uses(pod):
            self.users.add(use, pod.node_name, sign)

    def remove(self, pod: Pod) -> None:
        self.add(pod, -1)


class NodePorts(Plugin):
    """Keeps apart pods that would listen on the same port of a node."""

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Refusal]:
        if rivals := _rivals(pod):
            users = self.cluster.index(PortsInUse).users
            yield np.any([nodes.counts(users[rival]) for rival in rivals], axis=0), TAKEN

    def contention(self, pod: Pod) -> Contention | None:
        uses = _uses(pod)
        return Contention(takes=uses, avoids_on_node=_rivals(pod)) if uses else None

    def events(self) -> Iterable[On[Any]]:
        yield On(Node, Change.ADD)
        yield On(Pod, Change.DELETE, _held_a_wanted_port)


def _held_a_wanted_port(pod: Pod, old: Pod | None, new: Pod | None) -> bool:
    held = {each[:2] for each in _host_ports(old)} if old else set()
    return any(each[:2] in held for each in _host_ports(pod))


def _host_ports(pod: Pod) -> list[HostPort]:
    """A plain init container is over before the app starts, and holds none."""
    sidecars = (container for container in pod.spec.init_containers if container.is_sidecar)
    return [
        (port.protocol or "TCP", port.host_port, port.host_ip or EVERY_ADDRESS)
        for container in (*sidecars, *pod.spec.containers)
        for port in container.ports
        if port.host_port > 0
    ]


def _uses(pod: Pod) -> list[HostPort]:
    """Each port counts under its own address, and under SOME_ADDRESS for pods that want every address."""
    return [
        (protocol, port, each)
        for protocol, port, address in _host_ports(pod)
        for each in (address, SOME_ADDRESS)
    ]


def _rivals(pod: Pod) -> list[HostPort]:
    """The uses of ports that clash with the pod's."""
    return [
        (protocol, port, rival)
        for protocol, port, address in _host_ports(pod)
        for rival in ([SOME_ADDRESS] if address == EVERY_ADDRESS else [address, EVERY_ADDRESS])
    ]
