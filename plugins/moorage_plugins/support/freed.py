"""What a change of an object gave back, noted by a watch for the hints of that same change.

A hint may be asked some steps after its event, so the note is kept on the event's own object.
"""

from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

from moorage import Object

T = TypeVar("T", bound=Hashable)


class Freed(Generic[T]):
    def __init__(self, what: str) -> None:
        self._attribute = f"_freed_{what}"

    def note(self, old: Object | None, new: Object | None, things: Iterable[T]) -> None:
        if freed := set(things):
            vars(new or old).setdefault(self._attribute, set()).update(freed)

    def by(self, old: Object | None, new: Object | None) -> Collection[T]:
        freed: Collection[T] = vars(new or old).get(self._attribute, ())
        return freed
