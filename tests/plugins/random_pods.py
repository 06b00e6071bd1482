"""Seeded pods and nodes over few labels, so that their rules often meet."""

from moorage.testing import node, pod
from moorage.testing.manifests import container

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def some(random, make, most=2):
    return [make(random) for _ in range(random.randint(0, most))]


def labels(random):
    return {key: random.choice("xy") for key in "ab" if random.random() < 0.7}


def requirement(random):
    operator = random.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    values = random.sample("xy", random.randint(1, 2)) if "In" in operator else []
    return {"key": random.choice("ab"), "operator": operator, "values": values}


def selector(random):
    return {"matchExpressions": some(random, requirement)}


def term(random):
    scope = random.choice([{}, {}, {"namespaces": ["one", "two"]}, {"namespaceSelector": selector(random)}])
    return {"topologyKey": random.choice([HOST, ZONE]), "labelSelector": selector(random), **scope}


def constraint(random):
    return {
        "topologyKey": random.choice([HOST, ZONE]),
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector(random),
        "nodeTaintsPolicy": random.choice(["Honor", "Ignore"]),
    }


def port(random):
    return {"hostPort": random.choice([80, 81]), "hostIP": random.choice(["", "10.0.0.1", "10.0.0.2"])}


def taint(random):
    return {"key": random.choice("st"), "value": random.choice("12"), "effect": "NoSchedule"}


def toleration(random):
    exists = {"key": random.choice(["s", "t", ""]), "operator": "Exists"}
    return random.choice([taint(random), exists, {"key": "s", "operator": "Gt", "value": "1"}])


def random_pod(random, name, about="", **spec):
    """With two rules, one of which has the word `about` in it."""
    node_terms = [{"matchExpressions": [requirement(random), requirement(random)]} for _ in range(2)]
    rules = [
        {"affinity": {"podAffinity": {REQUIRED: some(random, term)}}},
        {"affinity": {"podAntiAffinity": {REQUIRED: some(random, term)}}},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": node_terms}}}},
        {"topologySpreadConstraints": some(random, constraint)},
        {"containers": [container(ports=some(random, port))]},
        {"nodeSelector": labels(random)},
        {"tolerations": some(random, toleration)},
        {"cpu": random.randint(1, 4), "memory": f"{random.randint(1, 12)}Gi"},
    ]
    for rule in (random.choice(rules), random.choice([each for each in rules if about in str(each)])):
        spec |= rule
    return pod(name, namespace=random.choice(["one", "two"]), labels=labels(random), **spec)


def random_node(random, name):
    host = {HOST: "shared"} if random.random() < 0.25 else {}
    return node(
        name,
        cpu=random.randint(1, 4),
        zone=random.choice(["east", "west", None]),
        labels=labels(random) | host,
        taints=some(random, taint) if random.random() < 0.4 else [],
        unschedulable=random.random() < 0.1,
    )


def random_namespace(random, name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels(random)}}
