"""The resource scores have two forms, for many nodes and for one, which must agree to the point."""

import random

import pytest

from moorage.testing import Harness, node, pod
from moorage_plugins.balanced_allocation import NodeResourcesBalancedAllocation
from moorage_plugins.node_resources_fit import NodeResourcesFit

GPU = "example.com/gpu"


def configuration(rng, strategy):
    names = ["cpu", "memory", "ephemeral-storage", GPU]
    weighted = [{"name": name, "weight": rng.randrange(8)} for name in rng.sample(names, rng.randint(1, 4))]
    arguments = {
        "NodeResourcesFit": {"scoringStrategy": {"type": strategy, "resources": weighted}},
        "NodeResourcesBalancedAllocation": {"resources": [{"name": name} for name in rng.sample(names, 2)]},
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()]}],
    }


def amounts(rng, scale):
    """Some are missing, and some so large that their sum leaves int64."""
    others = {GPU: rng.randrange(3 * scale), "ephemeral-storage": rng.choice([0, 7 * scale, 2**62])}
    return {
        "cpu": f"{rng.choice([0, 1, 333, 500, 1700]) * scale}m",
        "memory": rng.choice([0, 3**19, 2**30, 10**9]) * scale,
        "resources": dict(rng.sample(sorted(others.items()), rng.randrange(3))),
    }


def scores(h):
    asked, nodes = h.pod("asked"), h.engine.cluster.nodes
    answers = (
        h.plugin(kind).score_nodes(asked, nodes)
        for kind in (NodeResourcesFit, NodeResourcesBalancedAllocation)
    )
    return [None if each is None else each.tolist() for each in answers]


@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated"])
@pytest.mark.parametrize("seed", range(12))
def test_scores_kept_up_node_by_node_equal_those_worked_out_at_once(seed, strategy):
    rng = random.Random(seed)
    config = configuration(rng, strategy)
    kept, fresh = Harness(config=config, validate=False), Harness(config=config, validate=False)
    cluster = [*(node(f"n{i}", **amounts(rng, 8)) for i in range(30)), pod("asked", **amounts(rng, 1))]
    running = [
        pod(f"p{i}", nodeName=f"n{rng.randrange(30)}", **(amounts(rng, 1) if i % 5 else {}))
        for i in range(90)
    ]
    kept.add(*cluster)
    for each in running:
        scores(kept)
        kept.add(each)
    fresh.add(*cluster, *running)
    assert scores(kept) == scores(fresh)
