"""What the schedulers are asked to place. To add a workload, write a function and list it in WORKLOADS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import alibaba
from moorage.testing.manifests import Manifest, node, pod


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


def trace(options: Options) -> Workload:
    if options.trace is None:
        raise Unavailable(f"give --trace, or TRACE= to make, a folder that holds {alibaba.WHERE_TO_GET}")
    return Workload(
        nodes=options.sample(alibaba.read_nodes(options.trace)),
        pods=options.sample(alibaba.read_pods(options.trace)),
        credit=alibaba.CREDIT,
    )


WORKLOADS: dict[str, Callable[[Options], Workload]] = {"plain": plain, "trace": trace}
