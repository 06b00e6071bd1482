"""One seed's devices, and pods that claim them.

Moorage follows 1.37, so what 1.34 does otherwise is left out, with a comment at each place. Every pool is complete,
because 1.34 allocates from one that is not.
"""

import random
from dataclasses import dataclass

from moorage.testing import node
from tests.plugins.devices.support import (
    ATTRIBUTES,
    CAPACITY,
    DRIVER,
    allocation,
    ask,
    claim,
    device,
    gpus,
    resource,
    selectors,
    user,
)

PROBES_PER_CLUSTER = 25
ZONE = "topology.kubernetes.io/zone"
EXPRESSIONS = [
    f"{ATTRIBUTES}.numa == 1",
    f"{ATTRIBUTES}.numa != 2",
    f"{CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0",
    f"'rack' in {ATTRIBUTES}",
    "device.allowMultipleAllocations",
]
WHOLE = "!device.allowMultipleAllocations"
NO_PARTITION = f"!{ATTRIBUTES}.partition"
REAL = f"'numa' in {ATTRIBUTES}"
MOST_DEVICES = 7
POLICIES = [
    None,
    {"default": "4Gi"},
    {"default": "8Gi", "validValues": ["4Gi", "8Gi", "16Gi"]},
    {"default": "2Gi", "validRange": {"min": "2Gi"}},
    {"default": "5Gi", "validRange": {"min": "2Gi", "step": "3Gi", "max": "14Gi"}},
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "worn", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "worn", "operator": "Equal", "value": "badly"},
]


@dataclass
class DeviceCluster:
    objects: list[dict]
    held: dict[str, dict]  # By name, the status of each claim that is allocated from the start.
    probes: list[dict]  # Pods. One that is placed keeps its devices.


def random_cluster(seed):
    rng = random.Random(seed)
    names = [f"node-{i}" for i in range(rng.randint(3, 7))]
    local = [random_slice(rng, name) for name in names]
    held = {f"held-{each['metadata']['name']}": random_status(rng, each) for each in local[::2]}
    zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["x"]}]}]}
    reach = rng.choice([{"allNodes": True}, {"nodeSelector": zone}])
    outdated = gpus(names[0], device(), device(), name="outdated", generation=0)
    plain = [each["spec"]["nodeName"] for each in local if "sharedCounters" not in each["spec"]]
    chosen = {"pool": rng.choice(plain or ["network"]), "device": "d0"}
    rule = resource("DeviceTaintRule", "rule", deviceSelector=chosen, taint=random_taint(rng))
    optional = [
        padded(gpus("network", random_device(rng, False), **reach)),
        outdated,
        rule | {"apiVersion": "resource.k8s.io/v1alpha3"},
    ]
    objects = [
        resource("DeviceClass", "gpu", selectors=selectors(REAL)),
        resource("DeviceClass", "large", selectors=selectors(REAL, EXPRESSIONS[2])),
        *(node(name, zone=rng.choice("xy")) for name in names),
        *map(padded, local),
        *(each for each in optional if rng.random() < 0.5),
        *map(claim, held),
    ]
    probes, known = [], list(held)
    for number in range(PROBES_PER_CLUSTER):
        name = f"probe-{number}"
        new = [random_claim(rng, f"{name}-{i}", i == 0) for i in range(rng.choice([1, 1, 1, 2]))]
        own = [each["metadata"]["name"] for each in new]
        probes.append(user(name, *own, *rng.sample(known, rng.random() < 0.1)))
        known += own
        objects += new
    return DeviceCluster(objects, held, probes)


def padded(made):
    """With ample devices in front, which no class selects.

    For a request's nth device, 1.34 also checks the capacity of the slice's nth, and crashes if there is none.
    """
    ample = {name: {"value": "1Ti"} for name in ("memory", "cores")}
    padding = [{"name": f"padding-{i}", "capacity": ample} for i in range(MOST_DEVICES + 1)]
    return made | {"spec": made["spec"] | {"devices": padding + made["spec"]["devices"]}}


def random_slice(rng, on):
    is_partitioned = rng.random() < 0.4
    made = gpus(on, *(random_device(rng, is_partitioned) for _ in range(rng.randint(3, MOST_DEVICES))))
    if is_partitioned:
        made["spec"]["sharedCounters"] = [{"name": name, "counters": counters(rng, 4, 8)} for name in "ab"]
    return made


def counters(rng, least, most):
    return {name: {"value": str(rng.randint(least, most))} for name in ("slots", "lanes")}


def random_device(rng, is_partition):
    made = device(rng.randrange(3), rng.choice(["16Gi", "40Gi"]))
    if rng.random() < 0.7:
        made["attributes"]["rack"] = {"string": rng.choice("pq")}
    # 1.34 keeps the counters of a partition that it passes over for a taint, and miscounts those of a shared one.
    if not is_partition and rng.random() < 0.2:
        made["taints"] = [random_taint(rng)]
    if is_partition:
        made["consumesCounters"] = [{"counterSet": rng.choice("ab"), "counters": counters(rng, 1, 4)}]
    elif rng.random() < 0.5:
        made["allowMultipleAllocations"] = True
        made["capacity"]["memory"]["requestPolicy"] = rng.choice(POLICIES)
        if rng.random() < 0.4:
            made["capacity"]["cores"] = {"value": "10", "requestPolicy": rng.choice([None, {"default": "3"}])}
    made["attributes"]["partition"] = {"bool": is_partition}
    made["attributes"]["serial"] = {"int": rng.getrandbits(60)}
    return made


def random_taint(rng):
    return {
        "key": "worn",
        "value": rng.choice(["badly", ""]),
        "effect": rng.choice(["NoSchedule", "NoExecute"]),
    }


def random_status(rng, resource_slice):
    """A consumer that is no pod keeps either scheduler from giving the allocation back."""
    spec = resource_slice["spec"]
    chosen = rng.choice(spec["devices"])
    allocated = allocation(spec["nodeName"], chosen["name"])
    allocated["allocationTimestamp"] = "2025-01-01T00:00:00Z"  # Without one, 1.34 fails to add a consumer.
    if chosen.get("allowMultipleAllocations"):
        consumed = {name: {"memory": "8Gi", "cores": "3"}[name] for name in chosen["capacity"]}
        share = {"shareID": "00000000-0000-4000-8000-000000000000", "consumedCapacity": consumed}
        allocated["devices"]["results"][0] |= share
    return {"allocation": allocated, "reservedFor": [{"resource": "jobs", "name": "job", "uid": "job"}]}


def random_claim(rng, name, is_first):
    is_constrained = rng.random() < 0.35
    asks = [
        [random_ask(rng, is_constrained) for _ in range(2)]
        if rng.random() < 0.25
        else random_ask(rng, is_constrained)
        for _ in range(rng.choice([1, 1, 2, 3]))
    ]
    # 1.34 does not take back "all" devices when it backtracks, and fails the attempt if one breaks a constraint.
    if is_first and not is_constrained and rng.random() < 0.2:
        asks[0] = random_ask(rng, False, ["all"])
    # 1.34 takes equal values of two devices for distinct, so only the serial number is asked to be.
    kind, attribute = rng.choice([("match", "numa"), ("match", "rack"), ("distinct", "serial")])
    among = rng.sample([f"r{i}" for i in range(len(asks))], rng.randint(0, len(asks)))
    constraint = {f"{kind}Attribute": f"{DRIVER}/{attribute}", "requests": among}
    return claim(name, *asks, constraints=[constraint] * is_constrained)


def random_ask(rng, is_constrained, counts=(1, 1, 1, 1, 1, 2)):
    made = ask(rng.choice(counts), *rng.sample(EXPRESSIONS, rng.random() < 0.4))
    # 1.34 lets one request take a shared device twice, and leaves a full one out of "all".
    if made.get("count") != 1:
        made["selectors"] = selectors(WHOLE, *rng.sample(EXPRESSIONS[:-1], len(made["selectors"])))
    if is_constrained:  # 1.34 also keeps the counters of a partition that a constraint rules out.
        made["selectors"] += selectors(NO_PARTITION)
    if rng.random() < 0.15:
        made["deviceClassName"] = "large"
    if rng.random() < 0.3:
        made["tolerations"] = [rng.choice(TOLERATIONS)]
    if rng.random() < 0.5:
        amounts = {"memory": f"{rng.choice([1, 3, 6, 9, 15, 20])}Gi"}
        made["capacity"] = {"requests": amounts | ({"cores": "4"} if rng.random() < 0.15 else {})}
    return made
