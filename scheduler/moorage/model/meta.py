"""What all API objects share: metadata, and where their kind lives on the server."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, dataclass_transform

import msgspec

V = TypeVar("V")


# Tells type checkers what subclasses inherit.
@dataclass_transform(frozen_default=True, kw_only_default=True)
class Fields(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Part of an API object. Declare the fields that you read, in snake case; the rest is never decoded."""


class cached(Generic[V]):
    """`functools.cached_property` without the lock, which in Python 3.11 costs more than most values do."""

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute, self._name = compute, compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> V:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


class Kind(NamedTuple):
    """Where objects of one type live on the API server."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Fields):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(Fields, dict=True):
    """An API object. Subclass it and set `kind` to watch anything, custom resources included."""

    kind: ClassVar[Kind]
    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @cached
    def key(self) -> str:
        """`namespace/name`, or the name alone for a kind without namespaces."""
        return key_of(self.metadata.namespace, self.metadata.name)

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @cached
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None


def keep_raw_json(obj: Object, text: bytes) -> None:
    """Extenders are sent whole objects, of which the model decodes only a part."""
    vars(obj)["_raw"] = text


def raw_json(obj: Object) -> bytes:
    text: bytes = vars(obj).get("_raw") or msgspec.json.encode(obj)
    return text


def key_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
