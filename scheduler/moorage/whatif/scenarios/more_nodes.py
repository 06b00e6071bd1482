"""`--add-nodes`: the fewest copies of a node with which everything is placed."""

from collections.abc import Callable, Iterator
from typing import Any

from moorage.model.merge_patch import merged
from moorage.model.node import Node
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import InputError, Manifest
from moorage.whatif.wording import some

MAX_ADDED = 5000


def copies_of(inventory: Inventory, name: str, count: int) -> Iterator[Manifest]:
    """With its CSINode and its ResourceSlices. A copy is healthy, and no volume is tied to it."""
    nodes = {each.name: each for each in inventory.of(Node.kind)}
    if name not in nodes:
        raise InputError(
            f"--add-nodes: there is no node {name}" + (f", only {some(sorted(nodes))}" if nodes else "")
        )
    fields = nodes[name].fields()
    labels = fields.get("metadata", {}).get("labels", {})
    own = {key for key, value in labels.items() if value == name} | {"kubernetes.io/hostname"}
    taints = [
        each
        for each in fields.get("spec", {}).get("taints", [])
        if not each.get("key", "").startswith("node.kubernetes.io/")
    ]
    extras = [
        each
        for each in inventory
        if each.kind in ("CSINode", "ResourceSlice") and name in (each.name, _node_of(each))
    ]
    for number in range(1, count + 1):
        new = f"{name}-new-{number}"
        yield _copy(
            nodes[name],
            new,
            {
                "metadata": {"labels": dict.fromkeys(own, new)},
                "spec": {"unschedulable": None, "taints": taints},
            },
        )
        for each in extras:
            if each.kind == "CSINode":
                yield _copy(each, new, {})
            else:
                pool = {"name": f"{each.fields()['spec'].get('pool', {}).get('name')}-new-{number}"}
                yield _copy(each, f"{each.name}-new-{number}", {"spec": {"nodeName": new, "pool": pool}})


def fewest(tried_with: Callable[[int], tuple[str, bool]]) -> tuple[int | None, str]:
    """`tried_with` says why that many are too few or "", and whether all of them were put to use."""
    too_few, count = -1, 0
    while (result := tried_with(count))[0]:
        if count >= MAX_ADDED or not result[1]:
            return None, result[0]
        too_few, count = count, min(max(2 * count, 1), MAX_ADDED)
    while count - too_few > 1:
        middle = (too_few + count) // 2
        too_few, count = (middle, count) if tried_with(middle)[0] else (too_few, middle)
    return count, ""


def _node_of(manifest: Manifest) -> Any:
    return manifest.fields().get("spec", {}).get("nodeName")


def _copy(manifest: Manifest, name: str, patch: dict[str, Any]) -> Manifest:
    return Manifest(
        manifest.source, merged(manifest.fields(), patch), manifest.api_version, manifest.kind, name
    )
