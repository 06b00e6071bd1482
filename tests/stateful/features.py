"""What a random pod may ask for. A new feature is one function here, and one rule in `rules.py`."""

from moorage.testing import node
from tests.plugins.devices import support as devices
from tests.plugins.volumes import support as storage
from tests.stateful.rules import ACCELERATOR, HOST, REQUIRED, ZONE, name_of

NODES = [f"n{i}" for i in range(4)]
APPS = "xy"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
FEATURES = {}


def feature(function):
    FEATURES[function.__name__] = function
    return function


def random_node(name, random):
    """The size goes with the name, so that a node which returns is not overfilled by its former pods."""
    return node(name, cpu=4 + 2 * (name == "n0"), pods=4, zone=random.choice("abc"))


def equipment(random):
    """The classes, volumes and devices that the features use."""
    yield from (storage.storage_class(), devices.GPU)
    yield from storage.bound("single", modes=["ReadWriteOncePod"])
    for name in NODES:
        disk = {"local": {"path": "/mnt/disk"}}
        yield from storage.bound(f"on-{name}", on=name, source=disk)
        yield from storage.bound(f"network-{name[1:]}")
        yield from (
            storage.volume(f"free-{name}-{i}", on=name, source=disk) for i in range(random.randint(0, 2))
        )
        yield storage.csi_node(name, count=random.randint(1, 2))
        yield devices.gpus(name, *[devices.device()] * random.choice([0, 1, 1, 2]))


def own_claims(pod):
    """The claims that come and go with the pod, and have its name."""
    if "resourceClaims" in pod["spec"]:
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name_of(pod)}]
        yield devices.claim(name_of(pod))
    for volume in pod["spec"].get("volumes", ()):
        if volume["name"] == "scratch":
            volume["persistentVolumeClaim"] = {"claimName": name_of(pod)}
            yield storage.claim(name_of(pod))


def _term(random):
    return {
        "topologyKey": random.choice([HOST, ZONE]),
        "labelSelector": {"matchLabels": {"app": random.choice(APPS)}},
    }


def _mount(pod, name, claim):
    pod["spec"].setdefault("volumes", []).append(
        {"name": name, "persistentVolumeClaim": {"claimName": claim}}
    )


@feature
def node_selector(pod, random):
    pod["spec"]["nodeSelector"] = {ZONE: random.choice("ab")}


@feature
def toleration(pod, random):
    pod["spec"]["tolerations"] = [{"key": TAINT["key"], "operator": "Exists"}]


@feature
def never_preempts(pod, random):
    pod["spec"]["preemptionPolicy"] = "Never"


@feature
def port(pod, random):
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]


@feature
def affinity(pod, random):
    pod["spec"].setdefault("affinity", {})["podAffinity"] = {REQUIRED: [_term(random)]}


@feature
def anti_affinity(pod, random):
    pod["spec"].setdefault("affinity", {})["podAntiAffinity"] = {REQUIRED: [_term(random)]}


@feature
def spread(pod, random):
    pod["spec"]["topologySpreadConstraints"] = [
        {**_term(random), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ]


@feature
def max_per(pod, random):
    pod["metadata"]["labels"]["moorage.dev/group"] = "capped"
    pod["metadata"]["annotations"]["moorage.dev/max-per"] = random.choice(
        [f"{HOST}=1", f"{ZONE}=1", f"{ZONE}=2"]
    )
    pod["metadata"]["annotations"]["moorage.dev/placement"] = f"{random.choice(['spread', 'pack'])}={ZONE}"


@feature
def bound_volume(pod, random):
    _mount(pod, "local", f"on-{random.choice(NODES)}")


@feature
def free_local_volume(pod, random):
    _mount(pod, "scratch", None)


@feature
def single_pod_volume(pod, random):
    _mount(pod, "single", "single")


@feature
def attached_volume(pod, random):
    _mount(pod, "network", f"network-{random.randrange(len(NODES))}")


@feature
def device(pod, random):
    pod["spec"]["resourceClaims"] = []


@feature
def extender(pod, random):
    for amounts in pod["spec"]["containers"][0]["resources"].values():
        amounts[ACCELERATOR] = "1"
