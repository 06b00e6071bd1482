"""The ConfigMaps in which each stable pod's node is remembered. docs/placing/stable-records.md gives the format."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from moorage import Api, Fields, Kind, Object, split_ordinal

LABEL, LABEL_VALUE = "moorage.dev/record", "stable-nodes"
NAME_PREFIX = "moorage-stable-"
DATA_KEY, NOTES_KEY = "record.json", "notes.json"
VERSION = 1
# Members to a record. With the longest names of pods and nodes that is half of the 1 MiB that one may hold.
BLOCK = 1000


class Record(Object):
    kind: ClassVar[Kind] = Kind("v1", "ConfigMap", "configmaps")
    data: dict[str, str] = {}


class Entry(Fields):
    """What is remembered of one pod name. All but `node` is stored apart, as its note."""

    node: str = ""
    first_pod: str = ""  # The UID of the pod whose binding made the tie, until a kubelet has accepted it.
    before: "Entry | None" = None  # What holds again if that pod never runs there.
    forgotten_pod: str | None = None  # Set by `forget`, to the UID of any pod that was bound then.
    node_gone_since: float | None = None
    absent_since: float | None = None  # Set only once a seat has outlasted `holdSeconds`.
    imported_at: int | None = (
        None  # So that an import is a change, even of a node that is remembered already.
    )


NOTHING = Entry()


class _Versioned(msgspec.Struct):
    version: int


class Content(_Versioned):
    """Of `record.json`, and of an export."""

    namespace: str
    nodes: dict[str, str]


class Unreadable(ValueError):
    pass


def record_name(pod_key: str) -> str:
    """The one record in which that pod belongs."""
    namespace, _, name = pod_key.partition("/")
    stem, ordinal = split_ordinal(name)
    return _name(namespace, stem, (ordinal or 0) // BLOCK)


@lru_cache(maxsize=1024)
def _name(namespace: str, stem: str, block: int) -> str:
    digest = hashlib.sha256(f"{namespace}/{stem}/{block}".encode()).hexdigest()
    return f"{NAME_PREFIX}{re.sub('[^a-z0-9]+', '-', f'{namespace}-{stem}')[:100]}-{digest[:16]}"


def is_record(config_map: Record) -> bool:
    """Its name tells as well as its label does, which can be lost."""
    return config_map.name.startswith(NAME_PREFIX) and (
        is_labelled(config_map) or DATA_KEY in config_map.data
    )


def is_labelled(record: Record) -> bool:
    return record.labels.get(LABEL) == LABEL_VALUE


def read(record: Record) -> dict[str, Entry]:
    """By the key of its pod."""
    text, part = record.data.get(DATA_KEY, ""), DATA_KEY
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise Unreadable(f"is of version {version}, and this release reads version {VERSION}")
        content, part = msgspec.json.decode(text, type=Content), NOTES_KEY
        notes = msgspec.json.decode(record.data.get(NOTES_KEY, "{}"), type=dict[str, Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(f"is damaged ({part}: {error})") from None
    # Whoever edits `nodes` alone, as an older release does, leaves notes that no longer apply.
    entries = {name: Entry(forgotten_pod=note.forgotten_pod) for name, note in notes.items()}
    for name, node in content.nodes.items():
        if node:
            entries[name] = replace(notes.get(name, NOTHING), node=node, forgotten_pod=None)
    by_key = {f"{content.namespace}/{name}": entry for name, entry in entries.items() if entry != NOTHING}
    if stray := next((key for key in by_key if record_name(key) != record.name), None):
        raise Unreadable(f"is damaged (pod {stray!a} does not belong in it)")
    return by_key


def manifest(name: str, namespace: str, entries: Mapping[str, Entry]) -> dict[str, Any]:
    by_name = {key.partition("/")[2]: entries[key] for key in sorted(entries)}
    nodes = {pod: entry.node for pod, entry in by_name.items() if entry.node}
    data = {
        DATA_KEY: msgspec.json.encode(Content(VERSION, next(iter(entries)).partition("/")[0], nodes)).decode()
    }
    if notes := {pod: note for pod, entry in by_name.items() if (note := replace(entry, node="")) != NOTHING}:
        data[NOTES_KEY] = msgspec.json.encode(notes).decode()
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": {LABEL: LABEL_VALUE}},
        "data": data,
    }


async def write(
    api: Api, namespace: str, name: str, record: Record | None, entries: Mapping[str, Entry]
) -> None:
    """Replaces `record`, the one that was read. It fails with 404 or 409 if another has written since."""
    if record is None:
        if entries:
            await api.create(Record, manifest(name, namespace, entries))
    elif entries:
        metadata = {"resourceVersion": record.metadata.resource_version, "labels": {LABEL: LABEL_VALUE}}
        data = {NOTES_KEY: None, **manifest(name, namespace, entries)["data"]}
        await api.patch(Record, record.key, {"metadata": metadata, "data": data})
    else:
        await api.delete(Record, record.key, uid=record.uid)
