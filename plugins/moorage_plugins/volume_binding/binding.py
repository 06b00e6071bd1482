"""Writes what `reserve` promised, and waits until the controllers have bound a pod's claims."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from moorage import Api, ApiError, Claim, Index, Node, Object, Pod, Status, Watch
from moorage_plugins.support.storage.claims import claim_keys, claims_of, first_problem
from moorage_plugins.support.storage.objects import SELECTED_NODE, PersistentVolume
from moorage_plugins.support.storage.watches import storage_watch
from moorage_plugins.volume_binding.supply import Supply

Subject = tuple[type[Object], str]


class Alarms(Index):
    """Wakes the bindings that wait on an object when the watch shows it changed."""

    def __init__(self) -> None:
        self._set: dict[Subject, set[asyncio.Event]] = {}

    @contextmanager
    def on(self, subjects: set[Subject]) -> Iterator[asyncio.Event]:
        alarm = asyncio.Event()
        for subject in subjects:
            self._set.setdefault(subject, set()).add(alarm)
        try:
            yield alarm
        finally:
            for subject in subjects:
                self._set[subject].remove(alarm)
                if not self._set[subject]:
                    del self._set[subject]

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Node, partial(self._ring, Node))
        yield from (storage_watch(kind, partial(self._ring, kind)) for kind in (Claim, PersistentVolume))

    def _ring(self, kind: type[Object], old: Object | None, new: Object | None) -> None:
        if either := new or old:
            for alarm in self._set.get((kind, either.key), ()):
                alarm.set()


class Binding:
    """For one pod's claims. It reads them afresh after each change, so the order of events does not matter."""

    def __init__(self, supply: Supply, pod: Pod, api: Api) -> None:
        self._supply, self._cluster, self._pod, self._api = supply, supply.cluster, pod, api
        self._chosen: dict[str, str] = {}  # By claim, the volume that it was to get.
        self._patched: set[tuple[type[Object], str, str]] = set()  # With the version that was patched.

    async def complete(self, seconds: float) -> Status | None:
        deadline = asyncio.get_running_loop().time() + seconds
        while True:
            if failure := self._failure():
                return failure
            awaited = [claim for claim in claims_of(self._cluster, self._pod) if not self._is_ready(claim)]
            if not awaited:
                return None
            with self._cluster.index(Alarms).on(self._subjects()) as alarm:
                try:
                    for claim in awaited:
                        await self._write(claim)
                    async with asyncio.timeout_at(deadline):
                        await alarm.wait()
                except ApiError as error:
                    return _error(str(error))
                except TimeoutError:
                    what = awaited_for(self._supply, awaited[0], self._pod.node_name)
                    return _error(f"timed out after {seconds:g} s waiting for {what}")

    def _is_ready(self, claim: Claim) -> bool:
        return claim.bound and _volume(self._supply, claim) is not None

    def _subjects(self) -> set[Subject]:
        subjects: set[Subject] = {(Node, self._pod.node_name)}
        for claim in claims_of(self._cluster, self._pod):
            volume = _volume(self._supply, claim)
            subjects |= {
                (Claim, claim.key),
                (PersistentVolume, volume.name if volume else claim.spec.volume_name),
            }
        return subjects

    def _failure(self) -> Status | None:
        if problem := first_problem(self._cluster, self._pod):
            return Status.unresolvable(problem)
        node = self._cluster.get(Node, self._pod.node_name)
        if node is None:
            return _error(f'node "{self._pod.node_name}" was deleted')
        for key in claim_keys(self._pod):
            if problem := self._setback(self._cluster.all(Claim)[key], node):
                return _error(problem)
        return None

    def _setback(self, claim: Claim, node: Node) -> str | None:
        if volume := _volume(self._supply, claim):
            self._chosen[claim.key] = volume.name
            if volume.reaches(node):
                return None
            return f'the node affinity of persistentvolume "{volume.name}" does not match node "{node.name}"'
        if claim.spec.volume_name or self._supply.selected_node(claim) == node.name:
            return None
        if name := self._chosen.get(claim.key):
            return f'persistentvolume "{name}" is no longer there for persistentvolumeclaim "{claim.name}"'
        return (
            f'provisioning failed for PVC "{claim.name}": node "{node.name}" is no longer its selected node'
        )

    async def _write(self, claim: Claim) -> None:
        promise = self._supply.promises.get(claim.key)
        if promise is None or claim.spec.volume_name:
            return
        if volume := self._cluster.get(PersistentVolume, promise.volume):
            reference = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
            spec = {"claimRef": {"apiVersion": "v1", "kind": claim.kind.name, **reference}}
            # The annotation lets the controller free the volume again if the claim is bound to another.
            await self._patch(volume, {"pv.kubernetes.io/bound-by-controller": "yes"}, spec=spec)
        else:
            await self._patch(claim, {SELECTED_NODE: promise.node})

    async def _patch(self, target: Object, annotations: dict[str, str], **fields: Any) -> None:
        """The patch names the version that we read. If the server has a newer one, the watch will bring it."""
        version = target.metadata.resource_version
        if (type(target), target.key, version) in self._patched:
            return
        self._patched.add((type(target), target.key, version))
        metadata = {"resourceVersion": version, "annotations": annotations}
        try:
            await self._api.patch(type(target), target.key, {"metadata": metadata, **fields})
        except ApiError as error:
            if error.status not in (404, 409):
                raise


def _volume(supply: Supply, claim: Claim) -> PersistentVolume | None:
    if claim.spec.volume_name:
        return supply.cluster.get(PersistentVolume, claim.spec.volume_name)
    return supply.earmarked(claim)


def awaited_for(supply: Supply, claim: Claim, node_name: str) -> str:
    if volume := _volume(supply, claim):
        return f'persistentvolumeclaim "{claim.name}" to be bound to persistentvolume "{volume.name}"'
    return (
        f'the provisioner of storage class "{claim.class_name}" to make a volume '
        f'for persistentvolumeclaim "{claim.name}" on node "{node_name}"'
    )


def _error(reason: str) -> Status:
    return Status.error(f"binding volumes: {reason}")
