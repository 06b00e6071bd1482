"""Takes manifests as the API server would, and shows them to the engine as its watches would."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.cluster.watch import Watch
from moorage.engine.engine import Engine
from moorage.model.label_query import parse_selector
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.model.pod_spec import PodStatus
from moorage.model.selectors import Selector
from moorage.whatif.inventory import Inventory
from moorage.whatif.manifest import CLUSTER, Manifest
from moorage.whatif.standins.admission import Admission
from moorage.whatif.standins.objects import NodeCapacity, StandInNamespace

T = TypeVar("T", bound=Object)

NAME_LABEL = "kubernetes.io/metadata.name"


class StandInServer:
    def __init__(self, engine: Engine, watches: list[Watch[Any]], inventory: Inventory) -> None:
        self.engine = engine
        self.manifests: dict[str, Manifest] = {}  # Of each pod, by key.
        self._admission = Admission(inventory)
        self._serial = count(1)
        self._namespaces = {each.name for each in inventory.of(StandInNamespace.kind)}
        # Plugins may each have a type of their own for one kind.
        self._types: dict[tuple[str, str], list[tuple[Watch[Any], Selector]]] = defaultdict(list)
        for watch in watches:
            if watch.kind is not Pod:
                self._types[watch.kind.kind[:2]].append((watch, parse_selector(watch.label_selector)))

    def apply(self, manifest: Manifest) -> None:
        """Create or replace any object. For the engine's own view of a pod there is `create_pod`."""
        self._ensure_namespace(manifest)
        for watch, selector in self._types[manifest.api_version, manifest.kind]:
            if manifest.source == CLUSTER and watch.namespace not in ("", manifest.namespace):
                continue  # It was listed for another watch of its kind.
            if not selector.requirements or selector.matches(manifest.decode(Object).labels):
                self._upsert(_filled(self.decode(manifest, watch.kind), manifest), manifest)

    def create_pod(self, manifest: Manifest, seconds_ago: float = 0) -> Pod:
        pod = self.decode(manifest, Pod, seconds_ago)
        if manifest.stored:
            self._admission.learn_from(pod)
        else:
            try:
                pod = self._admission.admit(pod, manifest)
            except ValueError as error:
                manifest.check_amounts()
                raise manifest.error("", str(error)) from None
        self.apply(manifest)
        self.manifests[pod.key] = manifest
        return self._offer(pod)

    def recreate(self, pod: Pod) -> Pod:
        """The pod that takes the place of a deleted one. It keeps the name, which tells the reader most."""
        annotations = {key: value for key, value in pod.annotations.items() if key != DECISION_ANNOTATION}
        metadata = replace(
            pod.metadata, uid=self._new_uid(), annotations=annotations, creation_timestamp=self._time(0)
        )
        return self._offer(Pod(metadata=metadata, spec=replace(pod.spec, node_name=""), status=PodStatus()))

    def delete(self, api_version: str, kind: str, key: str) -> None:
        if (api_version, kind) == Pod.kind[:2]:
            self.engine.delete(Pod, key)
        for watch, _ in self._types[api_version, kind]:
            self.engine.delete(watch.kind, key)

    def decode(self, manifest: Manifest, kind: type[T], seconds_ago: float = 0) -> T:
        decoded = manifest.decode(kind)
        if manifest.stored and decoded.namespace == manifest.namespace:
            return decoded
        manifest.uid = manifest.uid or self._new_uid()
        metadata = replace(
            decoded.metadata,
            name=manifest.name,
            namespace=manifest.namespace,
            uid=manifest.uid,
            creation_timestamp=decoded.metadata.creation_timestamp or self._time(seconds_ago),
        )
        return replace(decoded, metadata=metadata)

    def _offer(self, pod: Pod) -> Pod:
        if not pod.node_name and pod.spec.scheduler_name not in self.engine.profiles:
            pod = replace(pod, spec=replace(pod.spec, scheduler_name=next(iter(self.engine.profiles))))
        self._upsert(pod, self.manifests[pod.key])
        return pod

    def _upsert(self, new: Object, manifest: Manifest) -> None:
        try:
            self.engine.upsert(new)
        except ValueError as error:
            manifest.check_amounts()
            raise manifest.error("", str(error)) from None

    def _ensure_namespace(self, manifest: Manifest) -> None:
        if manifest.namespace and manifest.namespace not in self._namespaces:
            self._namespaces.add(manifest.namespace)
            self.apply(Manifest(manifest.source, {}, "v1", "Namespace", manifest.namespace))

    def _new_uid(self) -> str:
        return f"simulated-{next(self._serial)}"

    def _time(self, seconds_ago: float) -> datetime:
        return datetime.fromtimestamp(int(self.engine.now - seconds_ago), UTC)


def _filled(new: Object, manifest: Manifest) -> Object:
    if isinstance(new, Node) and not new.status.allocatable:
        capacity = manifest.decode(NodeCapacity).status.capacity
        return replace(new, status=replace(new.status, allocatable=capacity))
    if new.kind[:2] == StandInNamespace.kind[:2]:
        return replace(new, metadata=replace(new.metadata, labels={**new.labels, NAME_LABEL: new.name}))
    return new
