"""Random pods. A trait is a function that adds one feature to a pod: to cover a new rule, write a trait.

Traits apply in the order of this file, so those that look at all containers come after those that add some.
"""

from moorage.testing.manifests import container, controlled_by, pod
from tests.e2e.differential import neighbours, node_selectors, vocabulary
from tests.e2e.differential.vocabulary import FPGA, GPU, HUGE_PAGES, STORAGE, some

CPUS = [None, "0", "10m", "100m", "333m", "0.5", "1", "1500m", "3"]
MEMORIES = [None, "0", "64Mi", "129e6", "500M", "1Gi", "1.5Gi", "5Gi"]
TRAITS = {}


def trait(chance):
    def register(add):
        TRAITS[add] = chance
        return add

    return register


def random_pod(rng, name, node_names, traits=TRAITS, **spec):
    """A pod, and the names of the traits that it got."""
    manifest = pod(name, containers=[random_container(rng, "app")], **spec)
    chosen = [add for add in traits if rng.random() < TRAITS[add]]
    for add in chosen:
        add(rng, manifest, node_names)
    return manifest, [add.__name__ for add in chosen]


def random_container(rng, name, **fields):
    return container(name, cpu=rng.choice(CPUS), memory=rng.choice(MEMORIES), **fields)


def containers_of(manifest):
    return manifest["spec"]["containers"] + manifest["spec"].get("initContainers", [])


def ask_for(rng, manifest, resource, amounts):
    for each in some(rng, containers_of(manifest), 2, least=1):
        resources = each["resources"]
        resources["requests"][resource] = resources["limits"][resource] = rng.choice(amounts)
        if resource == HUGE_PAGES:  # The server refuses huge pages on their own.
            resources["requests"].setdefault("memory", "64Mi")


def add_init_container(rng, manifest, **fields):
    others = manifest["spec"].setdefault("initContainers", [])
    others.insert(rng.randint(0, len(others)), random_container(rng, f"init-{len(others)}", **fields))


def affinity(manifest, kind):
    return manifest["spec"].setdefault("affinity", {}).setdefault(kind, {})


def spread(manifest):
    return manifest["spec"].setdefault("topologySpreadConstraints", [])


@trait(0.2)
def second_container(rng, manifest, _):
    manifest["spec"]["containers"].append(random_container(rng, "second"))


@trait(0.2)
def init_containers(rng, manifest, _):
    for _ in range(rng.randint(1, 2)):
        add_init_container(rng, manifest)


@trait(0.2)
def sidecars(rng, manifest, _):
    for _ in range(rng.randint(1, 2)):
        add_init_container(rng, manifest, restartPolicy="Always")


@trait(0.08)
def no_requests(rng, manifest, _):
    for each in containers_of(manifest):
        each["resources"]["requests"].clear()


@trait(0.1)
def very_large(rng, manifest, _):
    resource, amount = rng.choice([("cpu", "15"), ("cpu", "63"), ("memory", "31Gi"), ("memory", "1Ti")])
    manifest["spec"]["containers"][0]["resources"]["requests"][resource] = amount


@trait(0.2)
def extended_resources(rng, manifest, _):
    ask_for(rng, manifest, rng.choice([GPU, GPU, FPGA]), ["0", "1", "1", "2", "4"])


@trait(0.1)
def huge_pages(rng, manifest, _):
    ask_for(rng, manifest, HUGE_PAGES, ["64Mi", "200Mi", "512Mi"])


@trait(0.12)
def ephemeral_storage(rng, manifest, _):
    ask_for(rng, manifest, STORAGE, ["1Gi", "15G", "60Gi"])


@trait(0.12)
def overhead(rng, manifest, _):
    manifest["spec"]["runtimeClassName"] = vocabulary.RUNTIME_CLASS["metadata"]["name"]


@trait(0.15)
def pod_level_resources(rng, manifest, _):
    amounts = {"cpu": (["700m", "2", "5"], "100m"), "memory": (["700Mi", "3Gi", "9G"], "64Mi")}
    requests = {}
    for resource in some(rng, amounts, 2, least=1):
        whole, part = amounts[resource]
        requests[resource] = rng.choice(whole)
        for each in containers_of(manifest):  # Together they may not ask for more than the pod.
            if resource in each["resources"]["requests"]:
                each["resources"]["requests"][resource] = part
    manifest["spec"]["resources"] = {"requests": requests}


@trait(0.3)
def host_ports(rng, manifest, _):
    for number in some(rng, vocabulary.PORTS, 2, least=1):
        address = {"hostIP": rng.choice(vocabulary.HOST_IPS), "protocol": rng.choice(vocabulary.PROTOCOLS)}
        ports = rng.choice(containers_of(manifest)).setdefault("ports", [])
        ports.append({"containerPort": number, "hostPort": number, **address})


@trait(0.5)
def images(rng, manifest, _):
    for each in containers_of(manifest):
        each["image"] = rng.choice(list(vocabulary.IMAGES))


@trait(0.45)
def tolerations(rng, manifest, _):
    manifest["spec"]["tolerations"] = [random_toleration(rng) for _ in range(rng.randint(1, 3))]


def random_toleration(rng):
    effect = rng.choice(["", "", "NoSchedule", "NoExecute", "PreferNoSchedule"])
    key = rng.choice([*vocabulary.TAINTS, *vocabulary.TAINTS, "node.kubernetes.io/unschedulable", ""])
    if key not in vocabulary.TAINTS or rng.random() < 0.4:
        return {"key": key, "operator": "Exists", "effect": effect}
    value = rng.choice(vocabulary.TAINTS[key])
    return {"key": key, "operator": rng.choice(["", "Equal"]), "value": value, "effect": effect}


@trait(0.15)
def node_selector(rng, manifest, _):
    keys = some(rng, vocabulary.LABELS, 2, least=1)
    manifest["spec"]["nodeSelector"] = {key: rng.choice(vocabulary.LABELS[key]) for key in keys}


@trait(0.25)
def required_node_affinity(rng, manifest, node_names):
    affinity(manifest, "nodeAffinity").update(node_selectors.required(rng, node_names))


@trait(0.1)
def named_nodes(rng, manifest, node_names):
    affinity(manifest, "nodeAffinity").update(node_selectors.required_by_name(rng, node_names))


@trait(0.35)
def preferred_node_affinity(rng, manifest, node_names):
    affinity(manifest, "nodeAffinity").update(node_selectors.preferred(rng, node_names))


@trait(0.25)
def other_namespace(rng, manifest, _):
    manifest["metadata"]["namespace"] = rng.choice(list(vocabulary.NAMESPACES))


@trait(0.9)
def labels(rng, manifest, _):
    chosen = {key: rng.choice(values) for key, values in vocabulary.POD_LABELS.items() if rng.random() < 0.8}
    manifest["metadata"]["labels"] = chosen


@trait(0.35)
def controller(rng, manifest, _):
    app = manifest["metadata"]["labels"].get("app", "web")
    owner = neighbours.controller(rng.choice(neighbours.CONTROLLERS), app)
    manifest["metadata"]["ownerReferences"] = [controlled_by(owner)]


@trait(0.2)
def hard_spread(rng, manifest, _):
    spread(manifest).extend(neighbours.constraints(rng, neighbours.HARD))


@trait(0.25)
def soft_spread(rng, manifest, _):
    spread(manifest).extend(neighbours.constraints(rng, neighbours.SOFT))


@trait(0.12)
def required_pod_affinity(rng, manifest, _):
    affinity(manifest, "podAffinity")[node_selectors.REQUIRED] = neighbours.required(rng)


@trait(0.12)
def required_pod_anti_affinity(rng, manifest, _):
    affinity(manifest, "podAntiAffinity")[node_selectors.REQUIRED] = neighbours.required(rng)


@trait(0.2)
def preferred_pod_affinity(rng, manifest, _):
    affinity(manifest, "podAffinity")[node_selectors.PREFERRED] = neighbours.preferred(rng)


@trait(0.2)
def preferred_pod_anti_affinity(rng, manifest, _):
    affinity(manifest, "podAntiAffinity")[node_selectors.PREFERRED] = neighbours.preferred(rng)
