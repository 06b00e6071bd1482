"""Claims and volumes: the default class, the volume controllers, and a provisioner that never fails."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from moorage.model.merge_patch import merged
from moorage.model.node import Node
from moorage.model.pod import Pod
from moorage.model.quantity import whole_units
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.standins.objects import StandInClaim, StandInCsiNode, StandInStorageClass, StandInVolume
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.wording import counted, some

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_MARKS = [f"storageclass.{beta}kubernetes.io/is-default-class" for beta in ("", "beta.")]
_ZONE = "topology.kubernetes.io/zone"


class Storage:
    def __init__(self, server: StandInServer, inventory: Inventory) -> None:
        self._server = server
        self._classes = {
            each.name: server.decode(each, StandInStorageClass)
            for each in inventory.of(StandInStorageClass.kind)
        }
        self._csi_nodes = {each.name: each for each in inventory.of(StandInCsiNode.kind)}
        self._default = _default_class(list(self._classes.values()))
        self._claims: set[str] = set()
        self._unbound: dict[str, tuple[Manifest, StandInClaim]] = {}
        self._volumes: dict[str, Manifest] = {}
        self._set_aside: dict[str, str] = {}  # By claim, the volume that names it.
        self._free: dict[str, list[StandInVolume]] = defaultdict(list)  # By class, smallest first.
        self._made: Counter[str] = Counter()
        for manifest in inventory.of(StandInVolume.kind):
            self._add_volume(manifest)
        for volumes in self._free.values():
            volumes.sort(key=_size)
        # Those that name their volume go first, so that no other takes it.
        for manifest in sorted(
            inventory.of(StandInClaim.kind), key=lambda each: not each.decode(StandInClaim).spec.volume_name
        ):
            self.add_claim(manifest)

    def add_claim(self, manifest: Manifest) -> None:
        """Unless there is one of its name."""
        if manifest.key in self._claims:
            return
        self._claims.add(manifest.key)
        claim = self._server.decode(manifest, StandInClaim)
        self._server.limits.count_claim(claim)
        if _BIND_COMPLETED in claim.annotations:
            self._server.apply(manifest)
            return
        manifest.check_amounts()
        if self._default and claim.spec.storage_class_name is None and _BETA_CLASS not in claim.annotations:
            manifest = _patched(manifest, spec={"storageClassName": self._default})
            claim = self._server.decode(manifest, StandInClaim)
        if volume := self._volume_for(manifest, claim):
            self._bind(manifest, volume)
        else:
            self._unbound[claim.key] = manifest, claim
            self._server.apply(manifest)

    def add_ephemeral_claims(self, pod: Pod, anew: bool = False) -> None:
        """With `anew`, those of an earlier pod of its name are replaced."""
        if not any(volume.ephemeral is not None for volume in pod.spec.volumes):
            return
        manifest = self._server.manifests[pod.key]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        for index, volume in enumerate(manifest.fields()["spec"]["volumes"]):
            if "ephemeral" in volume:
                name, template = (
                    f"{pod.name}-{volume.get('name')}",
                    volume["ephemeral"].get("volumeClaimTemplate"),
                )
                body = merged(template, {"metadata": {"ownerReferences": [owner]}})
                path = f"spec.volumes[{index}].ephemeral.volumeClaimTemplate"
                claim = manifest.make(*StandInClaim.kind[:2], name, body, path)
                if anew:
                    self._claims.discard(claim.key)
                    self._unbound.pop(claim.key, None)
                self.add_claim(claim)

    def pin(self, pod: Pod, node: Node) -> None:
        """The pod has run there, so the claims that waited for it have volumes, which will not move with it."""
        names = [
            each.persistent_volume_claim.claim_name
            for each in pod.spec.volumes
            if each.persistent_volume_claim
        ]
        for key in (f"{pod.namespace}/{name}" for name in names):
            if key in self._unbound:
                manifest, claim = self._unbound.pop(key)
                storage_class = self._classes.get(_class_name(claim))
                if storage_class and storage_class.provisions:
                    there = [
                        _among(key, [node.labels[key]])
                        for key in self._topology_keys(storage_class, node)
                        if key in node.labels
                    ]
                    terms = [{"matchExpressions": there}] if there else []
                else:
                    terms = [{"matchFields": [_among("metadata.name", [node.name])]}]
                self._made["pinned"] += 1
                self._bind(manifest, self._provision(manifest, claim, terms))

    def _topology_keys(self, storage_class: StandInStorageClass, node: Node) -> Sequence[str]:
        """By which labels its driver ties a volume: as it has registered, or else as far as can be told."""
        driver, csi_node = storage_class.provisioner, self._csi_nodes.get(node.name)
        for each in (csi_node.decode(StandInCsiNode).spec.drivers or ()) if csi_node else ():
            if each.name == driver:
                return each.topology_keys or ()
        allowed = {
            each.key for term in storage_class.allowed_topologies for each in term.match_label_expressions
        }
        return sorted(allowed | {key for key in node.labels if key.partition("/")[0].endswith(driver)}) or [
            _ZONE
        ]

    def is_new(self, claim: Manifest) -> bool:
        return claim.key not in self._claims

    def notes(self) -> list[str]:
        notes = []
        if count := self._made["immediate"]:
            notes.append(
                f"{counted(count, 'claim')} of an Immediate class got a volume that every node the class allows "
                "can reach. A real provisioner may put it in one zone."
            )
        if count := self._made["pinned"]:
            notes.append(
                f"{counted(count, 'new volume')} stayed where the pod first landed: in its driver's topology, "
                "or else in the zone, or on the node if the class has no provisioner."
            )
        classless = [
            key for key, (_, claim) in self._unbound.items() if _class_name(claim) not in self._classes
        ]
        if classless:
            notes.append(f"No StorageClass or volume was given for the claims {some(classless)}.")
        return notes

    def _add_volume(self, manifest: Manifest) -> None:
        manifest.check_amounts()
        volume = self._server.decode(manifest, StandInVolume)
        phase = volume.status.phase
        if phase in ("", "Pending"):
            phase, manifest = "Available", _patched(manifest, status={"phase": "Available"})
        if reference := volume.spec.claim_ref:
            if phase != "Released":
                self._set_aside[f"{reference.namespace}/{reference.name}"] = volume.name
        elif phase == "Available" and not volume.terminating:
            self._free[_class_name(volume)].append(volume)
        self._volumes[volume.name] = manifest
        self._server.apply(manifest)

    def _volume_for(self, manifest: Manifest, claim: StandInClaim) -> Manifest | None:
        """Each volume is given once. A claim that waits for its pod is left to the scheduler."""
        if name := claim.spec.volume_name or self._set_aside.get(claim.key):
            return self._volumes.pop(name, None)
        storage_class = self._classes.get(_class_name(claim))
        if storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer":
            return None
        free = self._free[_class_name(claim)]
        first = bisect_left(free, whole_units(claim.spec.resources.requests.get("storage", 0)), key=_size)
        for index, volume in islice(enumerate(free), first, None):
            if volume.name in self._volumes and _suits(volume, claim):
                return self._volumes.pop(free.pop(index).name)
        if storage_class is None or not storage_class.provisions:
            return None
        self._made["immediate"] += 1
        terms = [
            {
                "matchExpressions": [
                    _among(each.key, list(each.values)) for each in term.match_label_expressions
                ]
            }
            for term in storage_class.allowed_topologies
        ]
        return self._provision(manifest, claim, terms)

    def _provision(self, manifest: Manifest, claim: StandInClaim, terms: list[Any]) -> Manifest:
        name, storage_class = f"pvc-{claim.uid}", self._classes.get(_class_name(claim))
        spec: dict[str, Any] = {
            "accessModes": list(claim.spec.access_modes),
            "capacity": claim.spec.resources.requests,
            "storageClassName": _class_name(claim),
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}} if terms else {},
        }
        if storage_class and storage_class.provisions:
            spec["csi"] = {"driver": storage_class.provisioner, "volumeHandle": name}
        return Manifest(manifest.source, {"spec": spec}, *StandInVolume.kind[:2], name)

    def _bind(self, claim: Manifest, volume: Manifest) -> None:
        reference, bound = (
            {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
            {"phase": "Bound"},
        )
        self._server.apply(_patched(volume, spec={"claimRef": reference}, status=bound))
        marked = {"annotations": {_BIND_COMPLETED: "yes"}}
        self._server.apply(_patched(claim, metadata=marked, spec={"volumeName": volume.name}, status=bound))


def _default_class(classes: list[StandInStorageClass]) -> str:
    """Of several, the newest, and then the first by name."""
    marked = [each for each in classes if "true" in map(each.annotations.get, _DEFAULT_MARKS)]
    by_age = [
        (-when.timestamp() if (when := each.metadata.creation_timestamp) else 0, each.name) for each in marked
    ]
    return min(by_age)[1] if by_age else ""


def _class_name(either: StandInClaim | StandInVolume) -> str:
    return either.annotations.get(_BETA_CLASS, either.spec.storage_class_name or "")


def _size(volume: StandInVolume) -> int:
    return whole_units(volume.spec.capacity.get("storage", 0))


def _suits(volume: StandInVolume, claim: StandInClaim) -> bool:
    return (
        set(claim.spec.access_modes) <= set(volume.spec.access_modes)
        and claim.spec.volume_mode == volume.spec.volume_mode
        and claim.spec.selector.selector.matches(volume.labels)
    )


def _among(key: str, values: list[str]) -> dict[str, Any]:
    return {"key": key, "operator": "In", "values": values}


def _patched(manifest: Manifest, **patch: Any) -> Manifest:
    return replace(manifest, body=merged(manifest.fields(), patch))
