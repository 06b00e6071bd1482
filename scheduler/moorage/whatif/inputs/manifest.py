"""One object as it was given, which is decoded only as far as it is needed, and errors that name its fields."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from moorage.framework.config.decode import reword
from moorage.framework.documents import MAX_DEPTH
from moorage.model.meta import Fields, key_of
from moorage.model.quantity import thousandths

T = TypeVar("T")

CLUSTER = "the cluster"  # As a source.
_AMOUNTS = {"requests", "limits", "allocatable", "capacity", "overhead", "podFixed", "hard"}
_AMOUNTS |= {"default", "defaultRequest", "min", "max"}  # Of a LimitRange.
_FREE_FORM = {"metadata", "selector", "nodeSelector", "volumeAttributes", "matchLabels"}


class InputError(Exception):
    """Its text is ready to print."""


class _Name(Fields):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _TypeAndName(Fields):
    api_version: str = ""
    kind: str = ""
    metadata: _Name = _Name()


@dataclass(slots=True)
class Manifest:
    source: str
    body: Raw | dict[str, Any]  # Never changed in place: aliases and templates share its parts.
    api_version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generate_name: str = ""
    stored: bool = False  # An API server has had it, and has filled it in.
    maker: "Manifest | None" = None  # The object from whose template it was made.
    template: str = ""  # The path of that template.

    @classmethod
    def read(
        cls, source: str, body: Raw | dict[str, Any], api_version: str = "", kind: str = ""
    ) -> "Manifest":
        """The items of a list such as PodList do not repeat their kind."""
        header = cls(source, body).decode(_TypeAndName)
        named = header.metadata
        return cls(
            source,
            body,
            header.api_version or api_version,
            header.kind or kind,
            named.name,
            named.namespace,
            named.uid,
            named.generate_name,
            stored=bool(named.uid and named.resource_version),
        )

    def make(self, api_version: str, kind: str, name: str, body: dict[str, Any], template: str) -> "Manifest":
        """An object made from one of its templates, whose faults are reported as this one's."""
        path = f"{self.template}{template}."
        maker = self.maker or self
        return Manifest(
            self.source, body, api_version, kind, name, self.namespace, maker=maker, template=path
        )

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)

    def fields(self) -> dict[str, Any]:
        """All of it. A null field is one that was left out, and 3.0 is 3."""
        try:
            fields = _tidied(msgspec.json.decode(self.body) if isinstance(self.body, Raw) else self.body)
        except RecursionError:
            raise self.error("", f"values are nested more than {MAX_DEPTH} levels deep") from None
        except ValueError as error:
            raise self.error("", f"cannot be read: {error}") from None
        if not isinstance(fields, dict):
            raise self.error("", "is not a Kubernetes object")
        return fields

    def decode(self, target: type[T]) -> T:
        try:
            if isinstance(self.body, Raw):
                return msgspec.json.decode(self.body, type=target)
            return msgspec.convert(self.body, target)
        except (ValueError, RecursionError):
            fields = self.fields()  # Nulls are rare, so only now is it worth looking for them.
        try:
            return msgspec.convert(fields, target)
        except ValueError as error:
            raise self.error(*_locate(str(error), fields)) from None

    def check_amounts(self) -> None:
        for path, value in _amounts(self.fields(), ""):
            try:
                thousandths(value if isinstance(value, int | float) else str(value))
            except ValueError as error:
                raise self.error(path.lstrip("."), str(error)) from None

    def error(self, path: str, problem: str) -> InputError:
        named = self.maker or self
        parts = [self.source, f"{named.kind} {named.key}".strip(), f"{self.template}{path}".rstrip(".")]
        return InputError(": ".join([*filter(None, parts), problem[:500]]))


def _tidied(value: Any) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) is dict:
        return {key: _tidied(each) for key, each in value.items() if each is not None}
    return [_tidied(each) for each in value if each is not None] if type(value) is list else value


def _amounts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if type(value) is list:
        for index, each in enumerate(value):
            yield from _amounts(each, f"{path}[{index}]")
    elif type(value) is dict:
        for key, each in value.items():
            if key in _AMOUNTS and type(each) is dict and "podFixed" not in each:
                yield from ((f"{path}.{key}.{name}", amount) for name, amount in each.items())
            elif key not in _FREE_FORM:
                yield from _amounts(each, f"{path}.{key}")


def _locate(message: str, fields: Any) -> tuple[str, str]:
    """The path and the problem. msgspec leaves out the key of a mapping, so that is looked for here."""
    problem, _, path = message.partition(" - at `$")
    path, got = path.rstrip("`"), problem.rpartition("got `")[2].rstrip("`")
    if path.endswith("[...]") and path.count("[...]") == 1:
        path = path.removesuffix("[...]")
        for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
            fields = fields[name or int(index)]
        wanted = {"object": "dict", "array": "list"}.get(got, got)
        path += next((f".{key}" for key, value in fields.items() if type(value).__name__ == wanted), "")
    quote = problem.startswith("Expected `str`") and got in ("int", "float", "bool")
    return path.lstrip("."), reword(problem) + ("; put it in quotes" if quote else "")
