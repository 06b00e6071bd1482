"""A score that needs data from outside. `poll` fetches it, and the score only reads memory."""

import math

import aiohttp
import numpy as np

from moorage import Api, Nodes, Plugin, Pod, Scores


class LoadAware(Plugin):
    """Prefers the nodes that Prometheus shows as least busy."""

    url: str  # Of the Prometheus server.
    query: str = '1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[2m]))'  # From 0 to 1.
    node_label: str = "instance"  # The label of the result that holds the node's name.

    async def poll(self, api: Api) -> None:
        url = f"{self.url.rstrip('/')}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": self.query}, raise_for_status=True) as reply:
            samples = (await reply.json())["data"]["result"]
        loads = {
            sample["metric"][self.node_label]: min(max(load, 0), 1)
            for sample in samples
            if self.node_label in sample["metric"] and math.isfinite(load := float(sample["value"][1]))
        }
        if not loads:
            raise ValueError(f"no sample has a number and the label {self.node_label!r}")
        average = sum(loads.values()) / len(
            loads
        )  # For a node with no sample, so it neither draws nor repels.
        self._scores = lambda nodes: np.array([100 - 100 * loads.get(node.name, average) for node in nodes])

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        return nodes.cached(
            self._scores, self._scores
        )  # Each reading has a function, and so a key, of its own.
