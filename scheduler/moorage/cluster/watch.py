"""A plugin's request that a kind be listed and watched."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

from moorage.model.meta import Object
from moorage.model.pod import Pod

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class Watch(Generic[T]):
    """A kind to keep in the cluster state. `changed(old, new)` hears of every change, before any hint."""

    kind: type[T]
    changed: Callable[[T | None, T | None], None] | None = None
    _: KW_ONLY
    namespace: str = ""
    label_selector: str = ""
    # Which pods wait while the kind cannot be listed. Without it all do, and the scheduler does not start.
    needed_by: Callable[[Pod], bool] | None = None
