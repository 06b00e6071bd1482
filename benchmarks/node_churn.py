"""Nodes that keep changing while pods are placed."""

import time
from collections.abc import Sequence
from itertools import count

from moorage.testing.client import Client
from moorage.testing.manifests import Manifest

CHANGES_A_SECOND = 2  # Each costs kube-scheduler a walk over all parked pods, so it could not take many more.


def change_nodes_until_bound(client: Client, nodes: Sequence[Manifest], last_pod: str) -> None:
    """A label and the allocatable memory, in turns. Neither lets a parked pod fit."""
    began = time.monotonic()
    for number in count(1):
        name = nodes[number % len(nodes)]["metadata"]["name"]
        if number % 2:
            client.patch("Node", name, {"metadata": {"labels": {"example.com/changed": str(number)}}})
        else:
            status = {"allocatable": {"memory": f"{128 * 1024 - number}Mi"}}
            client.patch("Node", name, {"status": status}, subresource="status")
        if client.get("Pod", last_pod)["spec"].get("nodeName"):
            return
        time.sleep(max(0, began + number / CHANGES_A_SECOND - time.monotonic()))
