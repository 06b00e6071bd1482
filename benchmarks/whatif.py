"""`python -m benchmarks.whatif`: `simulate` from kubectl's dumps of a real server, and `explain` against it."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from benchmarks.measure import prepared
from benchmarks.timeline import wait_until_idle
from benchmarks.workloads import Options, crowded
from moorage.testing.control_plane import ControlPlane
from moorage.testing.manifests import Manifest, controlled_by, pod, workload

# A child's peak memory counts that of the process that started it, so a small one stands between.
_MEASURING = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(code)
"""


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


def in_workloads(pods: Sequence[Manifest], count: int) -> list[Manifest]:
    """Shares the pods out at random, so many of the groups that ask for a rule have a finding."""
    zone = "topology.kubernetes.io/zone"
    asks = [
        {"moorage.dev/placement": f"spread={zone}"},
        {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": zone},
        *[{}] * 8,
    ]
    owners, shuffled = [], random.Random(0).sample(pods, len(pods))
    for number in range(count):
        members, annotations = shuffled[number::count], asks[number % len(asks)]
        owners.append(
            owner := workload("ReplicaSet", pod(f"set-{number}", annotations=annotations), len(members))
        )
        for each in members:
            each["metadata"] |= {"ownerReferences": [controlled_by(owner)], "annotations": annotations}
    return owners


def simulate(dump: Path, running: int, new: int) -> None:
    more = dump.with_name("more.json")
    more.write_text(json.dumps(workload("Deployment", pod("new", cpu="100m", memory="256Mi"), new)))
    source = f"{dump.stat().st_size / 1e6:,.0f} MB of {dump.suffix[1:].upper()}"
    row(f"`simulate`: {new:,} pods beside {running:,}, from {source}", "simulate", "-f", dump, "-f", more)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whatif", description="Times simulate and explain.")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and pods")
    options = Options(parser.parse_args().scale)
    cluster = replace(crowded(options), pods=[pod("asking", cpu=1)])
    owners = in_workloads(cluster.existing, options.scaled(5_000))
    running, new = len(cluster.existing), options.scaled(5_000)
    print(f"| on {len(cluster.nodes):,} nodes | seconds | peak MiB |\n|---|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with prepared(cluster) as saved, ControlPlane(saved=saved) as plane:
            plane.client.create_all(owners)
            wait_until_idle(plane)
            row(f"`explain`: a pod beside {running:,}", "explain", "asking", "--kubeconfig", plane.kubeconfig)
            row(
                f"`audit`: {len(owners):,} workloads",
                "audit",
                "--fail-on=never",
                "--kubeconfig",
                plane.kubeconfig,
            )
            plane.client.delete("Pod", "asking")
            write_dumps(plane, folder)
        simulate(folder / "all.json", running, new)
        simulate(folder / "tenth.json", running // 10, new // 10)
        simulate(folder / "all.yaml", running, new)


if __name__ == "__main__":
    main()
