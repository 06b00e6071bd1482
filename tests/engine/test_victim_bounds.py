"""The search for victims passes over nodes by a bound on their cost, and so must never miss the cheapest."""

import random

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container
from tests.plugins.support import rules
from tests.plugins.test_preemption import budget, on

NODES = [f"n{i}" for i in range(12)]
PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}


def full_cluster(rng):
    priorities = rng.choice([[0], [0, 0, 5], [-3, 0, 2, 200]])
    yield from (node(name, cpu=8) for name in NODES)
    for name in NODES:
        sizes = rng.choice([[8], [4, 4], [5, 2, 1], [2, 2, 2, 2], [3, 1, 1, 1, 1], [4, 2, 1, 1]])
        for i, cpu in enumerate(sizes):
            gang = rules(gang=f"g{rng.randrange(3)}", gang_size="2") if rng.random() < 0.15 else {}
            started = f"2024-01-{rng.randint(1, 28):02}T00:00:00Z"
            made = on(name, f"{name}-{i}", cpu, rng.choice(priorities), started, annotations=gang)
            if i == 0 and rng.random() < 0.7:
                made["spec"]["containers"][0] |= PORT
            if rng.random() < 0.03:
                made["metadata"]["deletionTimestamp"] = started
            yield made
            if rng.random() < 0.1:
                yield budget(f"{name}-{i}")


@pytest.mark.parametrize("seed", range(40))
def test_the_victims_cost_no_more_than_those_of_any_node_by_itself(seed):
    rng, costs = random.Random(seed), {}

    class Compare(Plugin):
        def post_filter(self, pod, candidates, reasons):
            for names in (NODES, *([name] for name in NODES)):
                among = candidates.select(candidates.named(names))
                found = self.scheduler.find_victims(pod, among, below_priority=pod.priority)
                if not isinstance(found, Status):
                    costs[tuple(names)] = found.cost

    asks = container(cpu=rng.randint(2, 8)) | (PORT if seed % 3 == 0 else {})
    h = Harness(Compare)
    h.add(*full_cluster(rng), pod("p", priority=100, containers=[asks], preemptionPolicy="Never"))
    h.run()
    assert costs.pop(tuple(NODES)) == min(costs.values())
