"""What the demo and the sandbox share: a small cluster, its picture, and a tidy way to end."""

import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from moorage.testing.client import Client
from moorage.testing.errors import ControlPlaneError
from moorage.testing.manifests import Manifest, node

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def six_nodes() -> list[Manifest]:
    return [node(f"{zone}{i}", cpu=4, zone=f"zone-{zone}") for zone in "abc" for i in (1, 2)]


def cluster_tree(client: Client, selector: str = "") -> Tree:
    """Zones, their nodes, and each node's pods that match the label selector."""
    pods_on = defaultdict(list)
    for pod in client.list("Pod", labelSelector=selector):
        pods_on[pod["spec"].get("nodeName")].append(pod["metadata"]["name"])
    nodes_in = defaultdict(list)
    for each in client.list("Node"):
        name, cpus = each["metadata"]["name"], each["status"]["allocatable"]["cpu"]
        line = Text.assemble(name, (f" {cpus:>2} CPUs  ", "dim"), ("  ".join(pods_on[name]), "green"))
        nodes_in[each["metadata"]["labels"]["topology.kubernetes.io/zone"]].append(line)
    tree = Tree(Text("cluster"), guide_style="dim")
    for zone, lines in sorted(nodes_in.items()):
        branch = tree.add(Text(zone, "cyan"))
        for line in lines:
            branch.add(line)
    return tree


@contextmanager
def ending_tidily(interrupted_code: int) -> Iterator[None]:
    """Turns Ctrl-C, SIGTERM and a failure to start into an exit with no traceback."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(interrupted_code)
    except (ControlPlaneError, TimeoutError) as error:
        sys.exit(str(error))
