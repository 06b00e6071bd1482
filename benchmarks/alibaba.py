"""Reads the nodes and pods of Alibaba's production GPU cluster."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from moorage.testing.manifests import Manifest, node, pod

NODES_FILE = "openb_node_list_all_node.csv"
PODS_FILE = "openb_pod_list_gpuspec33.csv"
GPU_NODES_FILE = "openb_node_list_gpu_node.csv"
SHARING_PODS_FILE = "openb_pod_list_default.csv"
CREDIT = 'Alibaba\'s cluster-trace-gpu-v2023, from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.'
_PUBLISHED = "published at https://github.com/hkust-adsl/kubernetes-scheduler-simulator"
WHERE_TO_GET = f"{NODES_FILE} and {PODS_FILE}, {_PUBLISHED}"

_GPU = "nvidia.com/gpu"
_MODEL = "example.com/gpu-model"

Row = dict[str, str]
T = TypeVar("T")


class Machine(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int


class Task(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int  # Of each.


class TraceError(Exception):
    """A file of the trace is missing or is not as published."""


def read_nodes(folder: Path) -> list[Manifest]:
    return _read(folder / NODES_FILE, _node)


def read_pods(folder: Path) -> list[Manifest]:
    return _read(folder / PODS_FILE, _pod)


def read_machines(folder: Path) -> list[Machine]:
    """The nodes that have GPUs."""
    columns = ("cpu_milli", "memory_mib", "gpu")
    return _read(folder / GPU_NODES_FILE, lambda row: Machine(*(int(row[each]) for each in columns)))


def read_tasks(folder: Path) -> list[Task]:
    """The pods with their shares of a GPU."""
    columns = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    return _read(folder / SHARING_PODS_FILE, lambda row: Task(*(int(row[each]) for each in columns)))


def _read(path: Path, build: Callable[[Row], T]) -> list[T]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [build(row) for row in csv.DictReader(file, restval="")]
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}. The trace is {_PUBLISHED}") from None
    except KeyError as error:
        raise TraceError(f"{path}: has no column {error}") from None
    except (ValueError, csv.Error) as error:
        raise TraceError(f"{path}: {error}") from None
    if not rows:
        raise TraceError(f"{path}: has no rows")
    return rows


def _node(row: Row) -> Manifest:
    return node(
        row["sn"],
        cpu=f"{int(row['cpu_milli'])}m",
        memory=f"{int(row['memory_mib'])}Mi",
        resources=_gpus(row["gpu"]),
        labels={_MODEL: row["model"]} if row["model"] else None,
    )


def _pod(row: Row) -> Manifest:
    manifest = pod(
        row["name"],
        cpu=f"{int(row['cpu_milli'])}m",
        memory=f"{int(row['memory_mib'])}Mi",
        resources=_gpus(row["num_gpu"]),
    )
    if row["gpu_spec"]:
        term = {"matchExpressions": [{"key": _MODEL, "operator": "In", "values": row["gpu_spec"].split("|")}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        manifest["spec"]["affinity"] = {"nodeAffinity": required}
    return manifest


def _gpus(count: str) -> dict[str, int]:
    return {_GPU: int(count)} if int(count) else {}
