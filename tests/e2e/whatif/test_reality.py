"""Random changes are made in `simulate` and on the real control plane, and both end the same way.

The nodes and pods are such that how many pods wait does not hang on which of equal nodes a pod gets.
`REALITY_CHANGES=100` makes a longer run.
"""

import json
import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from moorage.testing.errors import ApiError
from moorage.testing.manifests import workload
from tests.e2e.plugins.support import members, wait_rolled_out
from tests.plugins.support import ZONE, rules
from tests.whatif.support import run, thing

CONTROLLERS = ("deployment", "replicaset", "statefulset", "disruption")


@pytest.fixture(scope="module")
def cluster(shared_plane):
    shared_plane.start_moorage()
    shared_plane.start_controllers(*CONTROLLERS)
    shared_plane.start_kubelet()
    yield shared_plane
    shared_plane.reset()


class Case:
    """Each node has slots of a resource for each workload, so the two do not race for room."""

    def __init__(self, seed):
        self.draw, self.id = random.Random(seed), f"case{seed}"
        self.slots = self.draw.randint(1, 2)
        self.nodes = [f"{self.id}-{zone}{i}" for zone in "abc" for i in range(self.draw.randint(1, 2))]
        self.web, self.db = f"{self.id}-web", f"{self.id}-db"
        self.replicas = {self.web: self.draw.randint(2, len(self.nodes) * self.slots), self.db: 3}
        self.key = self.draw.choice([{"ha_topology_key": ZONE}, {}])
        self.order = self.draw.choice(["OrderedReady", "Parallel"])
        self.strategy = {
            "rollingUpdate": {"maxSurge": self.draw.randint(1, 2), "maxUnavailable": self.draw.randint(0, 1)}
        }

    def workload(self, name, replicas=None, wants=1, version="1"):
        asks = rules(ha="quorum", **self.key) if name == self.db else {}
        template = pod(
            name, resources={f"example.com/{name}": wants}, annotations={"version": version, **asks}
        )
        replicas = replicas or self.replicas[name]
        if name == self.db:
            return workload("StatefulSet", template, replicas, podManagementPolicy=self.order)
        return workload("Deployment", template, replicas, strategy=self.strategy)

    def objects(self):
        room = {f"example.com/{name}": self.slots for name in self.replicas}
        yield from (
            node(name, zone=name[-2], labels={"case": self.id}, resources=room) for name in self.nodes
        )
        for name in self.replicas:
            yield self.workload(name)
            if (allowed := self.draw.choice([None, 0, 1])) is not None:
                spec = {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": allowed}
                yield thing("policy/v1", "PodDisruptionBudget", name, spec=spec)


def state(plane, case):
    """By workload: how many pods are Ready, and how many have been refused."""

    def counts(pods):
        conditions = [
            {each["type"]: each["status"] for each in one["status"].get("conditions", ())} for one in pods
        ]
        return (
            len(pods),
            sum(each.get("Ready") == "True" for each in conditions),
            sum(each.get("PodScheduled") == "False" for each in conditions),
        )

    return {name: counts(members(plane, name)) for name in case.replicas}


def settled(plane, case):
    """Once nothing has changed for several looks in a row, with each pod Ready or refused."""
    seen = []

    def is_quiet():
        seen.append((state(plane, case), plane.client.list("Pod")))
        return (
            len(seen) > 12
            and seen[-12:] == seen[-1:] * 12
            and all(made == ready + refused for made, ready, refused in seen[-1][0].values())
        )

    wait_for(is_quiet, "the controllers to be done")
    return seen[-1][0]


def drain(plane, case, nodes):
    """As kubectl does. Gives the blocked pods, and the fewest Ready members that the database had."""
    for name in nodes:
        plane.client.patch("Node", name, {"spec": {"unschedulable": True}})
    left, fewest = (
        [
            each["metadata"]["name"]
            for each in plane.client.list("Pod")
            if each["spec"].get("nodeName") in nodes
        ],
        3,
    )
    while True:
        ready, evicted = settled(plane, case)[case.db][1], []
        budgets = {
            each["metadata"]["name"]: each["status"]["disruptionsAllowed"]
            for each in plane.client.list("PodDisruptionBudget")
        }
        for name in left:
            owner = case.db if name.startswith(case.db) else case.web
            if budgets.get(owner) == 0 and any(each.startswith(owner) for each in evicted):
                continue  # Its turn comes in the next round, if the replacement is Ready by then.
            with suppress(ApiError):
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
                plane.client.request("POST", f"/api/v1/namespaces/default/pods/{name}/eviction", eviction)
                evicted.append(name)
                budgets.update({owner: 0} if owner in budgets else {})
        fewest = min(fewest, ready - sum(each.startswith(case.db) for each in evicted))
        left = [each for each in left if each not in evicted]
        if not (evicted and left):
            return left, fewest


@pytest.mark.parametrize("seed", range(int(os.environ.get("REALITY_CHANGES", "8"))))
def test_simulate_and_the_controllers_agree(cluster, seed):
    plane, case = cluster, Case(seed)
    made = plane.client.create_all(case.objects())
    wait_rolled_out(plane, "Deployment", case.web)
    wait_rolled_out(plane, "StatefulSet", case.db)
    draw, kind = case.draw, ["rollout", "scale", "drain", "lose"][seed % 4]
    target, zone = draw.choice([case.web, case.db]), draw.choice(["a", "b", "a,b"])
    hit = [name for name in case.nodes if name[-2] in zone]
    edit = (
        case.workload(target, wants=draw.choice([1, 1, 9]), version="2")
        if kind == "rollout"
        else case.workload(target, draw.choice([1, 3, 5, 7]))
    )
    flags = ["-f", "-"] if kind in ("rollout", "scale") else [f"--{kind}", f"{ZONE} in ({zone})"]
    outcome = json.loads(
        run("--live", "--kubeconfig", plane.kubeconfig, "-o", "json", *flags, stdin=json.dumps(edit)).stdout
    )

    blocked, fewest = [], 3
    if kind == "drain":
        blocked, fewest = drain(plane, case, hit)
    elif kind == "lose":
        pods = [
            each["metadata"]["name"] for each in plane.client.list("Pod") if each["spec"]["nodeName"] in hit
        ]
        fewest -= sum(each.startswith(case.db) for each in pods)
        for each_kind, names in (("Node", hit), ("Pod", pods)):
            for name in names:
                plane.client.delete(each_kind, name)
    else:
        plane.client.patch(edit["kind"], target, {"spec": edit["spec"]})
    real = {name: refused for name, (_, _, refused) in settled(plane, case).items() if refused}

    for each in [*made, *plane.client.list("ReplicaSet"), *plane.client.list("Pod")]:
        with suppress(ApiError):
            plane.client.delete(each["kind"], each["metadata"]["name"])
    wait_for(
        lambda: (
            [plane.client.delete("Pod", each["metadata"]["name"]) for each in plane.client.list("Pod")] == []
        ),
        "the pods to go",
    )

    def by_workload(names):
        return Counter(case.db if case.db in name else case.web for name in names)

    assert by_workload(each["name"] for each in outcome["pods"] if each["node"] is None) == real
    assert by_workload(
        each["pod"] for each in (outcome["drain"] or {"blocked": []})["blocked"]
    ) == by_workload(blocked)
    assert bool(outcome["quorumsLost"]) == (fewest < 2)
