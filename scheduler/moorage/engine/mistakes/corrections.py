"""Corrects pods and templates as they come in, so that every plugin sees what was meant."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.engine.mistakes.names import Names
from moorage.engine.mistakes.reading import Mark, Reading, marks_of, read, that_matter
from moorage.framework.plugin import Plugin
from moorage.model.meta import keep_raw_json, raw_json
from moorage.model.pod import Pod
from moorage.model.workloads import Workload

Owner = tuple[str, str, str]  # Namespace, kind and name.


class Corrections:
    def __init__(self, plugins: Iterable[type[Plugin]]) -> None:
        self.names = Names(plugins)
        self.readings: dict[str, Reading] = {}  # Of the pods that have, or may have, a mistake.
        self._originals: dict[str, Pod] = {}  # The same pods, as they came.
        self._on_workloads: dict[Owner, list[Mark]] = {}  # What belongs in their templates.

    def of_pod(self, pod: Pod) -> Pod:
        metadata, names = pod.metadata, self.names
        inherited = self._inherited(pod) if self._on_workloads else None
        if (
            not inherited
            and names.fine_annotations(metadata.annotations)
            and names.fine_labels(metadata.labels)
        ):
            if self.readings:
                self.forget_pod(pod.key)
            return pod
        if not (marks := marks_of(names, metadata) + (inherited or [])):
            self.forget_pod(pod.key)
            return pod
        reading = self.readings[pod.key] = read(pod, marks)
        self._originals[pod.key] = pod
        if reading.pod is not pod:
            keep_raw_json(reading.pod, raw_json(pod))
        return reading.pod

    def original(self, pod: Pod) -> Pod:
        return self._originals.get(pod.key, pod)

    def forget_pod(self, key: str) -> None:
        self.readings.pop(key, None)
        self._originals.pop(key, None)

    def of_workload(self, workload: Workload) -> tuple[Workload, bool]:
        """With its template corrected, and whether its pods must be corrected anew."""
        is_revision = workload.controller is not None and workload.controller.kind == "Deployment"
        # A Deployment's annotations are copied to its ReplicaSets, and stay there once they are removed.
        own = (
            []
            if is_revision
            else marks_of(self.names, workload.metadata, f"{workload.kind.name} {workload.name}")
        )
        template = workload.spec.template
        own = own and that_matter(own, Pod(metadata=template.metadata))
        changed = self.note_marks(workload, own)
        if marks := marks_of(self.names, template.metadata) + own:
            template = replace(template, metadata=read(Pod(metadata=template.metadata), marks).pod.metadata)
            workload = replace(workload, spec=replace(workload.spec, template=template))
        return workload, changed

    def note_marks(self, workload: Workload, marks: list[Mark]) -> bool:
        owner = (workload.namespace, workload.kind.name, workload.name)
        former = self._on_workloads.pop(owner, [])
        if marks:
            self._on_workloads[owner] = marks
        return former != marks

    @property
    def any_on_workloads(self) -> bool:
        return bool(self._on_workloads)

    @staticmethod
    def pods_of(workload: Workload, pods: Iterable[Pod]) -> list[Pod]:
        """Those that inherit its marks, and perhaps a few more."""
        namespace, name = workload.namespace, workload.name
        here = (pod for pod in pods if pod.metadata.namespace == namespace)
        return [
            pod
            for pod in here
            if (owner := pod.controller) and name in (owner.name, owner.name.rpartition("-")[0])
        ]

    def _inherited(self, pod: Pod) -> list[Mark] | None:
        if (owner := pod.controller) is None:
            return None
        marks = self._on_workloads.get((pod.namespace, owner.kind, owner.name))
        if marks is None and owner.kind == "ReplicaSet":  # A Deployment names them after itself and a hash.
            return self._on_workloads.get((pod.namespace, "Deployment", owner.name.rpartition("-")[0]))
        return marks
