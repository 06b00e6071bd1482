"""`python -m benchmarks.whatif`: `simulate` from kubectl's dumps of a real server, and `explain` against it."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.workloads import Options, uniform_nodes
from moorage.testing.control_plane import ControlPlane
from moorage.testing.manifests import Manifest, member, pod, workload

REPLICAS = 50  # Of each running workload.
# A child's peak memory counts that of the process that started it, so a small one stands between.
_MEASURING = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(code)
"""


def running_pods(count: int, nodes: list[Manifest]) -> Iterator[Manifest]:
    for number in range(count):
        owner = workload("ReplicaSet", pod(f"app-{number // REPLICAS}", cpu="250m", memory="1Gi"), REPLICAS)
        yield member(owner, number, nodeName=nodes[number % len(nodes)]["metadata"]["name"])


def row(title: str, *arguments: str | Path) -> None:
    """The whole command, from the start of Python."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _MEASURING, sys.executable, "-m", "moorage", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"The benchmark failed: {title} exited with {done.returncode}. {done.stderr}")
    print(f"| {title} | {time.perf_counter() - started:.1f} | {float(done.stdout):,.0f} |", flush=True)


def write_dumps(plane: ControlPlane, folder: Path) -> None:
    """The first as kubectl prints it. The others are cut from it, and written in kubectl's layout."""
    text = plane.kubectl("get", "nodes,pods", "-A", "-o", "json")
    (folder / "all.json").write_text(text)
    dump = json.loads(text)
    nodes, pods = ([each for each in dump["items"] if each["kind"] == kind] for kind in ("Node", "Pod"))
    (folder / "tenth.json").write_text(json.dumps({**dump, "items": nodes + pods[::10]}, indent=4))
    with (folder / "all.yaml").open("w") as file:
        file.write("apiVersion: v1\nkind: List\nitems:\n")
        file.writelines(yaml.dump([each], Dumper=yaml.CSafeDumper) for each in dump["items"])


def simulate(dump: Path, running: int, new: int) -> None:
    more = dump.with_name("more.json")
    more.write_text(json.dumps(workload("Deployment", pod("new", cpu="100m", memory="256Mi"), new)))
    source = f"{dump.stat().st_size / 1e6:,.0f} MB of {dump.suffix[1:].upper()}"
    row(f"`simulate`: {new:,} pods beside {running:,}, from {source}", "simulate", "-f", dump, "-f", more)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whatif", description="Times simulate and explain.")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    options = Options(parser.parse_args().scale)
    nodes, running, new = uniform_nodes(options.scaled(5_000)), options.scaled(50_000), options.scaled(5_000)
    print(f"| on {len(nodes):,} nodes | seconds | peak MiB |\n|---|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ControlPlane() as plane:
            plane.client.create_all([*nodes, *running_pods(running, nodes)])
            write_dumps(plane, folder)
            plane.client.create(pod("asking", cpu=1))
            row(f"`explain`: a pod beside {running:,}", "explain", "asking", "--kubeconfig", plane.kubeconfig)
        simulate(folder / "all.json", running, new)
        simulate(folder / "tenth.json", running // 10, new // 10)
        simulate(folder / "all.yaml", running, new)


if __name__ == "__main__":
    main()
