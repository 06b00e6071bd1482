"""What the pods on each node request in all."""

from collections import deque
from itertools import islice

from moorage.cluster.tally import Tallies, Tally
from moorage.model.pod import Pod
from moorage.model.requests import NOMINAL

REMEMBERED_CHARGES = 256


class Usage:
    """A tally for each resource. `pods` counts the pods themselves."""

    def __init__(self) -> None:
        self.requested: Tallies[str] = Tallies()
        self.nominal: Tallies[str] = Tallies()
        self.version = 0
        self._charged: deque[str] = deque(maxlen=REMEMBERED_CHARGES)

    def nominally(self, resource: str) -> Tally:
        """The sums of `Pod.nominal_requests`, which differ from the real ones only in CPU and memory."""
        return (self.nominal if resource in NOMINAL else self.requested)[resource]

    def changed_since(self, version: int) -> set[str] | None:
        """The names of the nodes whose load has changed, or None if that is too long ago to tell."""
        missed = self.version - version
        return set(islice(reversed(self._charged), missed)) if missed <= len(self._charged) else None

    def charge(self, pod: Pod, sign: int) -> None:
        node_name = pod.node_name
        self.version += 1
        self._charged.append(node_name)
        self.requested.add("pods", node_name, sign)
        for resource, amount in pod.requests.items():
            self.requested.add(resource, node_name, sign * amount)
        for resource in NOMINAL:
            self.nominal.add(resource, node_name, sign * pod.nominal_requests.get(resource, 0))
