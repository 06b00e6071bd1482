"""`python -m benchmarks.engine`: how time, memory and pauses grow with the cluster, with no API server."""

import argparse
import gc
import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from time import perf_counter, process_time

import msgspec

from benchmarks import workloads
from benchmarks.report import markdown
from benchmarks.usage import peak_memory_mib
from benchmarks.workloads import Options
from moorage import Node, Object, Plugin, Pod
from moorage.daemon import memory
from moorage.engine.commands import Bind
from moorage.engine.engine import Engine
from moorage.framework.config import load_settings
from moorage.testing.manifests import Manifest, member, node, pod, workload
from moorage_plugins.reservations import Reservations
from moorage_plugins.team_quotas import TeamQuotas

SIZES = [
    (500, 15_000),
    (5_000, 15_000),
    (50_000, 15_000),
    (5_000, 50_000),
    (5_000, 150_000),
    (50_000, 150_000),
]
NEW_PODS = 2_000
WAITING_GANGS, RACK_SIZE = 30, 16
TEAMS, TEAM_PODS = 100, 10_000
OBJECTS_PER_TURN = 100  # About what the daemon decodes before other tasks get the loop.
EXAMPLES = Path(__file__).parents[1] / "plugins/examples/moorage_examples"


class Bench:
    """Drives an engine as the daemon does, and notes the longest turn, in which no Lease could be renewed."""

    def __init__(self, plugin_files: Sequence[Path] = (), plugins: Sequence[type[Plugin]] = ()) -> None:
        self.engine = Engine(load_settings(plugin_files=plugin_files, plugins=plugins), 0)
        self.longest_pause = 0.0
        self._kinds = {watch.kind.kind.name: watch.kind for watch in self.engine.watches}
        memory.tune()

    def turn(self, work: Callable[[], object]) -> float:
        began = perf_counter()
        work()
        seconds = perf_counter() - began
        self.longest_pause = max(self.longest_pause, seconds)
        return seconds

    def list(self, kind: type[Object], manifests: Iterable[Manifest]) -> float:
        """Seconds to decode and take in a whole list."""
        decode, keys = msgspec.json.Decoder(kind).decode, set()

        def take(lines: Sequence[bytes]) -> None:
            for each in map(decode, lines):
                self.engine.upsert(each)
                keys.add(each.key)

        self.engine.listing(kind)
        seconds, lines = 0.0, map(msgspec.json.encode, manifests)
        while page := [line for _, line in zip(range(OBJECTS_PER_TURN), lines, strict=False)]:
            seconds += self.turn(lambda: take(page))
        return seconds + self.turn(lambda: self.engine.retain(kind, keys))

    def place(self, manifests: Sequence[Manifest]) -> float:
        """Milliseconds for each pod, from its attempt to the news of its binding."""
        for manifest in manifests:
            self.engine.upsert(msgspec.convert(manifest, self._kinds[manifest["kind"]]))
        memory.tune(len(self.engine.cluster.nodes))
        self.engine.start()
        seconds, waiting = 0.0, self.engine.queue.counts()["active"]
        while self.engine.queue.counts()["active"]:
            seconds += self.turn(self._attempt)
        return 1000 * seconds / waiting

    def _attempt(self) -> None:
        self.engine.step()
        for command in self.engine.commands():
            if isinstance(command, Bind):
                self.engine.bound(command)
                self.engine.upsert(msgspec.structs.replace(command.pod))


def collect_everything() -> None:
    """The worst case: every object that was there at the start has since been replaced."""
    gc.unfreeze()
    gc.collect()


def growth(node_count: int, running: int, new: int) -> list[str]:
    """The new pods are a ReplicaSet's, so they are spread by default."""
    nodes, bench = workloads.uniform_nodes(node_count), Bench()
    before = peak_memory_mib(os.getpid())
    loading = bench.list(Node, nodes) + bench.list(Pod, workloads.running_pods(running, nodes))
    owner = workload("ReplicaSet", pod("new", cpu="100m", memory="256Mi"), new)
    placing = bench.place([owner, *(member(owner, number) for number in range(new))])
    grown = peak_memory_mib(os.getpid()) - before
    relisting = bench.list(Node, nodes) + bench.list(Pod, workloads.running_pods(running, nodes))
    pause, collecting = bench.longest_pause, bench.turn(collect_everything)
    figures = (f"{loading:.1f}", f"{relisting:.1f}", f"{placing:.2f}", f"{grown:,.0f}")
    return [f"{node_count:,}", f"{running:,}", *figures, f"{pause:.2f}", f"{collecting:.2f}"]


def plugin_cost(name: str, options: Options) -> list[str]:
    bench = Bench([EXAMPLES / name] if name else [])
    bench.list(Node, workloads.warm_nodes(options.scaled(5_000)))
    return [name or "none", f"{bench.place(workloads.plain_pods(options.scaled(NEW_PODS))):.2f}"]


def gang_attempt(options: Options) -> str:
    gang, bench = workloads.gang(options), Bench()
    bench.list(Node, gang.nodes)
    bench.place(gang.pods)
    return f"The one attempt for a gang of {len(gang.pods):,} took {bench.longest_pause:.2f} s."


def waiting_gangs(options: Options) -> str:
    """Every node is full, and each gang needs a whole rack. A pod ends in each rack in turn."""
    rack, count, bench = "example.com/rack", options.scaled(512), Bench()
    nodes = [node(f"n{i}", cpu=8, labels={rack: f"r{i // RACK_SIZE}"}) for i in range(count)]
    running = [pod(f"busy-{i}", cpu=8, nodeName=f"n{i}") for i in range(count)]
    asks = {"moorage.dev/gang-size": str(RACK_SIZE), "moorage.dev/gang-topology-key": rack}
    members = [
        pod(f"g{gang}-{i}", cpu=8, annotations={"moorage.dev/gang": f"g{gang}", **asks})
        for gang in range(WAITING_GANGS)
        for i in range(RACK_SIZE)
    ]
    bench.list(Node, nodes)
    bench.place([*running, *members])
    engine, began, ends = bench.engine, process_time(), range(0, count, RACK_SIZE)
    for i in ends:
        engine.delete(Pod, f"default/busy-{i}")
        engine.tick(
            engine.now + 9
        )  # In all, less than the time after which every waiting pod is tried again.
        while engine.step():
            engine.commands()
    each = 1000 * (process_time() - began) / len(ends)
    return f"With {WAITING_GANGS} rack-bound gangs waiting on {count} nodes, a pod's end took {each:.1f} ms of CPU."


def team_pod_cost(options: Options, with_quotas: bool) -> float:
    """Milliseconds of CPU for each pod, from joining the queue to its binding. All wait at once, and all fit."""
    gpu, count = "nvidia.com/gpu", options.scaled(TEAM_PODS)
    bench, amounts = (
        Bench(plugins=[TeamQuotas, Reservations] * with_quotas),
        {"guaranteed": {gpu: 50}, "limit": {gpu: count}},
    )
    quotas = [
        {
            "apiVersion": "moorage.dev/v1",
            "kind": "TeamQuota",
            "metadata": {"name": f"t{i}"},
            "spec": {"namespaces": [f"t{i}"], "weight": 1 + i % 3, **amounts},
        }
        for i in range(TEAMS * with_quotas)
    ]
    pods = [pod(f"p{i}", namespace=f"t{i % TEAMS}", cpu=1, resources={gpu: 1}) for i in range(count)]
    bench.list(Node, [node(f"n{i}", cpu=16, resources={gpu: 8}) for i in range(count // 8 + 1)])
    began = process_time()
    bench.place([*quotas, *pods])
    assert len(bench.engine.cluster.pods) == count
    return 1000 * (process_time() - began) / count


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.engine", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    options = Options(parser.parse_args().scale)
    head = ["nodes", "running pods", "first list, s", "relist, s", "a new pod, ms", "memory, MiB"]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        rows = [fresh.apply(growth, [*map(options.scaled, (*size, NEW_PODS))]) for size in SIZES]
        print(markdown([[*head, "longest pause, s", "full collection, s"], *rows]), end="\n\n", flush=True)
        files = ("", "cool_racks_as_arrays.py", "cool_racks_by_node.py")
        rows = [fresh.apply(plugin_cost, [name, options]) for name in files]
        print(markdown([["plugin", "a plain pod, ms"], *rows]), end="\n\n")
        print(fresh.apply(gang_attempt, [options]))
        print(fresh.apply(waiting_gangs, [options]))
        plain, shared = (fresh.apply(team_pod_cost, [options, each]) for each in (False, True))
        print(f"In {TEAMS} teams a pod took {shared:.2f} ms of CPU, and with no quotas {plain:.2f} ms.")


if __name__ == "__main__":
    main()
