"""Refuses what kubectl would: an unknown kind in one of Kubernetes' own groups, or a field that a kind lacks.

The kinds and their fields are those of the client library's models.
"""

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

import msgspec
from kubernetes_asyncio import client
from msgspec import Raw

from moorage.whatif.inputs.manifest import InputError, Manifest

_CONTAINER = re.compile(r"(list)\[(.*)\]|dict[(\[]str, (.*)[)\]]")
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.?(.*)`)?", re.DOTALL)


def fault_in(manifest: Manifest) -> InputError | None:
    group, _, version = manifest.api_version.rpartition("/")
    if "." in group and not (group.endswith(".k8s.io") and hasattr(client, f"{_title(group)}Api")):
        return None  # A custom resource.
    kinds = _kinds(group, version)
    if manifest.kind not in kinds:
        near = get_close_matches(manifest.kind.strip(" .").title(), kinds, n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        return manifest.error("kind", f"Kubernetes has no {manifest.kind} in {manifest.api_version}{hint}")
    shape = _shape(kinds[manifest.kind])
    try:
        if isinstance(manifest.body, Raw):
            msgspec.json.decode(manifest.body, type=shape)
        else:
            msgspec.convert(manifest.body, shape)
    except (ValueError, RecursionError) as error:
        if unknown := _UNKNOWN_FIELD.fullmatch(str(error)):
            return manifest.error(
                ".".join(filter(None, [unknown[2], unknown[1]])), "is no field of this kind"
            )
    return None  # A value of the wrong type is named when it is read.


def _title(group: str) -> str:
    return "".join(word.title() for word in group.removesuffix(".k8s.io").split(".")) or "Core"


@cache
def _kinds(group: str, version: str) -> dict[str, str]:
    """By kind, the name of its model. Those that the group's API can create are the ones that it has."""
    api = getattr(client, f"{_title(group)}{version.capitalize()}Api", None)
    made = {name.removeprefix("create_").removeprefix("namespaced_").replace("_", "") for name in dir(api)}
    found: dict[str, str] = {}
    for prefix in (version.capitalize(), _title(group) + version.capitalize()):
        models = (name for name in dir(client) if name.startswith(prefix))
        found |= {
            name.removeprefix(prefix): name for name in models if name.removeprefix(prefix).lower() in made
        }
    return found


@cache
def _shape(name: str) -> Any:
    """A type that takes any value in a field of the model, and no other field."""
    if match := _CONTAINER.fullmatch(name):
        inner = _shape(match[2] or match[3])
        return Any if inner is Any else (list[inner] if match[1] else dict[str, inner]) | None  # type: ignore[valid-type]
    model = getattr(client, name, None)
    if not hasattr(model, "openapi_types") or name.endswith("JSONSchemaProps"):  # That one holds itself.
        return Any
    assert model is not None
    fields = [(field, _shape(kind), None) for field, kind in model.openapi_types.items()]
    return msgspec.defstruct(name, fields, rename=model.attribute_map, forbid_unknown_fields=True) | None
