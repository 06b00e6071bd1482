"""The built-in plugins' hints lose no wake-up, and an event costs only for the pods that it can concern."""

from random import Random

import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container
from tests.plugins.random_pods import (
    HOST,
    REQUIRED,
    ZONE,
    labels,
    random_namespace,
    random_node,
    random_pod,
)

TAINT = {"key": "dedicated", "value": "infra", "effect": "NoSchedule"}


def change_something(h, random, pods, serial):
    name = random.choice("klmn")
    fresh = random_node(random, name)
    match random.randrange(8):
        case 0:
            h.add(fresh)
        case 1:
            h.patch(fresh, spec=fresh["spec"])
        case 2:
            h.patch(
                fresh, metadata={"labels": {"a": None, "b": None, ZONE: None} | fresh["metadata"]["labels"]}
            )
        case 3:
            h.patch(fresh, status=fresh["status"])
        case 4:
            h.add(random_namespace(random, random.choice(["one", "two"])))
        case 5:
            h.patch(random.choice(pods), metadata={"labels": {"a": None, "b": None} | labels(random)})
        case _:
            h.delete(pods.pop(random.randrange(len(pods))))
            pods.append(random_pod(random, f"p{serial}", **random.choice([{}, {"nodeName": name}])))
            h.add(pods[-1])


@pytest.mark.parametrize("seed", range(8))
def test_no_pod_that_fits_stays_parked(seed):
    random, h = Random(seed), Harness(check_hints=True, validate=False)
    pods = [random_pod(random, f"first-{i}") for i in range(12)]
    h.add(*(random_node(random, name) for name in "klmn"), *pods)
    for serial in range(40):
        h.run()
        change_something(h, random, pods, serial)
        h.advance(10)
    h.engine.cluster.validate()
    assert h.problems == []


def term(key, **wanted):
    return {"topologyKey": key, "labelSelector": {"matchLabels": wanted}}


def spread(i):
    return {"whenUnsatisfiable": "DoNotSchedule", **term("rack", tier="web", id=f"v{i}")}


UNLIKE = {
    "affinity": lambda i: {"affinity": {"podAffinity": {REQUIRED: [term(HOST, tier="web", id=f"v{i}")]}}},
    "spread": lambda i: {"topologySpreadConstraints": [spread(i)]},
    "selectors": lambda i: {"nodeSelector": {"os": "linux", "pool": f"v{i}"}},
    "requests": lambda i: {"cpu": f"{4001 + i}m", "memory": "1Gi"},
    "ports": lambda i: {"containers": [container(ports=[{"hostPort": 80}, {"hostPort": 1000 + i}])]},
    "tolerations": lambda i: {"tolerations": [{"key": f"k{i}", "operator": "Exists"}]},
}


def work_of_idle_events(kind, parked):
    h = Harness(validate=False)
    taints = [TAINT] * (kind == "tolerations")
    only = node("n", labels={"os": "linux"}, taints=taints)
    h.add(only, pod("web", nodeName="n", containers=[container(ports=[{"hostPort": 80}])]))
    h.add(*(pod(f"p{i}", labels={"id": f"p{i}"}, **UNLIKE[kind](i)) for i in range(parked)))
    h.run()
    before = h.engine.cluster.work.total
    other = pod(
        "other", nodeName="n", cpu=1, labels={"tier": "web"}, containers=[container(ports=[{"hostPort": 81}])]
    )
    h.add(other, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}})
    h.delete(other)
    h.patch(
        only, metadata={"labels": {"patched": "yes"}}, spec={"taints": [*taints, {**TAINT, "key": "more"}]}
    )
    h.patch(only, spec={"taints": taints}, status={"allocatable": {"memory": "32Gi"}})
    if kind != "ports":  # Any new node has their ports free.
        h.add(node("m", labels={"os": "linux"}, taints=taints))
    assert (h.run(), h.engine.queue.counts()["unschedulable"]) == ([], parked)
    return h.engine.cluster.work.total - before


@pytest.mark.parametrize("kind", UNLIKE)
def test_events_that_concern_no_parked_pod_cost_the_same_however_many_there_are(kind):
    assert work_of_idle_events(kind, 200) <= 1.1 * work_of_idle_events(kind, 20)


def full_node_that_has_a_taint(priority):
    h = Harness(check_hints=True)
    flapping, filler = node("flapping", taints=[TAINT]), pod("filler", cpu=4, nodeName="flapping")
    h.add(flapping, filler, node("small", cpu=1))
    h.add(*(pod(f"p{i}", cpu=f"{3000 + i}m", priority=priority) for i in range(3)))
    h.run()
    return h, flapping, filler


def test_pods_that_lack_cpu_are_not_tried_when_a_full_node_loses_its_taint():
    h, flapping, filler = full_node_that_has_a_taint(priority=0)
    for spec in ({"taints": []}, {"taints": [TAINT]}, {"taints": []}):
        h.patch(flapping, spec=spec)
        assert h.run() == []
    h.delete(filler)
    h.run()
    assert h.node_of("p0") == "flapping"


def test_a_pod_that_can_preempt_on_the_full_node_is_tried_when_it_loses_its_taint():
    h, flapping, _ = full_node_that_has_a_taint(priority=10)
    h.patch(flapping, spec={"taints": []})
    h.run()
    assert h.evicted == ["filler"]
