"""The ConfigMaps in which each stable pod's node is remembered. docs/placing/stable-records.md gives the format."""

import hashlib
import re
from typing import Any, ClassVar

import msgspec

from moorage import Kind, Object, split_ordinal

LABEL, LABEL_VALUE = "moorage.dev/record", "stable-nodes"
DATA_KEY = "record.json"
VERSION = 1
# Members to a record. With the longest names of pods and nodes that is half of the 1 MiB that one may hold.
BLOCK = 1000


class Record(Object):
    kind: ClassVar[Kind] = Kind("v1", "ConfigMap", "configmaps")
    data: dict[str, str] = {}


class _Versioned(msgspec.Struct):
    version: int


class _Content(_Versioned):
    namespace: str
    nodes: dict[str, str]


class Unreadable(ValueError):
    pass


def record_name(pod_key: str) -> str:
    """The one record in which that pod belongs."""
    namespace, _, name = pod_key.partition("/")
    stem, ordinal = split_ordinal(name)
    digest = hashlib.sha256(f"{namespace}/{stem}/{(ordinal or 0) // BLOCK}".encode()).hexdigest()
    return f"moorage-stable-{re.sub('[^a-z0-9]+', '-', f'{namespace}-{stem}')[:100]}-{digest[:16]}"


def read(record: Record) -> dict[str, str]:
    """Each node's name, by the key of its pod."""
    text = record.data.get(DATA_KEY, "")
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise Unreadable(f"is of version {version}, and this release reads version {VERSION}")
        content = msgspec.json.decode(text, type=_Content)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(f"is damaged ({DATA_KEY}: {error})") from None
    nodes = {f"{content.namespace}/{name}": node for name, node in content.nodes.items()}
    if stray := next((key for key in nodes if record_name(key) != record.name), None):
        raise Unreadable(f"is damaged (pod {stray!a} does not belong in it)")
    return nodes


def manifest(name: str, namespace: str, nodes: dict[str, str]) -> dict[str, Any]:
    by_name = {key.partition("/")[2]: node for key, node in sorted(nodes.items())}
    content = _Content(VERSION, next(iter(nodes)).partition("/")[0], by_name)
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": {LABEL: LABEL_VALUE}},
        "data": {DATA_KEY: msgspec.json.encode(content).decode()},
    }
