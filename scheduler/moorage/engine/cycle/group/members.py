"""The pods of one attempt: which are alike, which must be placed, and in what order to try them."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from moorage.cluster.nodes import Nodes
from moorage.engine.calls import EndAttempt, call
from moorage.engine.cycle.attempt import Attempt
from moorage.engine.cycle.filters import Filters, passing
from moorage.framework.together import Together
from moorage.model.pod import Pod
from moorage.model.replicas import shape_of
from moorage_queue import Entry

MOST_SHAPES_ORDERED = 16


class Quotas:
    """Sets of members, of each of which some number must be placed."""

    def __init__(self, parts: Iterable[tuple[Collection[str], int]] = ()) -> None:
        self.parts = [(frozenset(keys), number) for keys, number in parts]
        self._of: dict[str, list[int]] = {}
        for at, (keys, _) in enumerate(self.parts):
            for key in keys:
                self._of.setdefault(key, []).append(at)

    def with_all(self, keys: Collection[str]) -> "Quotas":
        return Quotas([*self.parts, (keys, len(keys))]) if keys else self

    def of(self, key: str) -> tuple[int, ...]:
        return tuple(self._of.get(key, ()))

    def owed(self, placed: Iterable[str]) -> Counter[int]:
        """How many each still lacks, by its position. It is empty once all are met."""
        wanted = Counter({at: number for at, (_, number) in enumerate(self.parts)})
        return wanted - Counter(at for key in placed for at in self.of(key)) if wanted else wanted


class Members:
    """Members of one shape are alike to the filters, so that either would do in the other's place."""

    def __init__(self, attempt: Attempt, together: Together) -> None:
        self.attempt, self.together, self._cluster = attempt, together, attempt.state.cluster
        self.needed, self.quotas = together.needed, Quotas(together.at_least)
        self.spare = len(attempt.entries) - self.needed
        self.shape: dict[str, int] = {}  # By key.
        self.by_shape: dict[int, list[Entry[Pod]]] = {}
        self._plain: dict[int, bool] = {}
        numbers, last, number = dict[tuple[bytes, tuple[int, ...]], int](), None, 0
        for entry in attempt.entries.values():
            pod = entry.item
            if (whole := (pod.spec, pod.labels, pod.annotations, self.quotas.of(pod.key))) != last:
                last, number = whole, numbers.setdefault((shape_of(pod), whole[-1]), len(numbers))
            self.shape[entry.key] = number
            self.by_shape.setdefault(number, []).append(entry)

    def __len__(self) -> int:
        return len(self.shape)

    @property
    def examples(self) -> list[Pod]:
        """One of each shape."""
        return [entries[0].item for entries in self.by_shape.values()]

    @property
    def urgent(self) -> list[str]:
        """If some may be left out, the keys of those that should not be, most urgent first."""
        pods = [entry.item for entry in self.attempt.entries.values()] if self.spare else []
        lowest = min((each.priority for each in pods), default=0)
        above = (each for each in pods if each.priority > lowest)
        return [each.key for each in sorted(above, key=lambda each: -each.priority)]

    def in_order(self, nodes: Nodes | None = None) -> list[Entry[Pod]]:
        """Given nodes, those that fit on the fewest come first. One that fits on none may need another beside it."""
        fitting = dict.fromkeys(self.by_shape, 0)
        if nodes is not None and 1 < len(fitting) <= MOST_SHAPES_ORDERED:
            for shape, (entry, *_) in self.by_shape.items():
                with suppress(EndAttempt):  # Its placement meets that again.
                    fits = passing(self._cluster, self.attempt.profile_of(entry), entry.item, nodes, [])
                    fitting[shape] = int(fits.sum()) or len(nodes) + 1
        nomination = self.attempt.state.holds.nomination

        def order(entry: Entry[Pod]) -> tuple[object, ...]:
            urgency = (-entry.item.priority,) if self.spare else ()
            return urgency, nomination(entry.key) is None, fitting[shape := self.shape[entry.key]], shape

        return sorted(self.attempt.entries.values(), key=order)

    def can_take_less(self) -> bool:
        firsts = (entries[0] for entries in self.by_shape.values())
        return any(
            call(each, each.can_take_less, one.item)
            for one in firsts
            for each in self.attempt.profile_of(one).reserve
        )

    def wanted(self, entry: Entry[Pod]) -> dict[str, int]:
        return self.attempt.profile_of(entry).enforced_requests(entry.item)

    def needs_company(self, shape: int) -> bool:
        """Whether placing another member may open a node to it. Otherwise that can only close some."""
        spec = self.by_shape[shape][0].item.spec
        spreads = (each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints)
        return bool(spec.affinity.pod_affinity.required) or any(spreads)

    def is_plain(self, shape: int) -> bool:
        """Whether other pods matter to it only through their requests. Ask within a try."""
        if shape not in self._plain:
            self._plain[shape] = False
            with suppress(EndAttempt):
                self._plain[shape] = not (
                    self.needs_company(shape) or self._contends(self.by_shape[shape][0])
                )
        return self._plain[shape]

    def fills_any_way(self, shape: int) -> bool:
        """Whether as many of this shape alone fit wherever the first ones go."""
        affinity = self.by_shape[shape][0].item.spec.affinity
        keys = {each.topology_key for each in affinity.pod_anti_affinity.required}
        return len(keys) < 2 and not affinity.pod_affinity.required

    def _contends(self, entry: Entry[Pod]) -> bool:
        profile = self.attempt.profile_of(entry)
        skipped = Filters(profile, entry.item, self._cluster, []).skipped
        answers = (
            call(each, each.contention, entry.item) for each in profile.contending if each.name not in skipped
        )
        avoids = any(each and (each.avoids_on_node or each.avoids_anywhere) for each in answers)
        return avoids or bool(profile.reading_any_pod - skipped)
