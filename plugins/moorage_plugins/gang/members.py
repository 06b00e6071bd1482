"""Which pods each gang has."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from moorage import Index, Pod, Watch
from moorage_plugins.gang.formats import GangName, gang_of


class Origin(NamedTuple):
    """A member's controller. All is empty for a bare pod."""

    kind: str = ""
    name: str = ""
    uid: str = ""


def origin_of(pod: Pod) -> Origin:
    owner = pod.controller
    return Origin(owner.kind, owner.name, owner.uid) if owner else Origin()


class _Roll:
    """Pods by gang, and their number by gang and origin."""

    def __init__(self) -> None:
        self.pods: dict[GangName, dict[str, Pod]] = {}
        self.origins: dict[GangName, Counter[Origin]] = {}

    def add(self, gang: GangName, pod: Pod) -> None:
        if gang not in self.pods:
            self.pods[gang], self.origins[gang] = {}, Counter()
        self.pods[gang][pod.key] = pod
        self.origins[gang][origin_of(pod)] += 1

    def discard(self, gang: GangName, key: str) -> None:
        if gang in self.pods and (pod := self.pods[gang].pop(key, None)):
            origins, origin = self.origins[gang], origin_of(pod)
            origins[origin] -= 1
            if not origins[origin]:
                del origins[origin]
            if not origins:
                del self.pods[gang], self.origins[gang]


class Gangs(Index):
    def __init__(self) -> None:
        self._placed = _Roll()  # Bound or assumed, and not terminating.
        self._unbound = _Roll()  # As the server shows them, less the gated.

    def placed(self, gang: GangName) -> dict[str, Pod]:
        return self._placed.pods.get(gang, {})

    def unbound(self, gang: GangName) -> dict[str, Pod]:
        return self._unbound.pods.get(gang, {})

    def placed_origins(self, gang: GangName) -> dict[Origin, int]:
        return self._placed.origins.get(gang, {})

    def unbound_origins(self, gang: GangName) -> dict[Origin, int]:
        return self._unbound.origins.get(gang, {})

    def with_placed_members(self) -> list[GangName]:
        return list(self._placed.pods)

    def waiting(self, gang: GangName) -> list[Pod]:
        placed = self.placed(gang)
        return [pod for key, pod in self.unbound(gang).items() if key not in placed]

    def members(self, gang: GangName) -> Iterator[Pod]:
        """The placed ones first. One that is assumed comes twice."""
        return chain(self.placed(gang).values(), self.unbound(gang).values())

    def count(self, gang: GangName) -> int:
        """At least as many as wait or are placed, without a walk over them."""
        return len(self.unbound(gang)) + len(self.placed(gang))

    def add(self, pod: Pod) -> None:
        if not pod.terminating and (gang := gang_of(pod)):
            self._placed.add(gang, pod)

    def remove(self, pod: Pod) -> None:
        if gang := gang_of(pod):
            self._placed.discard(gang, pod.key)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gangs) and vars(self._placed) == vars(other._placed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (gang := gang_of(old)):
            self._unbound.discard(gang, old.key)
        if new is None or new.node_name or not (gang := gang_of(new)):
            return
        if not (new.terminating or new.finished or new.spec.scheduling_gates):
            self._unbound.add(gang, new)
