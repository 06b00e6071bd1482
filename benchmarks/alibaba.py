"""Reads the nodes and pods of Alibaba's production GPU cluster as manifests."""

import csv
from collections.abc import Callable
from pathlib import Path

from moorage.testing.manifests import Manifest, node, pod

NODES_FILE = "openb_node_list_all_node.csv"
PODS_FILE = "openb_pod_list_gpuspec33.csv"
CREDIT = 'Alibaba\'s cluster-trace-gpu-v2023, from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.'
WHERE_TO_GET = (
    f"{NODES_FILE} and {PODS_FILE}, published at https://github.com/hkust-adsl/kubernetes-scheduler-simulator"
)

_GPU = "nvidia.com/gpu"
_MODEL = "example.com/gpu-model"

Row = dict[str, str]


class TraceError(Exception):
    """A file of the trace is missing or is not as published."""


def read_nodes(folder: Path) -> list[Manifest]:
    return _read(folder / NODES_FILE, _node)


def read_pods(folder: Path) -> list[Manifest]:
    return _read(folder / PODS_FILE, _pod)


def _read(path: Path, build: Callable[[Row], Manifest]) -> list[Manifest]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            manifests = [build(row) for row in csv.DictReader(file, restval="")]
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}. The trace is {WHERE_TO_GET}") from None
    except KeyError as error:
        raise TraceError(f"{path}: has no column {error}") from None
    except (ValueError, csv.Error) as error:
        raise TraceError(f"{path}: {error}") from None
    if not manifests:
        raise TraceError(f"{path}: has no rows")
    return manifests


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
