"""What the schedulers are asked to place. To add a workload, write a function and list it in WORKLOADS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import alibaba, gpus, volumes
from benchmarks.node_churn import change_nodes_until_bound
from moorage.testing.client import Client
from moorage.testing.manifests import Manifest, controlled_by, member, node, pod, workload

ZONE, ROW, RACK = "topology.kubernetes.io/zone", "example.com/row", "example.com/rack"
HOST, POOL = "kubernetes.io/hostname", "example.com/pool"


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
    """Its objects are created in this order, before the scheduler starts."""

    nodes: Sequence[Manifest]
    pods: Sequence[Manifest]  # The pods to place, which alone are measured.
    existing: Sequence[Manifest] = ()  # Created before `pods`: running pods, Services, volumes.
    beside: Callable[[Client], None] = lambda _: None  # Runs while `pods` are placed, and ends by itself.
    moorage_only: bool = False  # For rules that kube-scheduler lacks.
    flags: Sequence[str | Path] = ()  # For `moorage run`.
    prepares: bool = False  # Other writes come before each binding, so the clock starts at the first write.
    late: bool = False  # `pods` come only once the scheduler has refused those in `existing`.
    credit: str = ""


def uniform_nodes(count: int) -> list[Manifest]:
    return [node(f"node-{i:05}", cpu=32, memory="128Gi", zone=f"zone-{i % 3}") for i in range(count)]


def warm_nodes(count: int) -> list[Manifest]:
    """From 21 to 31 degrees, so that one in eleven is too hot."""
    nodes = uniform_nodes(count)
    for i, each in enumerate(nodes):
        each["metadata"]["labels"]["celsius"] = str(21 + i % 11)
    return nodes


def plain_pods(count: int) -> list[Manifest]:
    return [pod(f"plain-{i:05}", cpu="100m", memory="256Mi") for i in range(count)]


def running_pods(count: int, nodes: Sequence[Manifest]) -> Iterator[Manifest]:
    """In ReplicaSets of fifty."""
    for number in range(count):
        owner = workload("ReplicaSet", pod(f"app-{number // 50}", cpu="250m", memory="1Gi"), 50)
        yield member(owner, number, nodeName=nodes[number % len(nodes)]["metadata"]["name"])


def plain(options: Options) -> Workload:
    return Workload(uniform_nodes(options.scaled(5_000)), plain_pods(options.scaled(10_000)))


def crowded(options: Options) -> Workload:
    nodes = uniform_nodes(options.scaled(5_000))
    running = list(running_pods(options.scaled(50_000), nodes))
    return Workload(nodes, plain_pods(options.scaled(2_000)), existing=running)


def parked(options: Options) -> Workload:
    """Half are too large for any node and half select none, so each change of a node concerns 5,000 pods."""
    hopeless = [
        pod(f"parked-{i:05}", cpu=64) if i % 2 else pod(f"parked-{i:05}", cpu=1, nodeSelector={POOL: "none"})
        for i in range(options.scaled(10_000))
    ]
    nodes, pods = uniform_nodes(options.scaled(5_000)), plain_pods(options.scaled(2_000))
    churn = partial(change_nodes_until_bound, nodes=nodes, last_pod=pods[-1]["metadata"]["name"])
    return Workload(nodes, pods, existing=hopeless, beside=churn, late=True)


def racks(options: Options) -> Workload:
    """Plain pods, with a plugin whose filter and score see one node at a time."""
    nodes = warm_nodes(options.scaled(5_000))
    plugin = Path(__file__).parents[1] / "plugins/examples/moorage_examples/cool_racks_by_node.py"
    return Workload(nodes, plain_pods(options.scaled(5_000)), moorage_only=True, flags=["--plugin", plugin])


def no_rules(options: Options) -> Workload:
    """What plain pods would cost if Moorage's own rules did not exist."""
    flags = ["--config", str(Path(__file__).with_name("no_rules.yaml"))]
    return replace(plain(options), moorage_only=True, flags=flags)


def spread(options: Options) -> Workload:
    return _replicas(options, "spread", 5_000, topologySpreadConstraints=[_even("spread", "DoNotSchedule")])


def anti(options: Options) -> Workload:
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [_term("anti", HOST)]}
    return _replicas(options, "anti", 4_000, affinity={"podAntiAffinity": apart})


def mixed(options: Options) -> Workload:
    """Neighbours in the queue belong to different workloads, so nothing learnt from one serves the next."""
    nodes = uniform_nodes(options.scaled(5_000))
    for i, each in enumerate(nodes):
        each["metadata"]["labels"][POOL] = f"pool-{i % 4}"
    owners = [_mixed_owner(i) for i in range(options.scaled(1_000))]
    services = [_service(owner["metadata"]["name"]) for owner in owners]
    pods = [member(owner, replica) for replica in range(5) for owner in owners]
    for i, each in enumerate(pods):  # Pods of the same age are listed, and so queued, by name.
        each["metadata"]["name"] = f"mixed-{i:05}"
    return Workload(nodes, pods, existing=[*owners, *services])


def preempt(options: Options) -> Workload:
    """With no grace period the API server removes a victim at once, so no kubelet is needed."""
    nodes = uniform_nodes(options.scaled(5_000))
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    victims = [
        pod(f"on-{name}-{i}", cpu=8, memory="256Mi", nodeName=name, terminationGracePeriodSeconds=0)
        for name in (each["metadata"]["name"] for each in nodes)
        for i in range(4)
    ]
    pods = [
        pod(f"preempt-{i:05}", cpu=32, memory="256Mi", priorityClassName="urgent")
        for i in range(options.scaled(1_000))
    ]
    return Workload(nodes, pods, existing=[{**urgent, "value": 1000}, *victims], prepares=True)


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


def claims(options: Options) -> Workload:
    names = [f"claims-{i:05}" for i in range(options.scaled(2_000))]
    return Workload(
        uniform_nodes(options.scaled(5_000)),
        pods=[volumes.consumer(name) for name in names],
        existing=[volumes.STORAGE_CLASS, *map(volumes.claim, names)],
        beside=lambda client: volumes.serve_claims(client, len(names)),
        prepares=True,
    )


def gang(options: Options) -> Workload:
    size = options.scaled(1_000)
    asks = {"moorage.dev/gang": "train", "moorage.dev/gang-size": str(size)}
    return Workload(
        nodes=uniform_nodes(options.scaled(5_000)),
        pods=[pod(f"train-{i:05}", cpu=8, memory="32Gi", annotations=asks) for i in range(size)],
        moorage_only=True,
    )


def devices(options: Options) -> Workload:
    nodes = uniform_nodes(options.scaled(500))
    names = [f"devices-{i:05}" for i in range(options.scaled(2_000))]
    slices = [gpus.resource_slice(each["metadata"]["name"]) for each in nodes]
    return Workload(
        nodes,
        pods=[gpus.consumer(name) for name in names],
        existing=[gpus.DEVICE_CLASS, *slices, *map(gpus.claim, names)],
        prepares=True,
    )


def trace(options: Options) -> Workload:
    if options.trace is None:
        raise Unavailable(f"give --trace, or TRACE= to make, a folder that holds {alibaba.WHERE_TO_GET}")
    return Workload(
        nodes=options.sample(alibaba.read_nodes(options.trace)),
        pods=options.sample(alibaba.read_pods(options.trace)),
        credit=alibaba.CREDIT,
    )


def _replicas(options: Options, name: str, count: int, **spec: Any) -> Workload:
    template = pod(name, cpu="100m", memory="256Mi", **spec)
    owner = workload("ReplicaSet", template, options.scaled(count))
    pods = [member(owner, f"{i:05}") for i in range(options.scaled(count))]
    return Workload(uniform_nodes(options.scaled(5_000)), pods, existing=[owner])


def _mixed_owner(index: int) -> Manifest:
    """Those with no spread constraint of their own get the default spreading."""
    name = f"app{index:04}"
    preferred = [{"weight": 100, "podAffinityTerm": _term(name, HOST)}]
    rules: list[Manifest] = [
        {},
        {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}},
        {"topologySpreadConstraints": [_even(name, "DoNotSchedule")]},
        {"topologySpreadConstraints": [_even(name, "ScheduleAnyway")]},
    ]
    selector = {POOL: f"pool-{index // 12 % 4}"} if index % 3 == 0 else {}
    cpu, memory = f"{100 * (1 + index % 5)}m", f"{128 * (1 + index % 7)}Mi"
    return workload(
        "ReplicaSet", pod(name, cpu=cpu, memory=memory, nodeSelector=selector, **rules[index % 4]), 5
    )


def _service(app: str) -> Manifest:
    spec = {"selector": {"app": app}, "clusterIP": "None"}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec}


def _term(app: str, key: str) -> Manifest:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def _even(app: str, when_unsatisfiable: str) -> Manifest:
    return {**_term(app, ZONE), "maxSkew": 1, "whenUnsatisfiable": when_unsatisfiable}


# A machine's speed drifts, so those that are compared with `plain` run next to it.
_WITH_PLAIN = (plain, ha, tree, no_rules, racks, gang)
_OTHERS = (spread, anti, mixed, trace, crowded, preempt, claims, parked, devices)
WORKLOADS: dict[str, Callable[[Options], Workload]] = {each.__name__: each for each in _WITH_PLAIN + _OTHERS}
