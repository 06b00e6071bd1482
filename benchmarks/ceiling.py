"""A client that only posts bindings, to the nodes in turn. No scheduler can be faster on this machine."""

import argparse
import asyncio
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import msgspec
import uvloop

from moorage.kube.client import ApiClient
from moorage.kube.credentials import Credentials
from moorage.kube.pool import Server
from moorage.kube.timing import Timeouts
from moorage.model.node import Node
from moorage.model.pod import Pod, placed_on


class Nodes(msgspec.Struct):
    items: list[Node]


class Pods(msgspec.Struct):
    items: list[Pod]


async def bind_all(kubeconfig: Path) -> None:
    async def bind_some(pods: Iterator[Pod]) -> None:
        for pod in pods:
            await client.bind(pod)

    async with ApiClient(Server(await Credentials.load(kubeconfig), Timeouts())) as client:
        nodes = msgspec.json.decode(await client.watches.request("GET", "/api/v1/nodes"), type=Nodes)
        unbound = await client.watches.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D")
        pairs = zip(msgspec.json.decode(unbound, type=Pods).items, cycle(nodes.items))
        placed = iter([placed_on(pod, node.name) for pod, node in pairs])
        await asyncio.gather(*(bind_some(placed) for _ in range(client.bindings.slots)))
        await asyncio.Event().wait()  # Like a scheduler, it stays until it is stopped.


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kubeconfig", type=Path, required=True)
    uvloop.run(bind_all(parser.parse_known_args()[0].kubeconfig))  # It is started as `moorage run` is.
