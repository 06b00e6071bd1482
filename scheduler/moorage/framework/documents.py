"""Reads a file of YAML or JSON into plain values, within limits that keep it quick.

Neither the name of a file nor its first bytes choose the parser. It is read as JSON, and as YAML if that fails.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any, BinaryIO

import msgspec
import yaml

from moorage.framework.yaml_scalars import plain_key, plain_value
from moorage.model.meta import Fields

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_CHARACTERS = 10_000_000
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"
_TAG = "tag:yaml.org,2002:"
_SCALAR_TAGS = {
    None,
    "!",
    *(_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "binary")),
}
_NOT_SPACE = re.compile(r"\S")


class DocumentError(ValueError):
    """Says what is wrong and on which line. The caller adds the name of the file."""


class _List(Fields):
    api_version: str
    kind: str
    items: list[msgspec.Raw]


def read_documents(source: Path | BinaryIO, *, max_bytes: int) -> list[Any]:
    """Every document that is not empty. Keys are always text, and none may be repeated.

    The items of a Kubernetes list in JSON are left as `msgspec.Raw`, for the caller to decode into their types.
    That is how kubectl dumps a cluster, and plain values would take several times the time and the memory.
    """
    data = read_bytes(source, max_bytes)
    with suppress(ValueError, RecursionError):
        dump = msgspec.json.decode(data, type=_List)
        if dump.kind.endswith("List"):
            return [{"apiVersion": dump.api_version, "kind": dump.kind, "items": dump.items}]
    try:
        documents = _parse(data)
    except DocumentError:
        raise
    except RecursionError:
        raise DocumentError(_TOO_DEEP) from None
    except (ValueError, LookupError) as error:  # Such as `!!int many`, or in JSON a number of 5,000 digits.
        raise DocumentError(f"has a value that cannot be read: {error}") from None
    _check_depth(documents)
    return [document for document in documents if document is not None]


def read_bytes(source: Path | BinaryIO, max_bytes: int) -> bytes:
    too_large = DocumentError(f"is larger than the limit of {max_bytes:,} bytes")
    try:
        if not isinstance(source, Path):
            data = source.read(max_bytes + 1)
        elif source.stat().st_size > max_bytes:
            raise too_large
        else:
            with source.open("rb") as file:
                data = file.read(max_bytes + 1)  # A pipe has no size until it is read.
    except OSError as error:
        raise DocumentError(f"cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise too_large
    return data


def _parse(data: bytes) -> list[Any]:
    """JSON comes first, because YAML parsers refuse some of it, such as escaped surrogate pairs, and are slow."""
    try:
        return _json_documents(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        json_line, json_problem = 0, ""
    except json.JSONDecodeError as error:
        json_line = error.lineno
        json_problem = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
        if error.pos == len(error.doc) or error.msg.startswith("Unterminated"):
            # A bracket or a quote is still open at the end, which YAML does not allow either.
            raise DocumentError(f"{json_problem}; was the file cut short?") from None
    try:
        return _Loader(data).documents()
    except yaml.YAMLError as error:
        # The parser that read further has found the real fault.
        mark = getattr(error, "problem_mark", None)
        raise DocumentError(
            json_problem if mark and json_line > mark.line + 1 else _describe(error)
        ) from None


def _json_documents(text: str) -> list[Any]:
    """Several may follow one another, as two runs of kubectl print them."""
    decoder, documents, end = json.JSONDecoder(object_pairs_hook=_json_object), [], 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        documents.append(document)
    return documents


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise DocumentError(f"the key {key!r} appears twice in one object")
        result[key] = value
    return result


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_DEPTH + 1):
        nested = [
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        ]
        if not nested:
            return
        level = [value for values in nested for value in values]
    raise DocumentError(_TOO_DEEP)


def _describe(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return f"is not text in UTF-8 or UTF-16: {error.reason} at byte {error.position}"
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        problem = " ".join(filter(None, [error.problem, error.context]))
        if "nesting depth" in problem:  # The scanner reads ahead, and may meet its own limit first.
            return f"line {mark.line + 1}: {_TOO_DEEP}"
        if "cannot start any token" in problem:
            problem += " (indent with spaces, not tabs, and quote a value that starts with @, ` or %)"
        elif error.context == "while scanning an alias":
            problem += ' (write * in quotes: "*")'
        return f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML or JSON: {problem}"
    return f"is not valid YAML or JSON: {error}"


@dataclass(slots=True)
class _Collection:
    """A mapping or list whose end has not been read yet."""

    value: Any
    anchor: str | None = None
    values_before: int = 0  # How much of the file came before it, with aliases written out.
    characters_before: int = 0
    key: Any = None  # The event of the key whose value comes next.
    written: set[str] = field(default_factory=set)  # Its keys, less those that only a merge gave it.


class _Loader(yaml.CSafeLoader):
    """Reads as Kubernetes does.

    Values are built from the parser's events. PyYAML's own tree of nodes takes many times the time and the
    memory, and is built by a recursion in C that deep nesting crashes.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._anchored: dict[str, tuple[Any, int, int]] = {}  # Each value, with its values and characters.
        self._values = self._characters = 0  # Read so far, with aliases written out.
        self._aliased_values = self._aliased_characters = 0
        self._scalar = lru_cache(maxsize=4096)(self._read_scalar)

    def documents(self) -> list[Any]:
        documents: list[Any] = []
        stack = [_Collection(documents)]
        event: Any
        for event in iter(self.get_event, None):
            kind, parent = type(event), stack[-1]
            if parent.key is None and type(parent.value) is dict and kind is not yaml.MappingEndEvent:
                self._take_key(parent, event)
            elif kind is yaml.ScalarEvent:
                if event.tag not in _SCALAR_TAGS:
                    raise _at(event, f"the tag {event.tag} has no meaning here")
                self._values += 1
                self._characters += len(event.value)
                value = self._scalar(event.value, event.tag, event.implicit)
                if event.anchor:
                    self._anchored[event.anchor] = value, 1, len(event.value)
                _put(parent, value)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                stack.append(self._begin(event, len(stack)))
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                _put(stack[-2], self._end(stack.pop()))
            elif kind is yaml.AliasEvent:
                _put(parent, self._follow(event))
        return documents

    def _take_key(self, mapping: _Collection, event: Any) -> None:
        if type(event) is yaml.AliasEvent and isinstance(text := self._follow(event), str):
            event = yaml.ScalarEvent(None, None, (False, True), text, event.start_mark)
        if type(event) is not yaml.ScalarEvent:
            hint = "is this a template that has not been rendered?"
            raise _at(event, f"a key must be text, not a mapping or a list; {hint}")
        if event.value in mapping.written:
            raise _at(event, f"the key {event.value!r} appears twice in one mapping")
        if event.value != "<<":
            mapping.written.add(event.value)
        self._characters += len(event.value)
        if event.anchor:
            self._anchored[event.anchor] = event.value, 1, len(event.value)
        mapping.key = event

    def _begin(self, event: Any, depth: int) -> _Collection:
        is_mapping = type(event) is yaml.MappingStartEvent
        if depth > MAX_DEPTH:
            raise _at(event, _TOO_DEEP)
        if event.tag not in (None, "!", _TAG + ("map" if is_mapping else "seq")):
            raise _at(event, f"the tag {event.tag} has no meaning here")
        self._anchored.pop(event.anchor, None)
        self._values += 1
        return _Collection({} if is_mapping else [], event.anchor, self._values - 1, self._characters)

    def _end(self, ended: _Collection) -> Any:
        if ended.anchor:
            size = self._values - ended.values_before, self._characters - ended.characters_before
            self._anchored[ended.anchor] = ended.value, *size
        return ended.value

    def _follow(self, event: Any) -> Any:
        if event.anchor not in self._anchored:
            raise _at(event, f"the alias *{event.anchor} names no value that ends before it")
        value, values, characters = self._anchored[event.anchor]
        self._values += values
        self._characters += characters
        self._aliased_values += values
        self._aliased_characters += characters
        if self._aliased_characters > MAX_ALIASED_CHARACTERS:
            raise _at(event, f"aliases stand for more than {MAX_ALIASED_CHARACTERS:,} characters")
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise _at(event, f"aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _read_scalar(self, text: str, tag: str | None, implicit: tuple[bool, bool]) -> Any:
        name = (tag or "").removeprefix(_TAG)
        if name not in ("int", "float", "bool", "null") and not (implicit[0] and not tag):
            return text
        value = plain_value(text)
        if name and isinstance(value, str):
            raise ValueError(f"{text[:40]!r} is no {name}")
        return value


def _put(parent: _Collection, value: Any) -> None:
    key, parent.key = parent.key, None
    if key is None:
        parent.value.append(value)
    elif key.value == "<<" and key.implicit[0]:
        others = value if type(value) is list else [value]
        if any(type(each) is not dict for each in others):
            raise _at(key, "<< takes a mapping, or a list of mappings")
        for other in reversed(others):  # As in kubectl, a merge overrides the keys before it.
            parent.value.update(other)
    else:
        parent.value[plain_key(key.value) if key.implicit[0] else intern(key.value)] = value


def _at(event: Any, problem: str) -> DocumentError:
    return DocumentError(f"line {event.start_mark.line + 1}: {problem}")
