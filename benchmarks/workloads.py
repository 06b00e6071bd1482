"""What the schedulers are asked to place. To add a workload, write a function and list it in WORKLOADS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import alibaba
from moorage.testing.manifests import Manifest, controlled_by, member, node, pod, workload

ZONE, ROW, RACK = "topology.kubernetes.io/zone", "example.com/row", "example.com/rack"


class Unavailable(Exception):
    """The workload needs something that it was not given."""


@dataclass(frozen=True)
class Options:
    scale: float = 1
    trace: Path | None = None

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def sample(self, items: Sequence[Manifest]) -> list[Manifest]:
        """As many as the scale asks for, evenly spaced so that the mix stays the same."""
        count = min(len(items), self.scaled(len(items)))
        return [items[index * len(items) // count] for index in range(count)]


@dataclass(frozen=True)
class Workload:
    """All of it is created, in this order, before the scheduler starts."""

    nodes: Sequence[Manifest]
    pods: Sequence[Manifest]  # The pods to place, which alone are measured.
    existing: Sequence[Manifest] = ()  # Created before `pods`: running pods, Services, volumes.
    controllers: Sequence[str] = ()  # As kube-controller-manager names them.
    moorage_only: bool = False  # For rules that kube-scheduler lacks.
    credit: str = ""


def uniform_nodes(count: int) -> list[Manifest]:
    return [node(f"node-{i:05}", cpu=32, memory="128Gi", zone=f"zone-{i % 3}") for i in range(count)]


def plain(options: Options) -> Workload:
    return Workload(
        nodes=uniform_nodes(options.scaled(5_000)),
        pods=[pod(f"plain-{i:05}", cpu="100m", memory="256Mi") for i in range(options.scaled(10_000))],
    )


def tree(options: Options) -> Workload:
    """One Deployment over three zones of rows, with ten racks to a row and twenty nodes to a rack."""
    nodes = uniform_nodes(options.scaled(5_000))
    for i, each in enumerate(nodes):
        rack = i // 3 // 20
        each["metadata"]["labels"] |= {ROW: f"row-{rack // 10}", RACK: f"rack-{rack % 10}"}
    rules = {"moorage.dev/placement": f"spread={ZONE}, spread={ROW}, pack={RACK}"}
    count = options.scaled(5_000)
    deployment = workload("Deployment", pod("tree", cpu="100m", memory="256Mi", annotations=rules), count)
    metadata = {"name": "tree-1", "namespace": "default", "ownerReferences": [controlled_by(deployment)]}
    revision = {**deployment, "kind": "ReplicaSet", "metadata": metadata}
    pods = [member(revision, f"{i:05}") for i in range(count)]
    return Workload(nodes, pods, existing=[deployment, revision], moorage_only=True)


def ha(options: Options) -> Workload:
    rules = {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": ZONE}
    groups = [
        workload("StatefulSet", pod(f"ha{i:04}", cpu="100m", memory="256Mi", annotations=rules), 5)
        for i in range(options.scaled(1_000))
    ]
    pods = [member(group, ordinal) for group in groups for ordinal in range(5)]
    return Workload(uniform_nodes(options.scaled(5_000)), pods, existing=groups, moorage_only=True)


def trace(options: Options) -> Workload:
    if options.trace is None:
        raise Unavailable(f"give --trace, or TRACE= to make, a folder that holds {alibaba.WHERE_TO_GET}")
    return Workload(
        nodes=options.sample(alibaba.read_nodes(options.trace)),
        pods=options.sample(alibaba.read_pods(options.trace)),
        credit=alibaba.CREDIT,
    )


WORKLOADS: dict[str, Callable[[Options], Workload]] = {"plain": plain, "tree": tree, "ha": ha, "trace": trace}
