"""One parked pod's "no" stands for those that are alike, and never for one that differs in what a hint reads."""

import pytest

from moorage import Change, Node, On, Plugin, Status
from moorage.testing import Harness, node, pod

ZONE = "topology.kubernetes.io/zone"


def taints(*keys):
    return [{"key": key, "effect": "NoSchedule"} for key in keys]


def near(app):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread_over(key):
    return {"topologySpreadConstraints": [{"topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}]}


@pytest.mark.parametrize(
    ("first_node", "hopeless", "hopeful", "news"),
    [
        ({}, {"cpu": 64}, {"cpu": 8}, node("m", cpu=8)),
        ({}, {"nodeSelector": {"a": "1"}}, {"nodeSelector": {"a": "2"}}, node("m", labels={"a": "2"})),
        ({"taints": taints("x")}, {}, {"tolerations": [{"key": "y"}]}, node("m", taints=taints("y"))),
        ({"zone": "a"}, near("x"), near("y"), pod("y", labels={"app": "y"}, nodeName="n")),
        ({}, spread_over("rack"), spread_over("row"), node("m", labels={"row": "1"})),
    ],
    ids=["requests", "selector", "tolerations", "affinity", "spread"],
)
def test_a_pod_behind_others_that_stay_parked_is_woken(first_node, hopeless, hopeful, news):
    h = Harness()
    h.add(node("n", **first_node), pod("a", **hopeless), pod("b", **hopeless), pod("c", **hopeful))
    h.run()
    h.add(news)
    assert h.run() == ["c"]
    assert h.node_of("c")


class Waits(Plugin):
    def __init__(self):
        self.asked = []

    def filter(self, pod, node):
        return Status.unresolvable("no")

    def likeness(self, pod):
        return [] if pod.name.startswith("odd") else ()

    def events(self):
        yield On(Node, Change.ADD, lambda pod, old, new: self.asked.append(pod.name) is not None)


def test_one_of_those_alike_is_asked_and_each_whose_likeness_cannot_be_used():
    h = Harness(Waits)
    h.add(node("n"), *map(pod, ["a", "b", "c", "odd-1", "odd-2"]))
    h.run()
    h.add(node("m"))
    assert h.plugin(Waits).asked == ["a", "odd-1", "odd-2"]
    assert (
        h.problems.pop() == "Waits.likeness for pod default/odd-2 raised TypeError: unhashable type: 'list'"
    )
    h.problems.clear()


def test_a_pod_that_is_nominated_while_parked_stops_answering_for_others():
    class Handle(Plugin):
        def score(self, pod, node):
            return 0

    h = Harness(Handle)
    h.add(node("n", cpu=4), node("other", cpu=1), pod("low", cpu=4, nodeName="n"))
    h.add(*(pod(name, cpu=8, priority=9) for name in "ab"))
    h.run()
    h.plugin(Handle).scheduler.nominate(h.decision("a").pod, "other")
    h.add(node("n", cpu=8))
    h.advance(10)
    assert "b" in h.run()
