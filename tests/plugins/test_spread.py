from collections import Counter

import pytest

from moorage.framework.config import ConfigError
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload

ZONE = "topology.kubernetes.io/zone"
WEB = {"app": "web"}
TAINTED = {"taints": [{"key": "k", "effect": "NoSchedule"}]}
CORDONED = {
    "unschedulable": True,
    "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
}


def spreading(name="p", labels=WEB, **more):
    rule = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": WEB},
    }
    return pod(name, labels=labels, topologySpreadConstraints=[rule | more])


def run(*manifests, **options):
    h = Harness(**options)
    h.add(node("a", zone="a"), *manifests)
    h.run()
    return h


FIRST = pod("first", labels=WEB, nodeName="a")


@pytest.mark.parametrize("closed", [TAINTED, CORDONED])
def test_an_empty_closed_node_holds_the_minimum_at_zero_until_it_loses_the_label(closed):
    h = run(node("b", zone="b", **closed), FIRST, spreading())
    assert "1 node(s) didn't match pod topology spread constraints" in h.message("p")
    h.patch(node("b"), metadata={"labels": {"other": "label"}})
    h.add(pod("stranger", nodeName="a"), node("no-zone", **closed))
    assert h.run() == []
    h.patch(node("b"), metadata={"labels": {ZONE: None}})
    h.run()
    assert h.node_of("p") == "a"


@pytest.mark.parametrize("closed", [TAINTED, CORDONED])
def test_honouring_taints_such_a_node_is_no_domain(closed):
    assert run(node("b", zone="b", **closed), FIRST, spreading(nodeTaintsPolicy="Honor")).node_of("p") == "a"


def test_neither_terminating_pods_nor_another_namespaces_count():
    h = run(
        node("b", zone="b", **TAINTED),
        FIRST,
        pod("foreign", namespace="other", labels=WEB, nodeName="a"),
        spreading(),
    )
    assert h.node_of("p") is None
    h.patch(FIRST, metadata={"deletionTimestamp": "2025-01-01T00:00:30Z"})
    h.run()
    assert h.node_of("p") == "a"


def test_with_too_few_domains_the_minimum_is_zero():
    assert run(FIRST, spreading()).node_of("p") == "a"
    assert run(FIRST, spreading(minDomains=2)).node_of("p") is None


def test_match_label_keys_count_only_the_pods_own_revision():
    new = spreading(labels=WEB | {"revision": "2"}, minDomains=2, matchLabelKeys=["revision"])
    assert run(FIRST, new).node_of("p") == "a"


SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "web", "namespace": "default"},
    "spec": {"selector": WEB},
}
REPLICA_SET = workload("ReplicaSet", pod("web", cpu="100m"), 4)


@pytest.mark.parametrize("owner", [REPLICA_SET, SERVICE])
def test_with_no_zone_labels_siblings_still_spread_over_hosts_by_default(owner):
    h = Harness()
    h.add(
        owner,
        node("huge", cpu=999),
        *(node(f"n{i}", cpu=2) for i in range(3)),
        *(member(REPLICA_SET, i) for i in range(4)),
    )
    assert set(Counter(map(h.node_of, h.run())).values()) == {1}


def defaults(*constraints, kind="List"):
    args = {"defaultingType": kind, "defaultConstraints": list(constraints)}
    return {"profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}]}


HARD = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}


def test_a_hard_default_lets_go_when_the_service_does():
    h = run(node("b", zone="b", **TAINTED), FIRST, SERVICE, pod("p", labels=WEB), config=defaults(HARD))
    assert h.node_of("p") is None
    h.delete(SERVICE)
    h.run()
    assert h.node_of("p") == "a"


@pytest.mark.parametrize(
    "config",
    [
        defaults(HARD, kind="System"),
        defaults(HARD, HARD),
        defaults(HARD | {"maxSkew": 0}),
        defaults(HARD | {"labelSelector": {}}),
    ],
)
def test_wrong_default_constraints_are_refused(config):
    with pytest.raises(ConfigError, match="defaultConstraints"):
        Harness(config=config)
