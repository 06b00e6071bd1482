"""A random configuration, with a profile for each way of setting the plugins up."""

from tests.e2e.differential import neighbours, node_selectors
from tests.e2e.differential.vocabulary import FPGA, GPU, HUGE_PAGES, STORAGE, some

SCORE_PLUGINS = [
    "ImageLocality",
    "InterPodAffinity",
    "NodeAffinity",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "PodTopologySpread",
    "TaintToleration",
]


def random_config(rng, node_names):
    ratio = {"requestedToCapacityRatio": {"shape": random_shape(rng)}}
    added = {**node_selectors.required(rng, node_names), **node_selectors.preferred(rng, node_names)}
    weights = [{"name": name, "weight": rng.randint(1, 9)} for name in some(rng, SCORE_PLUGINS, 3, least=1)]
    ignored = rng.choice([{"ignoredResources": [FPGA]}, {"ignoredResourceGroups": ["nvidia.com"]}])
    disabled = rng.choice(["NodePorts", "NodeUnschedulable", "TaintToleration", "NodeAffinity"])
    kinds = some(rng, [neighbours.HARD, neighbours.SOFT], 2, least=1)
    listed = [each for kind in kinds for each in neighbours.constraints(rng, kind, own=False)]
    profiles = {
        "defaults": {},
        "least-allocated": strategy(rng, "LeastAllocated"),
        "most-allocated": strategy(rng, "MostAllocated"),
        "capacity-ratio": strategy(rng, "RequestedToCapacityRatio", **ratio),
        "added-affinity": arguments(NodeAffinity={"addedAffinity": added}),
        "neighbourly": arguments(
            PodTopologySpread={"defaultingType": "List", "defaultConstraints": listed},
            InterPodAffinity={
                "hardPodAffinityWeight": rng.choice([0, 7, 100]),
                "ignorePreferredTermsOfExistingPods": rng.random() < 0.5,
            },
        ),
        "reweighted": {"plugins": {"score": {"enabled": weights}}},
        "lenient": {
            **arguments(NodeResourcesFit=ignored),
            "plugins": {"multiPoint": {"disabled": [{"name": disabled}]}},
        },
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": name, **profile} for name, profile in profiles.items()],
    }


def arguments(**by_plugin):
    return {"pluginConfig": [{"name": name, "args": args} for name, args in by_plugin.items()]}


def strategy(rng, kind, **more):
    weighted = [{"name": name, "weight": rng.randint(1, 5)} for name in random_resources(rng)]
    balanced = [{"name": name, "weight": 1} for name in random_resources(rng)]
    return arguments(
        NodeResourcesFit={"scoringStrategy": {"type": kind, "resources": weighted, **more}},
        NodeResourcesBalancedAllocation={"resources": balanced},
    )


def random_resources(rng):
    return some(rng, ["cpu", "memory"], 2, least=1) + some(rng, [GPU, FPGA, HUGE_PAGES, STORAGE], 3)


def random_shape(rng):
    utilizations = sorted(some(rng, [0, 7, 30, 55, 80, 100], 4, least=2))
    return [{"utilization": utilization, "score": rng.randint(0, 10)} for utilization in utilizations]
