"""Held pods, filed under the keys that plugins' `contention` gives, so that a pod finds those it may clash with."""

from collections.abc import Hashable, Iterable, Iterator

from moorage.cluster.groups import Group
from moorage.engine.calls import FAULTS
from moorage.engine.outbox import Outbox
from moorage.framework.hold import Hold
from moorage.framework.plugin import Plugin
from moorage.model.pod import Pod

Key = tuple[str, Hashable]  # A plugin's name, and one of its keys.
UNKNOWN = object()  # Stands for every key of a plugin whose hook raised.


class HoldsByKey:
    def __init__(self) -> None:
        self._holds: dict[Key, dict[Hold, None]] = {}
        self._keys: dict[Hold, set[Key]] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, hold: Hold, keys: set[Key]) -> None:
        if keys:
            self._keys[hold] = keys
            for key in keys:
                self._holds.setdefault(key, {})[hold] = None

    def remove(self, hold: Hold) -> None:
        for key in self._keys.pop(hold, ()):
            del self._holds[key][hold]
            if not self._holds[key]:
                del self._holds[key]

    def in_use(self, keys: Iterable[Key]) -> set[Key]:
        """Those under which any hold is filed."""
        return self._holds.keys() & keys

    def under(self, keys: Iterable[Key]) -> Iterator[Hold]:
        for key in keys:
            yield from self._holds[key]

    def shared(self, hold: Hold, keys: set[Key]) -> set[Key]:
        return self._keys.get(hold, set()) & keys


class Rivals:
    def __init__(self, outbox: Outbox) -> None:
        self.plugins: dict[str, Plugin] = {}  # An instance of each that has the hook, from any profile.
        self.taking = HoldsByKey()
        # What nominated pods avoid. Others were evicted for them, so nobody may get in their way.
        self.avoiding_on_node, self.avoiding_anywhere = HoldsByKey(), HoldsByKey()
        self.nominated_in_group = HoldsByKey()
        self._outbox = outbox

    def add(self, hold: Hold, group: Group | None) -> None:
        takes: set[Key] = set()
        on_node: set[Key] = set()
        anywhere: set[Key] = set()
        for name, plugin in self.plugins.items():
            try:
                if contention := plugin.contention(hold.pod):
                    for keys, given in zip((takes, on_node, anywhere), contention, strict=True):
                        keys.update((name, key) for key in given)
            except FAULTS as error:
                self._outbox.problem(f"{name}.contention for pod {hold.pod.key}", error)
                takes.add((name, UNKNOWN))
        self.taking.add(hold, takes)
        if hold.shown:
            self.avoiding_on_node.add(hold, on_node)
            self.avoiding_anywhere.add(hold, anywhere)
            self.nominated_in_group.add(hold, {("", group)})

    def avoided_anywhere_by(self, pod: Pod) -> Iterator[Hold]:
        """The holds that may be in the pod's way from any node."""
        keys: set[Key] = set()
        for name, plugin in self.plugins.items() if self.taking else ():
            try:
                if contention := plugin.contention(pod):
                    keys.update((name, key) for key in contention.avoids_anywhere)
            except FAULTS as error:
                self._outbox.problem(f"{name}.contention for pod {pod.key}", error)
        return self.taking.under(self.taking.in_use(keys))

    def remove(self, hold: Hold) -> None:
        for filed in (self.taking, self.avoiding_on_node, self.avoiding_anywhere, self.nominated_in_group):
            filed.remove(hold)
