"""Objects that cost the engine much work. To add a case, write a function and list it in COSTLY."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks import gpus, volumes
from benchmarks.awkward.case import TENANT, Case, Change, Delete, Patch, Setting
from benchmarks.workloads import HOST, RACK, ZONE, uniform_nodes
from moorage.model.merge_patch import merged
from moorage.testing import manifests
from moorage.testing.manifests import Manifest, container, member, workload

BURST = 200
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
URGENT: dict[str, Any] = {"priorityClassName": "urgent", "priority": 1000}
URGENT_CLASS = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
}
NEARLY_A_NODE = "31900m"
_INDEX = "device.attributes['gpu.example.com'].index"

pod = partial(manifests.pod, namespace=TENANT)


def nodes_of(setting: Setting, count: int = 100) -> list[Manifest]:
    return uniform_nodes(max(3, setting.scaled(setting.nodes or count)))


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def of_tenant(manifest: Manifest) -> Manifest:
    return {**manifest, "metadata": {**manifest["metadata"], "namespace": TENANT}}


def _term(app: str, key: str = HOST) -> Manifest:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def _one_on_each(nodes: Sequence[Manifest], stem: str, **options: Any) -> list[Manifest]:
    return [pod(f"{stem}-{name}", nodeName=name, **options) for name in map(name_of, nodes)]


# Affinity.


def lonely_pods(count: int) -> list[Manifest]:
    """Each must be near a label of its own, which no pod has."""
    return [
        pod(f"lonely-{i}", affinity={"podAffinity": {REQUIRED: [_term(f"absent-{i}")]}}) for i in range(count)
    ]


def foreign_pods(count: int, nodes: Sequence[Manifest]) -> list[Manifest]:
    return [
        pod(
            f"foreign-{i}",
            labels={"app": "foreign"},
            schedulerName="other",
            nodeName=name_of(nodes[i % len(nodes)]),
        )
        for i in range(count)
    ]


def parked_affinity(setting: Setting) -> Case:
    nodes = nodes_of(setting)
    return Case(nodes, [lonely_pods(setting.scaled(2_000)), foreign_pods(setting.scaled(500), nodes)])


def preferred_terms(setting: Setting) -> Case:
    nodes = nodes_of(setting, 5_000)
    terms = [
        {
            "weight": 1,
            "podAffinityTerm": {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": f"k{i}"},
        }
        for i in range(setting.scaled(15_000))
    ]
    running = pod("shy", nodeName=name_of(nodes[0]), affinity={"podAntiAffinity": {PREFERRED: terms}})
    return Case(nodes, [[running]])


def _many_terms(setting: Setting, pods: int, terms: int) -> Case:
    def demanding(number: int) -> Manifest:
        required = [_term(f"a{number}-{i}") for i in range(setting.scaled(terms))]
        return pod(f"demanding-{number}", affinity={"podAffinity": {REQUIRED: required}})

    return Case(nodes_of(setting), [[demanding(number) for number in range(pods)]])


def required_terms(setting: Setting) -> Case:
    return _many_terms(setting, 1, 16_000)


def required_terms_burst(setting: Setting) -> Case:
    """With fewer terms each, since the API server would take minutes to store 200 of the largest."""
    return _many_terms(setting, setting.scaled(BURST), 1_000)


def one_a_node(setting: Setting) -> Case:
    """Every node has a lower pod, but evicting it would not help."""
    nodes = nodes_of(setting, 2_000)
    replica = {"labels": {"app": "a"}, "affinity": {"podAntiAffinity": {REQUIRED: [_term("a")]}}, **URGENT}
    running = [*_one_on_each(nodes, "replica", **replica), *_one_on_each(nodes, "lower", cpu=1)]
    return Case(
        [*nodes, URGENT_CLASS, *running],
        [[pod(f"more-{i}", **replica) for i in range(setting.scaled(BURST))]],
    )


# Devices.


def _slice(node: Manifest) -> Manifest:
    made = gpus.resource_slice(name_of(node))
    for index, device in enumerate(made["spec"]["devices"]):
        device["attributes"] |= {"index": {"int": index}, "model": {"string": "large"}}
    return made


def _request(name: str, expression: str) -> Manifest:
    return {
        "name": name,
        "exactly": {"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]},
    }


def _claiming(setting: Setting, count: int, devices: Callable[[int], Manifest]) -> Case:
    """Pods that each have a claim of their own, on nodes of eight devices."""
    nodes, names = nodes_of(setting, 300), [f"claim-{i}" for i in range(count)]
    claims = [{**gpus.claim(name), "spec": {"devices": devices(i)}} for i, name in enumerate(names)]
    wave = [of_tenant(each) for each in (*claims, *map(gpus.consumer, names))]
    return Case([*nodes, gpus.DEVICE_CLASS, *map(_slice, nodes)], [wave])


def _nested(number: int) -> Manifest:
    """It reads each device's own attribute, and differs for each claim, so no answer serves twice."""
    elements, uuid = list(range(30)), "device.attributes['gpu.example.com'].uuid"
    expression = f"{elements}.all(a, {elements}.all(b, a + b + size({uuid}) > -{number + 1}))"
    return {"requests": [_request("gpu", expression)]}


def _nine_of_eight(number: int) -> Manifest:
    requests = [_request(f"r{i}", f"{_INDEX} != {i} && {_INDEX} > -{number + 1}") for i in range(9)]
    return {"requests": requests, "constraints": [{"matchAttribute": "gpu.example.com/model"}]}


def nested_selector(setting: Setting) -> Case:
    return _claiming(setting, 1, _nested)


def nested_selector_burst(setting: Setting) -> Case:
    return _claiming(setting, setting.scaled(BURST), _nested)


def device_search(setting: Setting) -> Case:
    return _claiming(setting, 1, _nine_of_eight)


def device_search_burst(setting: Setting) -> Case:
    return _claiming(setting, setting.scaled(BURST), _nine_of_eight)


def parked_claims(setting: Setting) -> Case:
    case = _claiming(
        setting, setting.scaled(600), lambda i: {"requests": [_request("gpu", f"{_INDEX} == {i + 8}")]}
    )
    changed = case.standing[-1]
    return Case(
        case.standing, [*case.waves, [Patch(changed, {"spec": {"devices": changed["spec"]["devices"][1:]}})]]
    )


# Gangs.


def _gangs(count: int, size: int, key: str, **options: Any) -> list[Manifest]:
    asks = {"moorage.dev/gang-size": str(size), "moorage.dev/gang-topology-key": key}
    return [
        pod(f"gang-{gang}-{i}", annotations={"moorage.dev/gang": f"gang-{gang}", **asks}, **options)
        for gang in range(count)
        for i in range(size)
    ]


def _on_one_port(setting: Setting, gangs: int) -> Case:
    listening = container(ports=[{"containerPort": 80, "hostPort": 80}])
    return Case(nodes_of(setting, 1_000), [_gangs(gangs, 64, HOST, containers=[listening])])


def gang_port(setting: Setting) -> Case:
    return _on_one_port(setting, 1)


def gang_port_burst(setting: Setting) -> Case:
    return _on_one_port(setting, setting.scaled(4))


def _racks_one_short(setting: Setting) -> list[Manifest]:
    """Racks of 64 nodes, of which one is cordoned."""
    nodes = nodes_of(setting, 5_000)
    for i, each in enumerate(nodes):
        each["metadata"]["labels"][RACK] = f"rack-{i // 64}"
        each["spec"]["unschedulable"] = i % 64 == 0
    return nodes


def gang_full_racks(setting: Setting) -> Case:
    nodes = _racks_one_short(setting)
    lower = _one_on_each(nodes, "lower", cpu=NEARLY_A_NODE)
    return Case([*nodes, URGENT_CLASS, *lower], [_gangs(1, 64, RACK, cpu=NEARLY_A_NODE, **URGENT)])


def gang_idle_racks(setting: Setting) -> Case:
    nodes = _racks_one_short(setting)
    small = _one_on_each(nodes[:3], "small", cpu="10m")
    return Case(
        [*nodes, *small], [_gangs(1, 64, RACK, cpu=NEARLY_A_NODE), *([Delete(each)] for each in small)]
    )


# StatefulSets.


def running_set(
    nodes: Sequence[Manifest], size: int, annotations: dict[str, str]
) -> tuple[Manifest, list[Manifest]]:
    owner = workload("StatefulSet", pod("db", cpu="100m", annotations=annotations), size)
    return owner, [member(owner, i, nodeName=name_of(nodes[i % len(nodes)])) for i in range(size)]


def _returning(members: Sequence[Manifest], count: int) -> list[Sequence[Change]]:
    """All go, and some come back."""
    return [[*map(Delete, members)], [merged(each, {"spec": {"nodeName": None}}) for each in members[:count]]]


def returning_to_seats(setting: Setting) -> Case:
    nodes = nodes_of(setting, 1_000)
    owner, members = running_set(nodes, setting.scaled(1_000), {"moorage.dev/stable": "preferred"})
    return Case([*nodes, owner, *members], _returning(members, setting.scaled(300)))


def returning_to_volumes(setting: Setting) -> Case:
    nodes = nodes_of(setting, 1_000)
    quorum = {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": ZONE}
    owner, members = running_set(nodes, setting.scaled(1_000), quorum)
    owner["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": volumes.claim("data")["spec"]}
    ]
    disks = [_disk(f"data-{name_of(each)}", each["spec"]["nodeName"]) for each in members]
    for each, (_, claim) in zip(members, disks, strict=True):
        each["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name_of(claim)}}]
    storage = [volumes.STORAGE_CLASS, *(volume for volume, _ in disks), *(claim for _, claim in disks)]
    return Case([*nodes, *storage, owner, *members], _returning(members, setting.scaled(300)))


def _disk(name: str, node_name: str) -> tuple[Manifest, Manifest]:
    """A local volume, and the claim that is bound to it."""
    bound = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": name},
    }
    here = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node_name]}]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name_of(volumes.STORAGE_CLASS),
        "capacity": {"storage": "10Gi"},
        "local": {"path": "/mnt/disk"},
        "claimRef": {"namespace": TENANT, "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
    return volume, of_tenant(merged(volumes.claim(name), bound))


def seats(setting: Setting) -> Case:
    nodes = nodes_of(setting, 1_000)
    owner, members = running_set(nodes, setting.scaled(3_000), {"moorage.dev/stable": "preferred"})
    return Case([*nodes, owner, *members], [[*map(Delete, members)]])


def stable_sets(setting: Setting) -> Case:
    """They come to a cluster that runs as many pods."""
    nodes, count = nodes_of(setting), setting.scaled(3_000)
    templates = (pod(f"db-{i}", annotations={"moorage.dev/stable": "preferred"}) for i in range(count))
    return Case(
        [*nodes, *foreign_pods(count, nodes)], [[workload("StatefulSet", each, 1) for each in templates]]
    )


# Nodes.


def flapping_taint(setting: Setting) -> Case:
    nodes = nodes_of(setting)
    parked = [pod(f"parked-{i}", cpu=1) for i in range(setting.scaled(10_000))]
    taints = [[{"key": "example.com/flapping", "effect": "NoSchedule"}], None] * 3
    flaps = [[Patch(nodes[0], {"spec": {"taints": each}})] for each in taints]
    return Case([*nodes, *_one_on_each(nodes, "full", cpu=NEARLY_A_NODE)], [parked, *flaps])


_AFFINITY = (parked_affinity, preferred_terms, required_terms, required_terms_burst, one_a_node)
_DEVICES = (nested_selector, nested_selector_burst, device_search, device_search_burst, parked_claims)
_GANGS = (gang_port, gang_port_burst, gang_full_racks, gang_idle_racks)
_OTHERS = (returning_to_seats, returning_to_volumes, seats, stable_sets, flapping_taint)
COSTLY: dict[str, Callable[[Setting], Case]] = {
    each.__name__: each for each in _AFFINITY + _DEVICES + _GANGS + _OTHERS
}
