"""Reads the YAML or JSON that people write into plain JSON values, within limits that keep it quick."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"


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
        return [json.loads(data, object_pairs_hook=_json_object)]
    except (json.JSONDecodeError, UnicodeDecodeError):
        _check_events(yaml.parse(data, _Loader))
        return list(yaml.load_all(data, _Loader))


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


class _Loader(yaml.CSafeLoader):
    """Reads as Kubernetes does: keys, dates and times of day stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise DocumentError(f"line {node.start_mark.line + 1}: expected a mapping")
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(self.construct_scalar(node))

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        if ":" in (text := self.construct_text(node)):  # YAML 1.1 reads 12:30 in base 60.
            return text
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


@dataclass
class _Collection:
    """A mapping or list whose end has not been read yet."""

    anchor: str | None = None
    is_mapping: bool = False
    keys: set[str] = field(default_factory=set)
    children: int = 0
    size: int = 1  # In values, with aliases written out.

    def add(self, event: Any, size: int) -> None:
        if self.is_mapping and self.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
            if event.value in self.keys:
                raise _at(event, f"the key {event.value!r} appears twice in one mapping")
            self.keys.add(event.value)
        self.children += 1
        self.size += size


def _check_events(events: Iterable[Any]) -> None:
    """Runs before anything is built, since building recurses in C and writes merged aliases out."""
    stack = [_Collection()]
    sizes: dict[str | None, int] = {}
    aliased = 0
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
            stack[-1].add(event, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise _at(event, _TOO_DEEP)
            sizes.pop(event.anchor, None)
            stack.append(_Collection(event.anchor, isinstance(event, yaml.MappingStartEvent)))
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            sizes[ended.anchor] = ended.size
            stack[-1].add(event, ended.size)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise _at(event, f"the alias *{event.anchor} names no value that ends before it")
            aliased += sizes[event.anchor]
            if aliased > MAX_ALIASED_VALUES:
                raise _at(event, f"aliases stand for more than {MAX_ALIASED_VALUES:,} values")
            stack[-1].add(event, sizes[event.anchor])


def _at(event: Any, problem: str) -> DocumentError:
    return DocumentError(f"line {event.start_mark.line + 1}: {problem}")
