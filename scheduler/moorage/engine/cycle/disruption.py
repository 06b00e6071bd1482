"""What evicting a pod would mean: whether it may go, who is lost with it, which budgets break, and the cost."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from moorage.engine.calls import blaming, call
from moorage.engine.state.draft import Eviction
from moorage.engine.state.evictions import cannot_evict
from moorage.engine.state.state import EngineState
from moorage.framework.preemption import Cost
from moorage.framework.profile import Profile
from moorage.model.pod import Pod

_ABOVE_ZERO = 2**31  # Added to priorities, so that each victim makes their sum larger.
SEARCHING = "the search for victims"


class Disruption:
    """Asks the profile's plugins, and the budgets. Use it within one hook, since it remembers their answers."""

    def __init__(self, state: EngineState, profile: Profile, preemptor: Pod | None) -> None:
        self._state, self._profile, self._preemptor = state, profile, preemptor
        self._allowed: dict[Hashable, int] = {}  # By budget or guard, how many more pods may go.
        self._losses: dict[str, list[tuple[Pod, bool]]] = {}

    @property
    def may_spare_any(self) -> bool:
        """False if `why_spared` is "" for every pod, and no pod is evicted with another."""
        profile, draft = self._profile, self._state.draft
        in_group = draft is not None and draft.size > 1
        by_plugins = profile.forbidding or profile.naming_losses or profile.guarding_without_data
        return bool(by_plugins or in_group or self._state.evictions.any_failed)

    def importance(self, pod: Pod) -> tuple[int, int, float]:
        """A sort key that puts first the pod which it would be best to spare."""
        lost = len(self.lost_with([pod])) if self._profile.naming_losses else 0
        return -pod.spec.priority, -lost, self._start_of(pod)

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
        lost = [*victims, *self.lost_with(victims)]
        highest = max(each.priority for each in lost)
        return Cost(
            broken_budgets,
            highest,
            sum(each.priority + _ABOVE_ZERO for each in lost),
            len(lost),
            -min(self._start_of(each) for each in lost if each.priority == highest),
        )

    def least_cost(self, pods: Iterable[Pod], highest: float) -> Cost:
        """No choice of victims among the pods is cheaper, given that the highest has at least that priority."""
        latest = max((self._start_of(each) for each in pods if each.priority == highest), default=0)
        return Cost(0, highest, highest + _ABOVE_ZERO, 1, -latest)

    def _start_of(self, pod: Pod) -> float:
        return pod.status.start_time.timestamp() if pod.status.start_time else self._state.clock.now

    def _closure(self, victims: Sequence[Pod], evicted_only: bool) -> list[Pod]:
        if not self._profile.naming_losses:
            return []
        found = {victim.key: victim for victim in victims}
        unasked, known = list(victims), len(found)
        while unasked:
            losses = self._losses_of(unasked.pop())
            self._state.cluster.spend(1 + len(losses) // 4, SEARCHING)
            for other, evicted in losses:
                if other.key not in found and (evicted or not evicted_only):
                    found[other.key] = other
                    unasked.append(other)
        return list(found.values())[known:]

    def _losses_of(self, victim: Pod) -> list[tuple[Pod, bool]]:
        if victim.key not in self._losses:
            losses: list[tuple[Pod, bool]] = []
            for plugin in self._profile.naming_losses:
                with blaming(plugin, "lost_with_victim"):
                    if loss := plugin.lost_with_victim(victim):
                        losses += [(each, loss.evict) for each in self._running(loss.pods)]
            self._losses[victim.key] = losses
        return self._losses[victim.key]

    def _charged_for(self, victim: Pod) -> list[Hashable]:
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
