"""A wish to follow a kind of object."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

from moorage.model.meta import Object

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class Watch(Generic[T]):
    """A kind to keep in the cluster state. `changed(old, new)` hears of every change, before any hint."""

    kind: type[T]
    changed: Callable[[T | None, T | None], None] | None = None
    _: KW_ONLY
    namespace: str = ""
    label_selector: str = ""
