"""All that was given, one manifest for each object. A later one is applied over an earlier one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from moorage.model.meta import Kind
from moorage.whatif.manifest import Manifest, merged


class Inventory:
    def __init__(self, kinds: Iterable[Kind], namespace: str) -> None:
        self._kinds = {kind[:2]: kind for kind in kinds}
        self._namespace = namespace
        self._manifests: dict[tuple[str, str, str], Manifest] = {}
        self._serial = count(1)
        self.passed_over: Counter[str] = Counter()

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
        applied = earlier and earlier.stored and not manifest.stored
        self._manifests[identity] = _applied(earlier, manifest) if earlier and applied else manifest

    def _pass_over(self, manifest: Manifest) -> None:
        """A known kind under another version is named with it, since that may well be a mistake."""
        for api_version, name in self._kinds:
            if api_version == manifest.api_version and name.lower() == manifest.kind.strip(" .").lower():
                raise manifest.error("kind", f"did you mean {name}?")
        known = any(kind.name == manifest.kind for kind in self._kinds.values())
        self.passed_over[f"{manifest.api_version} {manifest.kind}" if known else manifest.kind] += 1


def _applied(stored: Manifest, edit: Manifest) -> Manifest:
    """What the edit leaves out stays: a pod's node, an autoscaler's replicas. A template is replaced whole."""
    changes = edit.fields()
    body = merged(stored.fields(), changes)
    if isinstance(spec := changes.get("spec"), dict) and "template" in spec:
        body["spec"] = {**body["spec"], "template": spec["template"]}
    return replace(stored, source=edit.source, body=body)
