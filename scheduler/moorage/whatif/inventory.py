"""All that was given, one manifest for each object. A later one is applied over an earlier one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from moorage.model.merge_patch import merged
from moorage.model.meta import Fields, Kind
from moorage.model.workloads import WORKLOADS
from moorage.whatif.manifest import Manifest


class Inventory:
    def __init__(self, kinds: Iterable[Kind], namespace: str) -> None:
        self._kinds = {kind[:2]: kind for kind in kinds}
        self._namespace = namespace
        self._manifests: dict[tuple[str, str, str], Manifest] = {}
        self._serial = count(1)
        self.passed_over: Counter[str] = Counter()
        # Stored workloads that a file gives a template or fewer replicas.
        self.not_rolled_out: list[str] = []

    def __iter__(self) -> Iterator[Manifest]:
        return iter(self._manifests.values())

    def of(self, *kinds: Kind) -> list[Manifest]:
        wanted = {kind[:2] for kind in kinds}
        return [each for each in self if (each.api_version, each.kind) in wanted]

    def add(self, manifest: Manifest) -> None:
        kind = self._kinds.get((manifest.api_version, manifest.kind))
        if kind is None:
            self._pass_over(manifest)
            return
        if not (manifest.name or manifest.generate_name):
            raise manifest.error("metadata.name", "is missing")
        manifest.name = manifest.name or f"{manifest.generate_name}{next(self._serial):05}"
        manifest.namespace = (manifest.namespace or self._namespace) if kind.namespaced else ""
        identity = (manifest.api_version, manifest.kind, manifest.key)
        earlier = self._manifests.get(identity)
        if earlier and earlier.stored and not manifest.stored:
            if _affects_running_pods(earlier, manifest):
                self.not_rolled_out.append(f"{manifest.kind} {manifest.key}")
            manifest = _applied(earlier, manifest)
        self._manifests[identity] = manifest

    def _pass_over(self, manifest: Manifest) -> None:
        """A known kind under another version is named with it, since that may well be a mistake."""
        for api_version, name in self._kinds:
            if api_version == manifest.api_version and name.lower() == manifest.kind.strip(" .").lower():
                raise manifest.error("kind", f"did you mean {name}?")
        known = any(kind.name == manifest.kind for kind in self._kinds.values())
        self.passed_over[f"{manifest.api_version} {manifest.kind}" if known else manifest.kind] += 1


class _Spec(Fields):
    replicas: int | None = None
    template: Fields | None = None


class _Sized(Fields):
    spec: _Spec = _Spec()


def _affects_running_pods(stored: Manifest, edit: Manifest) -> bool:
    """The server fills a stored template in, so a file's cannot be told to be the same."""
    if (edit.api_version, edit.kind) not in WORKLOADS:
        return False
    before, after = stored.decode(_Sized).spec, edit.decode(_Sized).spec
    return after.template is not None or (
        after.replicas is not None and after.replicas < (before.replicas or 0)
    )


def _applied(stored: Manifest, edit: Manifest) -> Manifest:
    """What the edit leaves out stays: a pod's node, an autoscaler's replicas. A template is replaced whole."""
    changes = edit.fields()
    body = merged(stored.fields(), changes)
    if isinstance(spec := changes.get("spec"), dict) and "template" in spec:
        body["spec"] = {**body["spec"], "template": spec["template"]}
    return replace(stored, source=edit.source, body=body)
