"""Replicas share the answers of cached plugins, and no decision changes for it."""

import random
from collections import Counter

import numpy as np
import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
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


def test_pods_of_different_owners_are_no_replicas():
    class NoJobs(Plugin):
        cached_by_node = True

        def filter(self, pod, node):
            return Status.unresolvable("no jobs") if pod.controller.kind == "Job" else None

    h = Harness(NoJobs, validate=False)
    h.add(node("n"), *(member(workload(kind, pod("w"), 1), kind.lower()) for kind in ("ReplicaSet", "Job")))
    h.run()
    assert (h.node_of("w-replicaset"), h.node_of("w-job")) == ("n", None)


@pytest.mark.parametrize("hook", ["pre_filter", "pre_score"])
def test_a_skip_that_depends_on_the_load_follows_it(hook):
    def while_empty(self, pod):
        return None if self.cluster.nodes.requested("pods").any() else Status.skip()

    def score(self, pod, node):
        return 100 * bool(self.cluster.requested_on(node.name, "pods"))

    def refuse(self, pod, node):
        return None if score(self, pod, node) else Status.unschedulable("empty")

    then = {"filter": refuse} if hook == "pre_filter" else {"score": score}
    h = Harness(type("Packs", (Plugin,), {"cached_by_load": True, hook: while_empty, **then}), validate=False)
    h.add(node("a"), node("b"), pod("p"), pod("q"))
    h.run()
    assert h.node_of("p") == h.node_of("q") == "a"


def test_reasons_that_no_node_gives_any_more_do_not_end_the_sharing():
    class Thermometer(Plugin):
        cached_by_node = True

        def filter(self, pod, node):
            return Status.unresolvable(f"at {node.labels['heat']}") if "heat" in node.labels else None

    h = Harness(Thermometer, validate=False, check_hints=False)
    h.add(*(node(f"n{i}") for i in range(150)))
    for heat in range(80):
        h.patch(node("n0"), metadata={"labels": {"heat": str(heat)}})
        h.add(pod(f"p{heat}"))
        h.run()
        assert h.decision(f"p{heat}").feasible == 149
    h.add(pod("pinned", nodeSelector={"heat": "79"}))
    h.run()
    assert "1 at 79" in h.message("pinned")


def test_a_plugin_may_write_each_mask_into_the_same_array():
    class Thrifty(Plugin):
        cached_by_node = True
        mask = np.zeros(2, bool)

        def filter_nodes(self, pod, nodes):
            self.mask[:] = ~nodes.named([pod.labels["to"]])
            yield self.mask, Status.unresolvable("elsewhere")

    h = Harness(Thrifty, validate=False)
    h.add(node("a"), node("b"), *(pod(f"p{i}", labels={"to": to}) for i, to in enumerate("aba")))
    h.run()
    assert [h.node_of(f"p{i}") for i in range(3)] == list("aba")


def test_a_pod_hears_of_the_latest_failure_of_a_poll():
    class Steers(Plugin):
        async def poll(self, api):
            raise OSError("no route")

        def pre_filter(self, pod):
            return {"n"}

        def prefer(self, pod, node):
            return 0

    h = Harness(Steers)
    h.add(node("n"), pod("p"))
    h.run()
    h.poll()
    h.run()
    assert "no route" in h.message("p")


def test_the_check_of_claims_does_not_count_against_a_gang():
    h = Harness(Cool, validate=False, check_hints=False)
    h.engine.sharing.false_claims = []
    h.add(*(node(f"n{i}", labels={"heat": "5"}) for i in range(2000)))
    h.add(*(pod(f"p{i}", annotations=rules(gang="g", gang_size="50")) for i in range(50)))
    h.run()
    assert h.node_of("p49")
