"""All that was given, one manifest for each object. A later one is applied over an earlier one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from moorage.cluster.budgets import Budget
from moorage.model.merge_patch import merged
from moorage.model.meta import Fields, Kind
from moorage.model.workloads import WORKLOADS
from moorage.whatif.inputs.manifest import Manifest
from moorage.whatif.inputs.templates import is_same_template

_SIZE = re.compile(
    r"replicas|(?!min|max)\w+Replicas|replicaCount|instances|size|members|nodes|shards|parallelism|count|numNodes"
)
_ONLY_DESCRIBE = ("CustomResourceDefinition",)  # Its schema names such fields, and sets none.


class Inventory:
    def __init__(self, kinds: Iterable[Kind], namespace: str) -> None:
        self._kinds = {kind[:2]: kind for kind in kinds}
        self._namespace = namespace
        self._manifests: dict[tuple[str, str, str], Manifest] = {}
        self._serial = count(1)
        self.passed_over: Counter[str] = Counter()
        self.making_pods: set[str] = (
            set()
        )  # Those of them that a change holds, with a size or a pod template.
        self.changed: set[tuple[str, str]] = set()  # The kind and key of each object that is no dump's.
        self.is_new_template: dict[tuple[str, str], bool] = {}  # Of the workloads that were given twice.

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
        if not manifest.stored:
            if kind == Budget.kind:
                _check_budget(manifest)
            self.changed.add(identity[1:])
            if earlier and identity[:2] in WORKLOADS:
                self._compare_templates(earlier, manifest)
            manifest = _applied(earlier, manifest) if earlier and earlier.stored else manifest
        self._manifests[identity] = manifest

    def _compare_templates(self, earlier: Manifest, edit: Manifest) -> None:
        was, now = (each.decode(_Templated).spec for each in (earlier, edit))
        is_fixed = earlier.stored and edit.api_version == "apps/v1" and was.selector
        if is_fixed and now.selector and not is_same_template(now.selector, was.selector):
            raise edit.error("spec.selector", "cannot be changed, and the API server would refuse it")
        before, after = was.template, now.template
        differs = after is not None and not is_same_template(after, before)
        self.is_new_template[edit.kind, edit.key] = differs or self.is_new_template.get(
            (edit.kind, edit.key), False
        )

    def _pass_over(self, manifest: Manifest) -> None:
        """A known kind under another version is named with it, since that may well be a mistake."""
        for api_version, name in self._kinds:
            if api_version == manifest.api_version and name.lower() == manifest.kind.strip(" .").lower():
                raise manifest.error("kind", f"did you mean {name}?")
        known = any(kind.name == manifest.kind for kind in self._kinds.values())
        name = f"{manifest.api_version} {manifest.kind}" if known else manifest.kind
        self.passed_over[name] += 1
        if (
            not manifest.stored
            and manifest.kind not in _ONLY_DESCRIBE
            and _makes_pods(manifest.fields().get("spec"))
        ):
            self.making_pods.add(name)


class _Spec(Fields):
    selector: dict[str, Any] | None = None
    template: dict[str, Any] | None = None


class _Templated(Fields):
    spec: _Spec = _Spec()


def _check_budget(manifest: Manifest) -> None:
    budget = manifest.decode(Budget)
    try:
        budget.must_stay(1)
    except ValueError as error:
        field = "minAvailable" if budget.spec.max_unavailable is None else "maxUnavailable"
        raise manifest.error(f"spec.{field}", str(error)) from None


def _makes_pods(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_makes_pods, value))
    return isinstance(value, dict) and any(
        (key == "containers" and isinstance(each, list))
        or (type(each) is int and _SIZE.fullmatch(key) is not None)
        or _makes_pods(each)
        for key, each in value.items()
    )


def _applied(stored: Manifest, edit: Manifest) -> Manifest:
    """What the edit leaves out stays: a pod's node, an autoscaler's replicas. A template is replaced whole."""
    changes = edit.fields()
    body = merged(stored.fields(), changes)
    if isinstance(spec := changes.get("spec"), dict) and "template" in spec:
        body["spec"] = {**body["spec"], "template": spec["template"]}
    return replace(stored, source=edit.source, body=body)
