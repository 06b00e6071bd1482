"""The findings that are no placement rule's, and that no move mends."""

from collections.abc import Iterator, Sequence

from moorage.cluster.budgets import UNMATCHED, Budget
from moorage.cluster.groups import Groups
from moorage.cluster.matching import PodCounts, PodSelector
from moorage.engine.mistakes.ignored import why_ignored
from moorage.engine.state.state import EngineState
from moorage.framework.finding import Finding
from moorage.model.pod import Pod
from moorage.model.workloads import goes_with_its_node


def own_findings(state: EngineState, groups: Groups, members: Sequence[Pod]) -> Iterator[Finding]:
    if why := _why_never_evictable(state, groups, members[0]):
        yield Finding("drain-blocked", why)
    asking = (each for each in members if each.metadata.annotations)
    if why := next(filter(None, (why_ignored(each, state.profiles) for each in asking)), ""):
        yield Finding("rules-ignored", f"{why}.")


def _why_never_evictable(state: EngineState, groups: Groups, pod: Pod) -> str:
    index = state.evictions.budgets
    if not index or goes_with_its_node(pod):
        return ""
    budgets = [state.cluster.all(Budget)[key] for key in index.charged_for(pod) if key != UNMATCHED]
    if len(budgets) > 1:
        names = " and ".join(sorted(each.name for each in budgets)[:2])
        return f"The budgets {names} both select its pods, and such a pod is never evicted. Keep one."
    for budget in budgets:
        assert budget.spec.selector is not None
        selector = PodSelector(budget.spec.selector.selector, frozenset([pod.namespace]))
        selected = state.cluster.index(PodCounts).matching(selector, terminating=False).total
        expected = max(selected, groups.desired(pod) or 0)
        if (demanded := budget.must_stay(expected)) >= expected:
            figures = f"The budget {budget.name} demands {demanded} of {expected} pods"
            or_else = ", or add a replica" * (budget.must_stay(expected + 1) <= expected)
            return f"{figures}, so no drain can evict one. Allow one disruption{or_else}."
    return ""
