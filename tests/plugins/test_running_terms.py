"""The terms of running pods are matched as arrays, and must select just what each term does by itself."""

from collections import Counter
from random import Random

import msgspec
import pytest

from moorage import Pod
from moorage.testing import Harness, node, pod
from moorage_plugins.inter_pod_affinity import running
from moorage_plugins.inter_pod_affinity.running import Role, RunningTerms
from moorage_plugins.inter_pod_affinity.terms import Namespaces, preferred_terms
from tests.plugins.random_pods import PREFERRED, labels, random_namespace, some, term

NAMESPACES = ["one", "two", "unseen"]


def weighted_term(random):
    listed = {"namespaces": random.sample(NAMESPACES, 2)} if random.random() < 0.3 else {}
    return {"weight": random.randint(1, 100), "podAffinityTerm": term(random) | listed}


def one_by_one(cluster, newcomer):
    weights = Counter()
    for other in cluster.pods.values():
        for each, weight in preferred_terms(cluster, other).items():
            if cluster.index(Namespaces).selects(each, newcomer):
                weights[each.key, other.node_name] += weight
    return weights


@pytest.mark.parametrize("seed", range(4))
def test_the_weights_equal_those_of_each_term_by_itself_as_pods_come_and_go(seed, monkeypatch):
    monkeypatch.setattr(running, "FULL_PAGE", 40)
    monkeypatch.setattr(running, "TOLERATED_WASTE", 0)
    random, h = Random(seed), Harness()
    h.add(*(node(name, zone="a") for name in "lmn"))
    cluster = h.engine.cluster
    kinds = [
        {side: {PREFERRED: some(random, weighted_term, 3)} for side in ("podAffinity", "podAntiAffinity")}
        for _ in range(10)
    ]
    for _ in range(80):
        name, namespace = f"p{random.randrange(5)}", random.choice(NAMESPACES)
        h.add(pod(name, namespace=namespace, nodeName=random.choice("lmn"), affinity=random.choice(kinds)))
        h.add(random_namespace(random, random.choice(NAMESPACES[:2])))
        newcomer = msgspec.convert(
            pod("new", namespace=random.choice(NAMESPACES), labels=labels(random)), Pod
        )
        weights = Counter()
        for key, tally, weight in cluster.index(RunningTerms).about(newcomer, Role.PREFERS):
            weights.update({(key, node_name): count * weight for node_name, count in tally.items()})
        assert weights == one_by_one(cluster, newcomer)
    cluster.validate()
    assert h.problems == []


def test_a_required_term_weighs_the_same_for_each_new_pod():
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 3, "podAffinityTerm": term}]}
    need = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    h = Harness()
    h.add(node("a"), pod("wishes", nodeName="a", affinity={"podAffinity": wish}))
    h.add(node("b"), pod("needs", nodeName="b", affinity={"podAffinity": need}))
    for number in range(8):
        h.add(web := pod(f"web-{number}", labels={"app": "web"}))
        h.run()
        assert h.node_of(f"web-{number}") == "a"
        h.delete(web)
