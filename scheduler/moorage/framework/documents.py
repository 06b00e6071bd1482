"""Reads the YAML or JSON that people write into plain JSON values, within limits that keep it quick."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"
_SURELY_JSON = 65_536  # A fault after this much sound JSON is not worth the slow look of a YAML parser.
_TAG = "tag:yaml.org,2002:"
_SCALAR_TAGS = {
    None,
    "!",
    *(_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "binary")),
}
_SPACE = re.compile(r"\s*")


class DocumentError(ValueError):
    """Says what is wrong and on which line. The caller adds the name of the file."""


def read_documents(path: Path, *, max_bytes: int) -> list[Any]:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise DocumentError(f"cannot be read: {error.strerror}") from None
    return parse_documents(data, max_bytes=max_bytes)


def parse_documents(data: bytes, *, max_bytes: int) -> list[Any]:
    """Every document that is not empty. Keys are always text, and none may be repeated."""
    if len(data) > max_bytes:
        raise DocumentError(f"is larger than the limit of {max_bytes:,} bytes")
    try:
        documents = _parse(data)
    except DocumentError:
        raise
    except RecursionError:
        raise DocumentError(_TOO_DEEP) from None
    except yaml.YAMLError as error:
        raise DocumentError(_describe(error)) from None
    except (ValueError, LookupError) as error:  # Such as `!!int many`, or a number of 5,000 digits.
        raise DocumentError(f"has a value that cannot be read: {error}") from None
    _check_depth(documents)
    return [document for document in documents if document is not None]


def _parse(data: bytes) -> list[Any]:
    try:
        # YAML parsers refuse some JSON, such as escaped surrogate pairs, and are far slower.
        return _json_documents(data)
    except json.JSONDecodeError as error:
        if error.pos > _SURELY_JSON and not error.doc.startswith(("---", "#"), error.pos):
            where = f"line {error.lineno}, column {error.colno}"
            raise DocumentError(f"{where}: not valid JSON: {error.msg}") from None
    except UnicodeDecodeError:
        pass
    return _Loader(data).documents()


def _json_documents(data: bytes) -> list[Any]:
    """Several may follow one another, as two runs of kubectl print them."""
    try:
        return [json.loads(data, object_pairs_hook=_json_object)]
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or error.doc[error.pos] != "{":
            raise
        text = error.doc
    decoder, documents, end = json.JSONDecoder(object_pairs_hook=_json_object), [], 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        document, end = decoder.raw_decode(text, space.end())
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
    begun_at: int = 0  # How many values came before it, with aliases written out.
    key: Any = None  # The event of the key whose value comes next.
    merged: list[dict[str, Any]] = field(default_factory=list)


class _Loader(yaml.CSafeLoader):
    """Reads as Kubernetes does: keys, dates and times of day stay text.

    Values are built from the parser's events. PyYAML's own tree of nodes takes many times the time and the
    memory, and is built by a recursion in C that deep nesting crashes.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._anchored: dict[str, tuple[Any, int]] = {}  # Each value, and how many values it stands for.
        self._count = self._aliased = 0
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
                self._count += 1
                value = self._scalar(event.value, event.tag, event.implicit)
                if event.anchor:
                    self._anchored[event.anchor] = value, 1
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
        if event.value in mapping.value:
            raise _at(event, f"the key {event.value!r} appears twice in one mapping")
        if event.anchor:
            self._anchored[event.anchor] = event.value, 1
        mapping.key = event

    def _begin(self, event: Any, depth: int) -> _Collection:
        is_mapping = type(event) is yaml.MappingStartEvent
        if depth > MAX_DEPTH:
            raise _at(event, _TOO_DEEP)
        if event.tag not in (None, "!", _TAG + ("map" if is_mapping else "seq")):
            raise _at(event, f"the tag {event.tag} has no meaning here")
        self._anchored.pop(event.anchor, None)
        self._count += 1
        return _Collection({} if is_mapping else [], event.anchor, self._count - 1)

    def _end(self, ended: _Collection) -> Any:
        for other in ended.merged:
            for key, value in other.items():
                ended.value.setdefault(key, value)
        if ended.anchor:
            self._anchored[ended.anchor] = ended.value, self._count - ended.begun_at
        return ended.value

    def _follow(self, event: Any) -> Any:
        if event.anchor not in self._anchored:
            raise _at(event, f"the alias *{event.anchor} names no value that ends before it")
        value, size = self._anchored[event.anchor]
        self._count += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _at(event, f"aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _read_scalar(self, text: str, tag: str | None, implicit: tuple[bool, bool]) -> Any:
        if tag in (None, "!"):
            tag = self.resolve(yaml.ScalarNode, text, implicit)  # type: ignore[no-untyped-call]
        name = str(tag).removeprefix(_TAG)
        if name not in ("int", "float", "bool", "null"):
            return text
        if name in ("int", "float") and ":" in text:  # YAML 1.1 reads 12:30 in base 60.
            return text
        return self.yaml_constructors[tag](self, yaml.ScalarNode(str(tag), text))


def _put(parent: _Collection, value: Any) -> None:
    key, parent.key = parent.key, None
    if key is None:
        parent.value.append(value)
    elif key.value == "<<" and key.implicit[0]:
        others = value if type(value) is list else [value]
        if any(type(each) is not dict for each in others):
            raise _at(key, "<< takes a mapping, or a list of mappings")
        parent.merged += others
    else:
        parent.value[intern(key.value)] = value


def _at(event: Any, problem: str) -> DocumentError:
    return DocumentError(f"line {event.start_mark.line + 1}: {problem}")
