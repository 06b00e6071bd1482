"""What evicting a pod would mean: whether it may go, who is lost with it, which budgets break, and the cost."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from moorage.engine.calls import blaming, call
from moorage.engine.state.draft import Eviction
from moorage.engine.state.evictions import cannot_evict
from moorage.engine.state.state import EngineState
from moorage.framework.preemption import Cost, Loss
from moorage.framework.profile import Profile
from moorage.model.pod import Pod

_ABOVE_ZERO = 2**31  # Added to priorities, so that each victim makes their sum larger.
MOST_EVICTED_WITH, WORK_AN_EVICTED = (
    5000,
    400,
)  # A try gets that much more for the largest set that goes whole.
SEARCHING = "the search for victims"


@dataclass(slots=True, eq=False)
class _Lost:
    """A plugin's `Loss`, as far as its pods still run."""

    pods: dict[str, Pod]
    spare: int  # How many victims it can take before it happens.
    evict: bool
    is_named: bool
    highest: int
    serial: int


class Disruption:
    """Asks the profile's plugins, and the budgets. Use it within one hook, since it remembers their answers."""

    def __init__(self, state: EngineState, profile: Profile, preemptor: Pod | None) -> None:
        self._state, self._profile, self._preemptor = state, profile, preemptor
        self._allowed: dict[Hashable, int] = {}  # By budget or guard, how many more pods may go.
        self._charges: dict[str, list[Hashable]] = {}
        self._losses: dict[str, list[_Lost]] = {}
        self._named: dict[Hashable, _Lost | None] = {}

    @property
    def may_spare_any(self) -> bool:
        """False if `why_spared` is "" for every pod, and no pod is evicted with another."""
        profile, draft = self._profile, self._state.draft
        in_group = draft is not None and draft.size > 1
        by_plugins = profile.forbidding or profile.naming_losses or profile.guarding_without_data
        return bool(by_plugins or in_group or self._state.evictions.any_failed)

    def by_importance(self, pods: Iterable[Pod]) -> list[Pod]:
        """First the pod which it would be best to spare. Those that are lost together stand together."""
        ordered = sorted(pods, key=lambda each: (-each.spec.priority, self._start_of(each)))
        if not self._profile.naming_losses:
            return ordered
        draft, hits, keys = self._state.draft, Counter[_Lost](), dict[str, tuple[float, float, int]]()
        for pod in reversed(ordered):
            for lost in self._losses_of(pod):
                hits[lost] += 1
                breaks = hits[lost] > lost.spare
                highest = max(pod.priority, lost.highest) if breaks else pod.priority
                key = (-highest, -len(lost.pods) if breaks else -0.5, lost.serial)
                keys[pod.key] = min(key, keys.get(pod.key, key))
            if draft and pod.key in draft.lost:
                keys[pod.key] = (float("inf"), 0, 0)
        return (
            sorted(ordered, key=lambda each: keys.get(each.key) or (-each.priority, 0, 0))
            if keys
            else ordered
        )

    def ties_of(self, victim: Pod) -> tuple[Hashable, ...]:
        """Its budgets, guards and losses. From now on they are remembered, whatever a trial takes away."""
        return *self._charged_for(victim), *(each.serial for each in self._losses_of(victim))

    def why_spared(self, victim: Pod) -> str:
        """Why the pod may not be evicted whatever its priority, or ""."""
        draft = self._state.draft
        if draft is not None and victim.key in draft.members:
            return "it is being placed with the preemptor"
        if failure := self._state.evictions.recent_failure(victim):
            return cannot_evict(victim, self._preemptor, failure.reason)
        for _, no_data in self._profile.guarding_without_data:
            return no_data.reason
        for plugin in self._profile.forbidding:
            if call(plugin, plugin.forbids_eviction, victim, self._preemptor):
                return f"{plugin.name} forbids its eviction"
        return ""

    def forbidder_of(self, victims: Sequence[Pod], preemptor: Pod) -> str:
        """The plugin that will not have all of these evicted together, or ""."""
        for plugin in self._profile.limiting if victims else ():
            self._state.cluster.spend(5 + 3 * len(victims), SEARCHING)
            if call(plugin, plugin.forbids_evictions, [*victims, *self.evicted_with(victims)], preemptor):
                return plugin.name
        return ""

    def evicted_with(self, victims: Sequence[Pod]) -> list[Pod]:
        """The pods that plugins want evicted if these are."""
        return self._closure(victims, evicted_only=True)

    def lost_with(self, victims: Sequence[Pod]) -> list[Pod]:
        """The pods that are of no use without these, whether they are evicted too or not."""
        return self._closure(victims, evicted_only=False)

    def breaking_budgets(self, victims: Iterable[Pod]) -> set[str]:
        """The keys of those that would break a budget or a guard, were all evicted in this order."""
        draft, breaking = self._state.draft, set[str]()
        if not (self._state.evictions.budgets or self._profile.guarding):
            return breaking
        planned, used = (draft and draft.budgets_used) or {}, Counter[Hashable]()
        for victim in victims:
            for name in self._charged_for(victim):
                used[name] += 1
                if used[name] + planned.get(name, 0) > self._allowed[name]:
                    breaking.add(victim.key)
        return breaking

    def sharing_a_budget(self, victims: Sequence[Pod], keys: set[str]) -> set[str]:
        """The keys of the victims that count against a budget or a guard of those with these keys."""
        names = {name for each in victims if each.key in keys for name in self._charged_for(each)}
        return {each.key for each in victims if not names.isdisjoint(self._charged_for(each))}

    def completed(self, evictions: Sequence[Eviction]) -> list[Eviction]:
        """With the pods that go with the victims added, and with each broken budget marked."""
        pods, leaving = self._state.cluster.pods, self._state.evictions.is_leaving
        by_key = {
            each.victim.key: each
            for each in evictions
            if each.victim.key in pods and not leaving(each.victim)
        }
        for other in self.evicted_with([each.victim for each in by_key.values()]):
            by_key[other.key] = evictions[0]._replace(victim=other, breaks_budget=False)
        breaking = self.breaking_budgets(each.victim for each in by_key.values())
        return [
            each._replace(breaks_budget=each.breaks_budget or key in breaking) for key, each in by_key.items()
        ]

    def cost(self, victims: Sequence[Pod], broken_budgets: int) -> Cost:
        if not victims:
            return Cost()
        lost, draft = [*victims, *self.lost_with(victims)], self._state.draft
        if draft and draft.lost and not (lost := [each for each in lost if each.key not in draft.lost]):
            return Cost(broken_budgets, victims=len(victims))
        highest = max(each.priority for each in lost)
        return Cost(
            broken_budgets,
            highest,
            sum(each.priority + _ABOVE_ZERO for each in lost),
            len(lost),
            -min(self._start_of(each) for each in lost if each.priority == highest),
        )

    def least_cost(self, pods: Sequence[Pod], highest: float, fewest: int) -> Cost:
        """No choice of at least `fewest` of the pods is cheaper, given that one has at least that priority."""
        lowest = min((each.spec.priority for each in pods), default=highest)
        starts = sorted(
            (self._start_of(each) for each in pods if each.spec.priority == highest), reverse=True
        )
        latest = min(starts[: fewest if lowest == highest else 1], default=0)
        priorities = highest + lowest * (fewest - 1) + _ABOVE_ZERO * fewest
        return Cost(0, highest, priorities, fewest, -latest)

    def _start_of(self, pod: Pod) -> float:
        return pod.status.start_time.timestamp() if pod.status.start_time else self._state.clock.now

    def _closure(self, victims: Sequence[Pod], evicted_only: bool) -> list[Pod]:
        if not self._profile.naming_losses:
            return []
        found = {victim.key: victim for victim in victims}
        unasked, known, hits = list(victims), len(found), dict[_Lost, int]()
        while unasked:
            for lost in self._losses_of(unasked.pop()):
                hits[lost] = hits.get(lost, 0) + 1
                if hits[lost] == lost.spare + 1 and (lost.evict or not evicted_only):
                    self._state.cluster.spend(1 + len(lost.pods) // 4, SEARCHING)
                    if not lost.is_named:  # The members of a named one would all name it again.
                        unasked += [each for key, each in lost.pods.items() if key not in found]
                    found |= lost.pods
        return list(found.values())[known:]

    def _losses_of(self, victim: Pod) -> list[_Lost]:
        if victim.key not in self._losses:
            losses: list[_Lost | None] = []
            for plugin in self._profile.naming_losses:
                with blaming(plugin, "lost_with_victim"):
                    if loss := plugin.lost_with_victim(victim):
                        name = (plugin.name, victim.key if loss.name is None else None, loss.name)
                        if name not in self._named:
                            self._named[name] = self._read(loss)
                        losses.append(self._named[name])
            self._losses[victim.key] = [each for each in losses if each]
        return self._losses[victim.key]

    def _read(self, loss: Loss) -> _Lost | None:
        """None if it has happened already."""
        self._state.cluster.work.excuse(len(loss.pods))  # Their number is another tenant's choice.
        draft, size = self._state.draft, min(len(loss.pods), MOST_EVICTED_WITH)
        if draft and loss.evict and size > draft.most_evicted_with:
            self._state.cluster.work.limit += WORK_AN_EVICTED * (size - draft.most_evicted_with)
            draft.most_evicted_with = size
        pods = {each.key: each for each in self._running(loss.pods)}
        spare = 0 if loss.keep is None else len(pods) - loss.keep
        if spare < 0 or not pods:
            return None
        highest = max(each.spec.priority for each in pods.values())
        return _Lost(pods, spare, loss.evict, loss.name is not None, highest, len(self._named) + 1)

    def _charged_for(self, victim: Pod) -> list[Hashable]:
        if victim.key in self._charges:
            return self._charges[victim.key]
        budgets, names = self._state.evictions.budgets, list[Hashable]()
        if budgets is not None:
            for key in budgets.charged_for(victim):
                names.append(key)
                self._allowed[key] = budgets.allowed(key)
        for plugin in self._profile.guarding:
            with blaming(plugin, "eviction_guards"):
                for guard in plugin.eviction_guards(victim):
                    names.append(name := (plugin.name, guard.name))
                    if name not in self._allowed:
                        self._allowed[name] = len(self._running(guard.pods)) - guard.keep
        if names or budgets:
            self._state.cluster.spend(3 + len(names), SEARCHING)
        self._charges[victim.key] = names
        return names

    def _running(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those that take up room and are staying, as they are now."""
        placed, evictions = self._state.cluster.pods, self._state.evictions
        current = [placed[each.key] for each in pods if each.key in placed]
        self._state.cluster.spend(len(current), SEARCHING)
        return [each for each in current if not (each.terminating or each.key in evictions)]


def cost_of(state: EngineState, evictions: Sequence[Eviction]) -> Cost:
    """Of a whole plan. Ask while the victims are in the cluster state."""
    if not evictions:
        return Cost()
    preemptor = evictions[0].preemptor
    disruption = Disruption(state, state.profiles[preemptor.spec.scheduler_name], preemptor)
    return disruption.cost([each.victim for each in evictions], sum(each.breaks_budget for each in evictions))
