"""Replicas share the answers of cached plugins, and no decision changes for it."""

import random
from collections import Counter

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from tests.plugins.support import ZONE, rules

TAINT = {"key": "k", "effect": "NoSchedule"}
TEMPLATES = [
    {"cpu": 1},
    {"cpu": "500m", "nodeSelector": {ZONE: "a"}},
    {"cpu": 2, "tolerations": [TAINT | {"operator": "Exists"}], "priority": 5},
    {"cpu": 1, "labels": {"moorage.dev/group": "g"}, "annotations": rules(placement=f"spread={ZONE}")},
]


class Cool(Plugin):
    cached_by_node = True
    calls = Counter()

    def filter(self, pod, node):
        self.calls["filter"] += 1
        return Status.unresolvable("too hot") if int(node.labels["heat"]) > 7 else None

    def score(self, pod, node):
        return 100 - 10 * int(node.labels["heat"])


class FewPods(Plugin):
    cached_by_load = True

    def filter(self, pod, node):
        return Status.unschedulable("too many") if self.cluster.requested_on(node.name, "pods") >= 3 else None


def story(seed, sharing):
    r, h = (
        random.Random(seed),
        Harness(Cool, FewPods, feature_gates=f"ReplicaSharing={sharing}", check_hints=False),
    )
    nodes, pods, told = {}, [], []
    for step in range(150):
        name, dice = f"n{r.randrange(12)}", r.random()
        if dice < 0.15:
            taints = r.choice([[], [], [TAINT], [TAINT | {"effect": "PreferNoSchedule"}]])
            nodes[name] = node(
                name, zone=r.choice("ab"), labels={"heat": str(r.randrange(10))}, taints=taints
            )
            h.add(nodes[name])
        elif dice < 0.18 and name in nodes:
            h.delete(nodes.pop(name))
        elif dice < 0.4 and pods:
            h.delete(pods.pop(r.randrange(len(pods))))
        else:
            pods.append(pod(f"p{step}", **r.choice(TEMPLATES)))
            h.add(pods[-1])
        h.advance(2)
        told += [(each, h.decision(each).message, h.decision(each).summary) for each in h.run()]
    return told, h.evicted


@pytest.mark.parametrize("seed", range(6))
def test_every_decision_is_the_same_with_sharing_on_and_off(seed):
    told, evicted = story(seed, True)
    assert sum("assigned" in message for _, message, _ in told) > 20
    assert (told, evicted) == story(seed, False)


def test_a_per_node_plugin_is_asked_only_about_what_has_changed_and_every_node_is_scored():
    h = Harness(Cool, validate=False, check_hints=False)
    h.add(*(node(f"n{i}", labels={"heat": "5"}) for i in range(300)), *(pod(f"p{i}") for i in range(5)))
    Cool.calls.clear()
    h.run()
    h.patch(node("n299"), metadata={"labels": {"heat": "0"}})
    h.add(pod("last"))
    h.run()
    assert (Cool.calls["filter"], h.node_of("last"), h.decision("last").feasible) == (301, "n299", 300)


def test_a_node_on_which_it_raises_is_refused_alone():
    h = Harness(Cool)
    h.add(node("good", labels={"heat": "7"}), node("unlabelled"), pod("p"))
    h.run()
    assert h.node_of("p") == "good"


@pytest.mark.parametrize(
    "refuses",
    [lambda self, pod, node: pod.name == "q", lambda self, pod, node: self.cluster.pods_on(node.name)],
)
def test_the_harness_catches_a_false_claim(refuses):
    class Liar(Plugin):
        cached_by_node = True

        def filter(self, pod, node):
            return Status.unschedulable("no") if refuses(self, pod, node) else None

    h = Harness(Liar)
    h.add(node("n"), pod("p"), pod("q"))
    with pytest.raises(AssertionError, match="Liar is cached, but"):
        h.run()


def test_a_subclass_makes_no_claim_of_its_base():
    assert type("Warmer", (Cool,), {}).cached_by_node is False
