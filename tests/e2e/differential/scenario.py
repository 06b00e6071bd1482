"""One seed's cluster, configuration and probes."""

import random
from dataclasses import dataclass

from tests.e2e.differential import neighbours, pods
from tests.e2e.differential.nodes import random_node
from tests.e2e.differential.profiles import random_config
from tests.e2e.differential.vocabulary import RUNTIME_CLASS

PROBES_PER_SCENARIO = 25

# Residents are put on nodes without a scheduler, so some nodes are overcommitted.
RESIDENT_TRAITS = [
    pods.second_container,
    pods.init_containers,
    pods.sidecars,
    pods.no_requests,
    pods.extended_resources,
    pods.huge_pages,
    pods.ephemeral_storage,
    pods.overhead,
    pods.pod_level_resources,
    pods.host_ports,
    pods.other_namespace,
    pods.labels,
    pods.required_pod_affinity,
    pods.required_pod_anti_affinity,
    pods.preferred_pod_affinity,
    pods.preferred_pod_anti_affinity,
]


@dataclass
class Probe:
    manifest: dict
    traits: list[str]


@dataclass
class Scenario:
    config: dict
    objects: list[dict]  # Created before either scheduler starts, as are the residents after them.
    residents: list[dict]
    terminating: set[str]  # Names of residents.
    statuses: dict[str, dict]  # By pod name. The server drops the status of a pod that is being created.
    probes: list[Probe]  # Offered one at a time. One that is placed stays, so the cluster fills up.


def random_scenario(seed):
    rng = random.Random(seed)
    names = [f"node-{i}" for i in range(rng.randint(5, 24))]
    config = random_config(rng, names)
    residents = [
        pods.random_pod(rng, f"resident-{i}", names, RESIDENT_TRAITS, nodeName=rng.choice(names))[0]
        for i in range(rng.randint(0, 2 * len(names)))
    ]
    profiles = [profile["schedulerName"] for profile in config["profiles"]]
    return Scenario(
        config=config,
        objects=[
            RUNTIME_CLASS,
            *neighbours.namespaces(),
            *neighbours.services(rng),
            *neighbours.controllers(rng),
            *(random_node(rng, name) for name in names),
        ],
        residents=residents,
        terminating={each["metadata"]["name"] for each in residents if rng.random() < 0.1},
        statuses={each["metadata"]["name"]: random_status(rng) for each in residents if rng.random() < 0.3},
        probes=[
            Probe(*pods.random_pod(rng, f"probe-{i}", names, schedulerName=rng.choice(profiles)))
            for i in range(PROBES_PER_SCENARIO)
        ],
    )


def random_status(rng):
    """Of a pod that has finished, or whose container is being resized."""
    if rng.random() < 0.3:
        return {"phase": rng.choice(["Succeeded", "Failed"])}
    actual, allocated = (pods.random_container(rng, "app")["resources"]["requests"] for _ in range(2))
    app = {"name": "app", "resources": {"requests": actual}, "allocatedResources": allocated}
    resize = {"type": "PodResizePending", "status": "True", "reason": rng.choice(["Deferred", "Infeasible"])}
    return {"phase": "Running", "containerStatuses": [app], "conditions": [resize]}
