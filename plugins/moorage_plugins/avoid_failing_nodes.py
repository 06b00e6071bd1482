"""Ranks last the nodes where a group's pods keep failing, so that spreading does not send every new pod there."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from moorage import Group, Groups, Mask, Node, Nodes, Plugin, Pod, Scores, Watch
from moorage_plugins.stable_scheduling.asking import mode_of
from moorage_plugins.support.annotations import MAX_LEVELS, MAX_PER, PLACEMENT, Malformed, levels_of
from moorage_plugins.support.high_availability import rule_of

FAILURES = 5
WINDOW_SECONDS = 300
MAX_NODES = 500  # For one group, the nodes with the latest failures and those with the latest recoveries.


class Moment(NamedTuple):
    time: float
    order: int


class History:
    """One group's recent failures and recoveries. For each node only the latest few can matter."""

    def __init__(self) -> None:
        self.failures: dict[str, list[Moment]] = {}
        self.ready: dict[str, Moment] = {}
        self.latest = 0.0

    def forget_before(self, time: float) -> None:
        recent = {
            name: [each for each in moments if each.time > time] for name, moments in self.failures.items()
        }
        self.failures = {name: moments for name, moments in recent.items() if moments}
        if self.failures:
            self.ready = {name: moment for name, moment in self.ready.items() if moment.time > time}
        else:
            self.ready.clear()


class AvoidFailingNodes(Plugin):
    """Ranks last the nodes, and the branches of its placement tree, on which a group's pods keep failing."""

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        self._histories: OrderedDict[Group, History] = OrderedDict()  # The least recently changed first.
        self._heard = 0
        self._started = False

    def start(self) -> None:
        self._started = True
        # Failed pods linger, so a restart forgets little. Only now are their workloads surely known.
        pods = self.cluster.all(Pod).values()
        for pod in sorted(filter(_outcome, pods), key=_last_change):
            self._note(pod, _last_change(pod))

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Pod, self._pod_changed)

    def prefer_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Scores]:
        history = self._histories.get(self._groups.of(pod)) if self._histories and _uses_a_rule(pod) else None
        if history is None:
            return
        self.cluster.spend(len(history.failures) + len(history.ready) // 4, "its group's recent failures")
        history.forget_before(self.scheduler.now - WINDOW_SECONDS)
        if sum(map(len, history.failures.values())) >= FAILURES:
            failing = nodes.named(
                name for name, moments in history.failures.items() if len(moments) >= FAILURES
            )
            yield np.sum([failing * (MAX_LEVELS + 1), *self._failing_branches(pod, nodes, history)], axis=0)

    def describe_ranks(self, pod: Pod, node: Node, ranks: Sequence[float]) -> Iterable[str]:
        yield "its group's pods keep failing there" if ranks[0] else "no recent failures"

    def describe_choice(self, pod: Pod, node: Node, deciding: Sequence[int]) -> str | None:
        return "avoided nodes where its group's pods keep failing" if deciding else None

    def _failing_branches(self, pod: Pod, nodes: Nodes, history: History) -> Iterator[Mask]:
        try:
            levels = levels_of(pod)
        except Malformed:
            return
        for level in levels:
            self.cluster.spend(
                3 * len(history.failures) + 2 * len(history.ready), "its group's recent failures"
            )
            recovered: dict[object, Moment] = {}
            for branch, moment in self._by_branch(history.ready, level.path):
                recovered[branch] = max(moment, recovered.get(branch, moment))
            failures: Counter[object] = Counter()
            places: Counter[object] = Counter()
            for branch, moments in self._by_branch(history.failures, level.path):
                since = sum(branch not in recovered or moment > recovered[branch] for moment in moments)
                failures[branch] += since
                places[branch] += since > 0
            yield nodes.label(*level.path).isin(
                each for each in failures if failures[each] >= FAILURES and places[each] > 1
            )

    def _by_branch(self, by_node: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[object, Any]]:
        for name, value in by_node.items():
            if node := self.cluster.get(Node, name):
                values = tuple(map(node.labels.get, path))
                yield (values if len(path) > 1 else values[0]), value

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._started and new and _outcome(new) not in (None, old and _outcome(old)):
            self._note(new, self.scheduler.now if old else _last_change(new))

    def _note(self, pod: Pod, time: float) -> None:
        histories, since = self._histories, self.scheduler.now - WINDOW_SECONDS
        while histories and next(iter(histories.values())).latest <= since:
            histories.popitem(last=False)
        if time <= since or not _uses_a_rule(pod):
            return
        group = self._groups.of(pod)
        self._heard += 1
        moment = Moment(min(time, self.scheduler.now), self._heard)
        if _outcome(pod) == "Failed":
            history = histories.setdefault(group, History())
            histories.move_to_end(group)
            moments = sorted([*history.failures.get(pod.node_name, ()), moment])
            _put_latest(history.failures, pod.node_name, moments[-FAILURES:])
            history.latest = max(history.latest, moment.time)
        elif group in histories:
            _put_latest(histories[group].ready, pod.node_name, moment)


def _put_latest(by_node: dict[str, Any], node_name: str, value: Any) -> None:
    by_node.pop(node_name, None)
    by_node[node_name] = value
    if len(by_node) > MAX_NODES:
        del by_node[next(iter(by_node))]


def _outcome(pod: Pod) -> str | None:
    """A pod that was being deleted anyway says nothing about its node."""
    if not pod.status.phase or not pod.node_name or pod.terminating:
        return None
    if pod.status.phase == "Failed":
        return "Failed"
    ready = pod.status.condition("Ready")
    return "Ready" if ready and ready.status == "True" else None


def _last_change(pod: Pod) -> float:
    times = [pod.metadata.creation_timestamp, pod.status.start_time]
    times += [condition.last_transition_time for condition in pod.status.conditions]
    return max((time.timestamp() for time in times if time), default=0)


def _uses_a_rule(pod: Pod) -> bool:
    return (
        PLACEMENT in pod.annotations
        or MAX_PER in pod.annotations
        or bool(rule_of(pod) or mode_of(pod.metadata))
    )
