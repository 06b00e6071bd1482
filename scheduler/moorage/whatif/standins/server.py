"""Takes manifests as the API server would, and shows them to the engine as its watches would."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.cluster.watch import Watch
from moorage.engine.engine import Engine
from moorage.engine.mistakes.ignored import DEFAULT_SCHEDULER, OPT_IN, why_ignored
from moorage.model.label_query import parse_selector
from moorage.model.meta import Object
from moorage.model.node import Node
from moorage.model.pod import DECISION_ANNOTATION, Pod
from moorage.model.pod_spec import PodStatus
from moorage.model.selectors import Selector
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import CLUSTER, Manifest
from moorage.whatif.standins.admission import Admission
from moorage.whatif.standins.limits import Limits
from moorage.whatif.standins.objects import NodeCapacity, StandInNamespace

T = TypeVar("T", bound=Object)

NAME_LABEL = "kubernetes.io/metadata.name"


class IgnoredPod(NamedTuple):
    """It has no node, asks for our rules, and names another scheduler."""

    pod: Pod
    why: str
    is_new: bool


class StandInServer:
    def __init__(self, engine: Engine, watches: list[Watch[Any]], inventory: Inventory) -> None:
        self.engine = engine
        self.manifests: dict[str, Manifest] = {}  # Of each pod, by key.
        self.ignored: list[IgnoredPod] = []
        self._admission = Admission(inventory)
        self.limits = Limits(inventory)
        self._opted_in = {
            each.name
            for each in inventory.of(StandInNamespace.kind)
            if each.decode(Object).labels.get(OPT_IN) == "true"
        }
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

    def admitted(self, manifest: Manifest, seconds_ago: float = 0) -> Pod:
        """The pod as the server would store it."""
        pod = self.decode(manifest, Pod, seconds_ago)
        try:
            if not manifest.stored:
                pod = self._admission.admit(pod, manifest)
                _ = pod.requests
        except ValueError as error:
            manifest.check_amounts()
            raise manifest.error("", str(error)) from None
        return pod

    def create_pod(self, pod: Pod, manifest: Manifest) -> Pod:
        if manifest.stored:
            self._admission.learn_from(pod)
        self.apply(manifest)
        self.manifests[pod.key] = manifest
        return self._offer(pod, is_new=not manifest.stored)

    def recreate(self, pod: Pod) -> Pod:
        """The pod that takes the place of a deleted one. It keeps the name, which tells the reader most."""
        annotations = {key: value for key, value in pod.annotations.items() if key != DECISION_ANNOTATION}
        metadata = replace(
            pod.metadata, uid=self._new_uid(), annotations=annotations, creation_timestamp=self._time(0)
        )
        return self._offer(
            Pod(metadata=metadata, spec=replace(pod.spec, node_name=""), status=PodStatus()), is_new=True
        )

    def delete(self, api_version: str, kind: str, key: str) -> None:
        if (api_version, kind) == Pod.kind[:2]:
            self.limits.count_pod(self.engine.cluster.all(Pod)[key], -1)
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

    def _offer(self, pod: Pod, is_new: bool) -> Pod:
        """The first profile stands in for any other scheduler."""
        self._upsert(pod, self.manifests[pod.key])
        self.limits.count_pod(pod, 1)
        if pod.node_name or pod.spec.scheduler_name in self.engine.profiles:
            return pod
        corrected = self.engine.cluster.all(Pod)[pod.key]
        opted_in = (
            pod.namespace in self._opted_in
            and pod.spec.scheduler_name == DEFAULT_SCHEDULER
            and pod.labels.get(OPT_IN) != "false"
        )
        if (why := why_ignored(corrected, self.engine.profiles)) and not (is_new and opted_in):
            self.ignored.append(IgnoredPod(corrected, why, is_new))
        pod = replace(pod, spec=replace(pod.spec, scheduler_name=next(iter(self.engine.profiles))))
        self.engine.upsert(pod)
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
