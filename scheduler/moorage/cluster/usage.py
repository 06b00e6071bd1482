"""What the pods on each node request in all."""

from moorage.cluster.tally import Tallies
from moorage.model.pod import Pod
from moorage.model.requests import NOMINAL


class Usage:
    """A tally for each resource. `pods` counts the pods themselves."""

    def __init__(self) -> None:
        self.requested: Tallies[str] = Tallies()
        self.nominal: Tallies[str] = Tallies()

    def charge(self, pod: Pod, sign: int) -> None:
        node_name = pod.node_name
        self.requested.add("pods", node_name, sign)
        for resource, amount in pod.requests.items():
            self.requested.add(resource, node_name, sign * amount)
        for resource in NOMINAL:
            self.nominal.add(resource, node_name, sign * pod.nominal_requests.get(resource, 0))
