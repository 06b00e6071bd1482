"""Which node each stable pod was last seen on: what the records say, and what they have yet to be told."""

from collections.abc import Callable, Iterator

from moorage import Index
from moorage_plugins.stable_scheduling.node_records import Record, Unreadable, read, record_name


class NodeMemory(Index):
    """A record counts as stored only once the watch shows it, even after our own write, so the two cannot race."""

    def __init__(self) -> None:
        self.on_unsaved: Callable[[], None] | None = None  # Set by the one task that writes the records.
        self.records: dict[str, Record] = {}
        self.unreadable: dict[str, str] = {}  # Why, by the record's name. Such a record is never written.
        self._stored: dict[str, dict[str, str]] = {}
        self._unsaved: dict[str, dict[str, str]] = {}  # By record. The node is "" for a pod to be forgotten.

    def node_of(self, key: str) -> str:
        name = record_name(key)
        return self._unsaved.get(name, {}).get(key, self._stored.get(name, {}).get(key, ""))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for name in self._stored.keys() | self._unsaved.keys():
            yield from self.content(name).items()

    def content(self, name: str) -> dict[str, str]:
        """What that record should hold."""
        merged = self._stored.get(name, {}) | self._unsaved.get(name, {})
        return {key: node for key, node in merged.items() if node}

    def unsaved(self) -> list[str]:
        """The names of the records that are behind."""
        return [name for name in self._unsaved if name not in self.unreadable]

    def remember(self, key: str, node: str) -> None:
        if self.node_of(key) != node:
            name = record_name(key)
            self._unsaved.setdefault(name, {})[key] = node
            self._compare(name, [key])

    def record_changed(self, name: str, record: Record | None) -> list[str]:
        """Returns the keys of the pods about which the record now says something else."""
        before = self._stored.pop(name, {})
        self.records.pop(name, None)
        self.unreadable.pop(name, None)
        if record is not None:
            self.records[name] = record
            try:
                self._stored[name] = read(record)
            except Unreadable as error:
                self.unreadable[name] = str(error)
                self._stored[name] = before  # What it said while it could be read is still the best guess.
        self._compare(name, list(self._unsaved.get(name, ())))
        return list({key for key, _ in before.items() ^ self._stored.get(name, {}).items()})

    def _compare(self, name: str, keys: list[str]) -> None:
        unsaved, stored = self._unsaved.get(name, {}), self._stored.get(name, {})
        for key in keys:
            if unsaved[key] == stored.get(key, ""):
                del unsaved[key]
        if not unsaved:
            self._unsaved.pop(name, None)
        elif self.on_unsaved:
            self.on_unsaved()
