"""A score that needs data from outside. A background task fetches it, and the hook only reads memory."""

import asyncio
import math
from dataclasses import dataclass

import aiohttp
import msgspec
import numpy as np

from moorage import Api, Nodes, Plugin, Pod, Scores

TIMEOUT = aiohttp.ClientTimeout(total=10)


class Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]  # The time, and the number as text.


class Vector(msgspec.Struct):
    result: list[Sample]


class Reply(msgspec.Struct):
    data: Vector


@dataclass(eq=False)  # So that each is a cache key of its own.
class Reading:
    at: float
    loads: dict[str, float]

    def scores(self, nodes: Nodes) -> Scores:
        """A node without a sample counts as average, so that it neither draws all pods nor repels them."""
        average = sum(self.loads.values()) / len(self.loads)
        return np.array([100 - 100 * self.loads.get(node.name, average) for node in nodes])


class LoadAware(Plugin):
    """Prefers the nodes that Prometheus shows as least busy."""

    url: str  # Of the Prometheus server.
    query: str = '1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[2m]))'  # From 0 to 1.
    node_label: str = "instance"  # The label of the result that holds the node's name.
    interval_seconds: float = 15
    max_age_seconds: float = 120

    def __init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise ValueError("url must start with http:// or https://")
        if not 0 < self.interval_seconds < self.max_age_seconds:
            raise ValueError("intervalSeconds must be above 0 and below maxAgeSeconds")
        self.reading: Reading | None = None

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        if self.reading is None or self.scheduler.now - self.reading.at > self.max_age_seconds:
            return None  # No opinion: pods are still placed while Prometheus is down.
        return nodes.cached(self.reading, self.reading.scores)

    async def run(self, api: Api) -> None:
        async with aiohttp.ClientSession(timeout=TIMEOUT, raise_for_status=True) as session:
            while True:
                await self.refresh(session)
                await asyncio.sleep(self.interval_seconds)

    async def refresh(self, session: aiohttp.ClientSession) -> None:
        # aiohttp's messages can quote the URL, and that may hold a password.
        try:
            self.reading = Reading(self.scheduler.now, await self.fetch(session))
        except aiohttp.ClientResponseError as error:
            self.scheduler.log_error(f"Prometheus answered {error.status}")
        except (aiohttp.ClientError, TimeoutError) as error:
            self.scheduler.log_error(f"Prometheus did not answer: {type(error).__name__}")
        except ValueError as error:
            self.scheduler.log_error(f"Prometheus's answer cannot be used: {error}")

    async def fetch(self, session: aiohttp.ClientSession) -> dict[str, float]:
        async with session.get(f"{self.url.rstrip('/')}/api/v1/query", params={"query": self.query}) as reply:
            samples = msgspec.json.decode(await reply.read(), type=Reply).data.result
        loads = {
            sample.metric[self.node_label]: min(max(load, 0), 1)
            for sample in samples
            if self.node_label in sample.metric and math.isfinite(load := float(sample.value[1]))
        }
        if not loads:
            raise ValueError(f"no sample has a number and the label {self.node_label!r}")
        return loads
