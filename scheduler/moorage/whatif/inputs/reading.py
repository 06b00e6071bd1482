"""From the command line's files, and perhaps the cluster, to an inventory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from moorage.cluster.owners import Owner, Scale
from moorage.cluster.watch import Watch
from moorage.model.meta import Kind
from moorage.whatif.inputs.files import files_in, read_file
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.known_fields import fault_in
from moorage.whatif.inputs.live import read_manifests, read_scale
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.wording import counted


@dataclass(frozen=True)
class Sources:
    files: Sequence[Path] = ()
    live: bool = False
    kubeconfig: Path | None = None
    namespace: str = "default"  # For objects that name none.

    def scale_of(self, owner: Owner) -> Scale:
        return (
            read_scale(self.kubeconfig, owner) if self.live else Scale(trouble="is read only from a cluster")
        )


def read_inventory(
    sources: Sources, watches: list[Watch[Any]], progress: Callable[[str], None]
) -> tuple[Inventory, list[str]]:
    """Returns notes too."""
    by_kind = _one_for_each_kind(watches)
    inventory, given, notes = Inventory(by_kind, sources.namespace), list[Manifest](), list[str]()
    for path in files_in(sources.files):  # First, so that a bad file need not wait for the cluster.
        progress(f"Reading {path}")
        given += read_file(path)
    if sources.live:
        progress("Reading the cluster")
        live, notes = read_manifests(sources.kubeconfig, by_kind.values())
        given = live + given
    newer = []
    for manifest in given:
        inventory.add(manifest)
        if fault := fault_in(manifest):
            if not manifest.stored:
                raise fault
            newer.append(fault)
    if newer:
        notes.append(
            f"{counted(len(newer), 'object')} may be from a newer server, whose additions are ignored. {newer[0]}."
        )
    return inventory, notes


def _one_for_each_kind(watches: list[Watch[Any]]) -> dict[Kind, Watch[Any]]:
    """Where several ask for one kind, a list of it must serve them all."""
    by_kind: dict[Kind, Watch[Any]] = {}
    for watch in watches:
        first = by_kind.setdefault(watch.kind.kind, watch)
        if (first.namespace, first.label_selector) != (watch.namespace, watch.label_selector):
            by_kind[watch.kind.kind] = Watch(first.kind)
    return by_kind
