"""Workloads that start on one node, so that the soak has something to rebalance."""

from moorage.testing.client import Client
from moorage.testing.manifests import Manifest, member, pod, workload

REPLICAS = 3
STEPS_OF_LIFE = 50
RULES = {"moorage.dev/placement": "spread=topology.kubernetes.io/zone", "moorage.dev/rebalance": "auto"}


class Lopsided:
    """One such ReplicaSet lives at a time. This is also its controller, and replaces the pods that are evicted."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._owner: Manifest = {}

    def step(self, number: int, node_name: str) -> None:
        if number % STEPS_OF_LIFE == 0:
            self._start_anew(f"lopsided-{number}", node_name)
        missing = REPLICAS - len(self._client.list("Pod", "default"))
        self._client.create_all(member(self._owner, f"{number}-{each}") for each in range(missing))

    def _start_anew(self, name: str, node_name: str) -> None:
        if self._owner:
            self._client.delete("ReplicaSet", self._owner["metadata"]["name"])
            self._client.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
        # They ask for nothing, so a full cluster still has room for a move.
        self._owner = self._client.create(workload("ReplicaSet", pod(name, annotations=RULES), REPLICAS))
        self._client.create_all(member(self._owner, each, nodeName=node_name) for each in range(REPLICAS))
