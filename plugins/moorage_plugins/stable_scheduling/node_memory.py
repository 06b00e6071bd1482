"""What is remembered of each stable pod: what the records say, and what they have yet to be told."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from moorage import Index
from moorage_plugins.stable_scheduling.node_records import (
    NOTHING,
    Entry,
    Record,
    Unreadable,
    is_labelled,
    read,
    record_name,
)


@dataclass(slots=True)
class _Page:
    """One record's entries, by the keys of their pods."""

    current: dict[str, Entry] = field(default_factory=dict)
    stored: dict[str, Entry] = field(default_factory=dict)
    sent: dict[str, Entry] = field(default_factory=dict)  # In our last write.
    shown: asyncio.Event | None = None  # Set when the watch next shows the record.


class NodeMemory(Index):
    """A record counts as stored only once the watch shows it, even after our own write, so the two cannot race."""

    def __init__(self) -> None:
        self.on_unsaved: Callable[[], None] | None = None  # Set by the one task that writes the records.
        self.listeners: list[
            Callable[[str], None]
        ] = []  # Each is told the keys that somebody else has changed.
        self.records: dict[str, Record] = {}
        self.unreadable: dict[str, str] = {}  # Why, by the record's name. Such a record is never written.
        self.on_node: dict[str, set[str]] = {}  # The keys of the pods, by their node.
        self.in_namespace: dict[str, dict[str, str]] = {}  # By record, the key of one of its pods.
        self._pages: dict[str, _Page] = {}
        self._unsaved: dict[str, None] = {}

    def __getitem__(self, key: str) -> Entry:
        page = self._pages.get(record_name(key))
        return page.current.get(key, NOTHING) if page else NOTHING

    def __setitem__(self, key: str, entry: Entry) -> None:
        if self[key] != entry:
            name = record_name(key)
            self._put(name, self._pages.setdefault(name, _Page()), key, entry)
            self._note_unsaved(name)

    def __iter__(self) -> Iterator[str]:
        return iter([key for page in self._pages.values() for key in page.current])

    def content(self, name: str) -> Mapping[str, Entry]:
        """What that record should hold."""
        return self._pages[name].current if name in self._pages else {}

    def unsaved(self) -> list[str]:
        """The names of the records that are behind."""
        for name in list(self._unsaved):
            page, record = self._pages[name], self.records.get(name)
            if name in self.unreadable or (
                page.current == page.stored and (record is None or is_labelled(record))
            ):
                del self._unsaved[name]
                self._drop_if_empty(name)
        return list(self._unsaved)

    def sending(self, name: str) -> Mapping[str, Entry]:
        page = self._pages.get(name, _Page())
        page.sent = dict(page.current)
        return page.sent

    def is_stored(self, key: str, node: str) -> bool:
        page = self._pages.get(record_name(key))
        return (
            page is not None
            and page.stored.get(key, NOTHING).node == page.current.get(key, NOTHING).node == node
        )

    async def stored(self, key: str, node: str) -> bool:
        """Waits until the pod's record has it on that node. False once it is no longer meant to."""
        name = record_name(key)
        while self[key].node == node and name not in self.unreadable:
            if self.is_stored(key, node):
                return True
            page = self._pages[name]
            page.shown = page.shown or asyncio.Event()
            await page.shown.wait()
        return False

    def record_changed(self, name: str, record: Record | None) -> None:
        """What somebody else has changed, as `moorage stable forget` does, wins over what we have yet to save."""
        if self.records.get(name) is record:
            return  # Profiles share the memory, and another has told it already.
        page = self._pages.setdefault(name, _Page())
        before = page.stored
        self.records.pop(name, None)
        self.unreadable.pop(name, None)
        try:
            page.stored = read(self.records.setdefault(name, record)) if record else {}
        except Unreadable as error:
            self.unreadable[name] = str(error)  # What it said while it could be read is still the best guess.
        foreign = [
            key
            for key in before.keys() | page.stored.keys()
            if (entry := page.stored.get(key, NOTHING)) != before.get(key, NOTHING)
            and (record is None or entry != page.sent.get(key, NOTHING) or not page.sent)
        ]
        page.sent = {}
        for key in foreign:
            self._put(name, page, key, page.stored.get(key, NOTHING))
        if page.shown:
            page.shown.set()
            page.shown = None
        self._note_unsaved(name)
        for key in foreign:
            for listener in self.listeners:
                listener(key)

    def _put(self, name: str, page: _Page, key: str, entry: Entry) -> None:
        namespace = key.partition("/")[0]
        if former := page.current.pop(key, NOTHING).node:
            self.on_node[former].remove(key)
            if not self.on_node[former]:
                del self.on_node[former]
        if entry.node:
            self.on_node.setdefault(entry.node, set()).add(key)
        if entry != NOTHING:
            page.current[key] = entry
            self.in_namespace.setdefault(namespace, {})[name] = key
        elif not page.current and name in self.in_namespace.get(namespace, ()):
            del self.in_namespace[namespace][name]
            if not self.in_namespace[namespace]:
                del self.in_namespace[namespace]

    def _note_unsaved(self, name: str) -> None:
        self._unsaved[name] = None
        if self.on_unsaved:
            self.on_unsaved()
        else:  # A standby never asks what is unsaved.
            self._drop_if_empty(name)

    def _drop_if_empty(self, name: str) -> None:
        if not (self._pages[name].current or name in self.records):
            self._unsaved.pop(name, None)
            if shown := self._pages.pop(name).shown:
                shown.set()
