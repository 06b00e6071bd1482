"""From files, folders and standard input to manifests."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from moorage.framework.documents import DocumentError, read_documents
from moorage.whatif.inputs.manifest import InputError, Manifest

MAX_BYTES = 2**30
SUFFIXES = (".yaml", ".yml", ".json")


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if str(path) == "-" or not path.is_dir():
            yield path
        elif found := sorted(each for each in path.rglob("*") if _is_manifest(each, path)):
            yield from found
        else:
            raise InputError(f"{path}: has no file that ends in {', '.join(SUFFIXES)}")


def read_file(path: Path) -> list[Manifest]:
    source, file = ("standard input", sys.stdin.buffer) if str(path) == "-" else (str(path), path)
    try:
        documents = read_documents(file, max_bytes=MAX_BYTES)
    except DocumentError as error:
        raise InputError(f"{source}: {error}") from None
    if not (manifests := list(_items(source, documents, "", ""))):
        raise InputError(f"{source}: there is no object in it")
    return manifests


def _is_manifest(path: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return path.suffix.lower() in SUFFIXES and not hidden and path.is_file()


def _items(source: str, items: list[Any], api_version: str, list_kind: str) -> Iterator[Manifest]:
    for number, item in enumerate(items, 1):
        where = f"{source}: {'item' if list_kind else 'document'} {number}"
        if isinstance(item, list):
            yield from _items(source, item, "", "List")
            continue
        manifest = Manifest.read(where, item, api_version, list_kind.removesuffix("List"))
        if not (manifest.kind and manifest.api_version):
            raise manifest.error("apiVersion" if manifest.kind else "kind", "is missing")
        if manifest.kind.endswith("List") and not manifest.name:
            inner = manifest.fields().get("items", [])
            if not isinstance(inner, list):
                raise manifest.error("items", "expected a list")
            yield from _items(source, inner, manifest.api_version, manifest.kind)
        else:
            manifest.source = source if manifest.name else where
            yield manifest
