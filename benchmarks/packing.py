"""`python -m benchmarks.packing`: how much of a production cluster's GPUs is allocated when pods share them."""

import argparse
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from time import process_time
from typing import NamedTuple

import msgspec

from benchmarks import alibaba, gpus
from benchmarks.alibaba import Machine, Task, TraceError
from benchmarks.report import markdown
from moorage import Object, Pod
from moorage.daemon import memory
from moorage.engine.commands import Bind
from moorage.engine.engine import Engine
from moorage.framework.config import load_settings
from moorage.testing.manifests import Manifest, node, pod
from moorage_plugins.dynamic_resources.ledger import Ledger
from moorage_plugins.dynamic_resources.objects import ResourceClaim

DEMAND = 1.3  # Times the GPUs that there are.
PROFILES = {"default": None, "DevicePacking": Path(__file__).with_name("packing.yaml")}


class Outcome(NamedTuple):
    percent_allocated: float
    cpu_seconds: float


class Overbooked(Exception):
    """The scheduler gave out what was not there, so its figure means nothing."""


class Experiment:
    """Pods come one by one and never leave. One that does not fit is dropped."""

    def __init__(self, machines: Sequence[Machine], config: Path | None) -> None:
        self._engine = Engine(load_settings(config), 0)
        self._kinds = {watch.kind.kind.name: watch.kind for watch in self._engine.watches}
        self._machines = {f"node-{number}": each for number, each in enumerate(machines)}
        self._used: Counter[tuple[str, str]] = Counter()  # By node, and resource or device.
        self.allocated_milli = 0
        self._add(gpus.DEVICE_CLASS)
        for name, each in self._machines.items():
            self._add(node(name, cpu=f"{each.cpu_milli}m", memory=f"{each.memory_mib}Mi"))
            self._add(gpus.shareable_slice(name, each.gpus))
        memory.tune(len(machines))
        self._engine.start()

    def submit(self, name: str, task: Task) -> None:
        claims = [{"name": "gpu", "resourceClaimName": name}] if task.gpus else []
        made = [self._add(gpus.claim_of_shares(name, task.gpus, task.gpu_milli))] if claims else []
        made.append(
            self._add(
                pod(name, cpu=f"{task.cpu_milli}m", memory=f"{task.memory_mib}Mi", resourceClaims=claims)
            )
        )
        if bound := self._schedule():
            self._book(bound, task)
        else:
            for each in reversed(made):
                self._engine.delete(type(each), each.key)

    def _add(self, manifest: Manifest) -> Object:
        manifest = {**manifest, "metadata": {**manifest["metadata"], "uid": manifest["metadata"]["name"]}}
        kind = self._kinds[manifest["kind"]]
        if kind.kind.namespaced:
            manifest["metadata"]["namespace"] = "default"
        made: Object = msgspec.convert(manifest, kind)
        self._engine.upsert(made)
        return made

    def _schedule(self) -> Pod | None:
        bound = None
        while self._engine.step():
            for command in self._engine.commands():
                if isinstance(command, Bind):
                    self._engine.bound(command)
                    self._engine.upsert(bound := msgspec.structs.replace(command.pod))
        return bound

    def _book(self, bound: Pod, task: Task) -> None:
        """Keeps accounts of its own, from the trace's numbers and the names of the node and the devices."""
        machine, cluster = self._machines[bound.node_name], self._engine.cluster
        claim = cluster.get(ResourceClaim, bound.key)
        allocation = claim and cluster.index(Ledger).allocation(claim)
        results = allocation.devices.results if allocation else ()
        devices = [each.device for each in results if each.pool == bound.node_name]
        if len(devices) != task.gpus:
            raise Overbooked(f"{bound.name} has {len(devices)} of its {task.gpus} GPUs on {bound.node_name}")
        for what, amount, limit in (
            ("cpu", task.cpu_milli, machine.cpu_milli),
            ("memory", task.memory_mib, machine.memory_mib),
            *((device, task.gpu_milli, gpus.MILLI) for device in devices),
        ):
            self._used[bound.node_name, what] += amount
            if self._used[bound.node_name, what] > limit:
                raise Overbooked(f"{what} of {bound.node_name} is overbooked")
        self.allocated_milli += task.gpus * task.gpu_milli


def arrivals(tasks: Sequence[Task], capacity_milli: int, seed: int) -> list[Task]:
    """The tasks shuffled, and then random copies until they ask for `DEMAND` times the capacity."""
    random = Random(seed)
    order = random.sample(tasks, len(tasks))
    asked = sum(each.gpus * each.gpu_milli for each in order)
    while 0 < asked < DEMAND * capacity_milli:
        order.append(copy := random.choice(tasks))
        asked += copy.gpus * copy.gpu_milli
    return order


def run(machines: Sequence[Machine], tasks: Sequence[Task], config: Path | None, seed: int) -> Outcome:
    began, capacity = process_time(), gpus.MILLI * sum(each.gpus for each in machines)
    experiment = Experiment(machines, config)
    for number, task in enumerate(arrivals(tasks, capacity, seed)):
        experiment.submit(f"pod-{number}", task)
    return Outcome(100 * experiment.allocated_milli / (capacity or 1), process_time() - began)


def row(profile: str, outcomes: Sequence[Outcome]) -> list[str]:
    percents = [each.percent_allocated for each in outcomes]
    figures = (f"{each:.2f}" for each in (statistics.mean(percents), *percents))
    return [profile, *figures, f"{max(each.cpu_seconds for each in outcomes):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.packing", description=__doc__)
    parser.add_argument("--trace", type=Path, metavar="DIR", help="the folder of Alibaba's GPU trace")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N")
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=list(PROFILES))
    flags = parser.parse_args()
    if flags.trace is None:
        print(
            "The packing experiment is left out: give the folder of Alibaba's GPU trace as TRACE or --trace."
        )
        return
    try:
        machines, tasks = alibaba.read_machines(flags.trace), alibaba.read_tasks(flags.trace)
        rows = [
            row(name, [run(machines, tasks, PROFILES[name], seed) for seed in flags.seeds])
            for name in flags.profiles
        ]
    except (TraceError, Overbooked) as error:
        sys.exit(str(error))
    head = ["profile", "% of GPUs allocated", *(f"seed {each}" for each in flags.seeds), "longest run, CPU s"]
    print(markdown([head, *rows]), alibaba.CREDIT, sep="\n\n")


if __name__ == "__main__":
    main()
