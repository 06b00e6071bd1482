"""A cluster of constant size in which no name or label is ever used twice."""

import itertools
import random
from collections import deque
from typing import Any

from benchmarks.soak.lopsided import Lopsided
from moorage.testing.client import Client
from moorage.testing.errors import ApiError
from moorage.testing.manifests import Manifest, member, node, pod, workload

NODES = 24
TENANTS = 40
REPLICAS = 5
PODS_A_STEP = REPLICAS + 1  # One member of an older tenant is also made anew.
ZONE, HOST, RACK = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "example.com/rack"


class Churn:
    """The tenants ask for a little more than the nodes have, so some pods wait and some preempt."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = random.Random(0)
        self._steps = itertools.count()
        self._node_numbers = itertools.count()
        self._nodes = deque(self._add_node() for _ in range(NODES))
        self._tenants: deque[list[Manifest]] = deque()
        self._lopsided = Lopsided(client)

    def step(self) -> None:
        number = next(self._steps)
        self._tenants.append(self._add_tenant(number))
        if len(self._tenants) > TENANTS:
            self._remove_tenant(self._tenants.popleft())
        self._recreate(self._random.choice(self._tenants)[-1])
        self._lopsided.step(number, self._nodes[-1])
        self._client.patch("Node", self._random.choice(self._nodes), _relabelling(number))
        if number % 4 == 0:
            self._nodes.append(self._add_node())
            self._client.delete("Node", self._nodes.popleft())

    def _add_node(self) -> str:
        number = next(self._node_numbers)
        name = f"node-{number}"
        made = node(
            name,
            cpu=5,
            zone=f"zone-{number % 3}-{number // 48}",
            labels={RACK: f"rack-{number // 4}", f"example.com/{name}": "true"},
            resources={f"example.com/device-{number // 12}": 4},
            status={"images": [{"names": [f"image-{number}"], "sizeBytes": 1 << 28}]},
            taints=[{"key": name, "effect": "PreferNoSchedule"}],
        )
        self._client.create(made)
        return name

    def _add_tenant(self, number: int) -> list[Manifest]:
        name = f"tenant-{number}"
        traits = _traits(name)
        template = pod(
            name,
            namespace=name,
            cpu=1,
            memory=(1 << 26) + number,
            labels={f"example.com/{name}": "true"},
            priorityClassName=name,
            **traits[number % len(traits)],
        )
        surroundings = _surroundings(name, priority=self._random.randrange(1000))
        if number % 3 == 0:
            surroundings.append(_quota(name))
        for manifest in surroundings:
            self._client.create(manifest)
        kind = self._random.choice(["StatefulSet", "ReplicaSet"])
        owner = self._client.create(workload(kind, template, REPLICAS))
        members = [member(owner, ordinal) for ordinal in range(REPLICAS)]
        self._client.create_all(members)
        return [*surroundings, owner, *members]

    def _remove_tenant(self, objects: list[Manifest]) -> None:
        for manifest in reversed(objects):
            self._delete(manifest)
        namespace = objects[0]  # No controller runs that would finish its deletion.
        self._client.request("PUT", f"/api/v1/namespaces/{namespace['metadata']['name']}/finalize", namespace)

    def _recreate(self, manifest: Manifest) -> None:
        self._delete(manifest)
        self._client.create(manifest)

    def _delete(self, manifest: Manifest) -> None:
        metadata = manifest["metadata"]
        try:
            self._client.delete(manifest["kind"], metadata["name"], metadata.get("namespace", ""))
        except ApiError as error:
            if error.status != 404:  # Otherwise it was preempted.
                raise


def _relabelling(number: int) -> Manifest:
    return {"metadata": {"labels": {"example.com/revision": str(number)}}}


def _surroundings(name: str, priority: int) -> list[Manifest]:
    inside, app = {"name": name, "namespace": name}, {"app": name}
    budget = {"maxUnavailable": 1, "selector": {"matchLabels": app}}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": app}},
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": priority,
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": inside,
            "spec": {"clusterIP": "None", "selector": app},
        },
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": inside, "spec": budget},
    ]


def _quota(name: str) -> Manifest:
    spec = {"namespaces": [name], "guaranteed": {"cpu": 3}, "limit": {"cpu": REPLICAS}}
    return {"apiVersion": "moorage.dev/v1", "kind": "TeamQuota", "metadata": {"name": name}, "spec": spec}


def _traits(name: str) -> list[dict[str, Any]]:
    selector = {"labelSelector": {"matchLabels": {"app": name}}}
    spread = {**selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    elsewhere = {"matchExpressions": [{"key": RACK, "operator": "NotIn", "values": [name]}]}
    return [
        {},
        {"topologySpreadConstraints": [spread]},
        {"affinity": {"podAntiAffinity": {required: [{**selector, "topologyKey": HOST}]}}},
        {"affinity": {"podAffinity": {required: [{**selector, "topologyKey": ZONE}]}}},
        {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [elsewhere]}}}},
        {"tolerations": [{"key": name, "operator": "Exists"}]},
        {"nodeSelector": {f"example.com/{name}": "nowhere"}},
        {"resources": {f"example.com/{name}": 1}},
        {"annotations": {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": ZONE}},
        {"annotations": {"moorage.dev/stable": "preferred"}},
        {"annotations": {"moorage.dev/placement": f"spread={ZONE}, pack={RACK}"}},
        {"annotations": {"moorage.dev/gang": name, "moorage.dev/gang-size": str(REPLICAS)}},
        {"schedulerName": "default-scheduler"},
    ]
