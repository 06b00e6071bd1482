"""What a case consists of. The same case is given to the daemon and to the engine alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.workloads import Options
from moorage.testing.manifests import Manifest, pod

TENANT, BYSTANDER = "tenant", "bystander"  # Namespaces.


class Patch(NamedTuple):
    target: Manifest
    patch: Manifest


class Delete(NamedTuple):
    target: Manifest


Change = Manifest | Patch | Delete  # A manifest is created.


@dataclass(frozen=True)
class Case:
    standing: Sequence[Manifest]  # There before the scheduler starts.
    waves: Sequence[Sequence[Change]]  # Each comes at once, when the scheduler has worked on the one before.


@dataclass(frozen=True)
class Setting(Options):
    nodes: int | None = None  # Replaces each case's own number of nodes.
    silent_port: int = 0  # A loopback port that takes connections and never answers.


class Row(NamedTuple):
    """A line of the report."""

    cells: list[str]
    misses: list[str]


def probe(number: int) -> Manifest:
    """A plain pod of another namespace. Every case leaves room for it."""
    return pod(f"probe-{number}", namespace=BYSTANDER, cpu="1m")
