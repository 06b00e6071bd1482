"""Small, full clusters with one preemptor each, and what kube-scheduler's criteria make of a set of victims.

A cluster's labels carry its name, so many stand side by side on one server without meeting. No preemptor has
required pod affinity: where only a lower pod satisfies it, Moorage preempts and kube-scheduler does not.
"""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from moorage.testing.manifests import node, pod
from tests.e2e.differential.node_selectors import REQUIRED
from tests.e2e.differential.vocabulary import HOST, ZONE, some

PRIORITIES = {"spare": -5, "low": 1, "middle": 20, "high": 300, "top": 4000}
PRIORITY_CLASSES = [
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }
    for name, value in PRIORITIES.items()
]


@dataclass
class FullCluster:
    objects: list[dict]  # With the statuses that they are to have.
    preemptor: dict


def random_full_cluster(seed):
    rng, name = random.Random(seed), f"c{seed}"
    apps = [f"{name}-{app}" for app in "abc"]
    nodes = [
        node(
            f"{name}-n{i}",
            memory="8Gi",
            pods=rng.choice([3, 110, 110]),
            zone=f"{name}-z{i % 2}",
            labels={"cluster": name},
            unschedulable=rng.random() < 0.05,
        )
        for i in range(rng.randint(2, 4))
    ]
    starts = iter(rng.sample(range(10**6), 99))  # All differ, so no tie is left to chance.
    residents = [
        resident(rng, f"{each['metadata']['name']}-p{i}", each, cpu, apps, next(starts))
        for each in nodes
        for i, cpu in enumerate(rng.choice([[4], [2, 2], [3, 1], [2, 1, 1], [1, 1, 1], [1, 1, 1, 1]]))
    ]
    budgets = [budget(rng, app, residents) for app in some(rng, apps, 3)]
    return FullCluster([*nodes, *residents, *budgets], preemptor(rng, name, apps))


def resident(rng, name, its_node, cpu, apps, start):
    made = pod(
        name,
        cpu=cpu,
        memory=rng.choice(["1Gi", "2Gi"]),
        labels={"app": rng.choice(apps)},
        nodeName=its_node["metadata"]["name"],
        priorityClassName=rng.choice(["spare", "low", "low", "middle", "middle", "high"]),
    )
    add_conflicts(rng, made, apps, chance=0.12)
    return {**made, "status": {"startTime": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%SZ}"}}


def preemptor(rng, name, apps):
    app = rng.choice(apps)
    made = pod(
        name,
        cpu=rng.choice([1, 2, 2, 3, 4]),
        memory=rng.choice(["1Gi", "1Gi", "6Gi"]),
        labels={"app": app},
        nodeSelector={"cluster": name},
        priorityClassName=rng.choice(["low", "middle", "high", "high", "top"]),
    )
    add_conflicts(rng, made, apps, chance=0.25)
    if rng.random() < 0.25:
        even = {**term(rng, app), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        made["spec"]["topologySpreadConstraints"] = [even]
    return made


def add_conflicts(rng, manifest, apps, chance):
    if rng.random() < chance:
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    if rng.random() < chance:
        manifest["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [term(rng, rng.choice(apps))]}}


def term(rng, app):
    return {"topologyKey": rng.choice([HOST, HOST, ZONE]), "labelSelector": {"matchLabels": {"app": app}}}


def budget(rng, app, residents):
    paid_for = {each["metadata"]["name"]: "2025-01-01T00:00:00Z" for each in some(rng, residents, 1)}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1},
        "status": {"disruptionsAllowed": rng.choice([0, 0, 1]), "disruptedPods": paid_for},
    }


def cost(victim_names, stored):
    """Lower is better: budgets broken, highest priority, sum of priorities, number, and time run."""
    pods = [each for each in stored if each["kind"] == "Pod"]
    pods.sort(key=lambda each: (-each["spec"]["priority"], each["status"].get("startTime", "")))
    [pending] = [each for each in pods if "nodeName" not in each["spec"]]
    victims = [each for each in pods if each["metadata"]["name"] in victim_names]
    [node_name] = {each["spec"]["nodeName"] for each in victims}
    lower = [
        each
        for each in pods
        if each["spec"].get("nodeName") == node_name
        and each["spec"]["priority"] < pending["spec"]["priority"]
    ]
    return (
        len(set(guarded(lower, stored)) & set(victim_names)),
        victims[0]["spec"]["priority"],
        sum(each["spec"]["priority"] + 2**31 for each in victims),
        len(victims),
        -datetime.fromisoformat(victims[0]["status"]["startTime"]).timestamp(),
    )


def guarded(pods, stored):
    """A budget's allowance goes to the node's most important pods, whether or not they end up as victims."""
    budgets = {
        each["metadata"]["name"]: each["status"] for each in stored if each["kind"] == "PodDisruptionBudget"
    }
    spent = Counter()
    for each in pods:
        name, app = each["metadata"]["name"], each["metadata"]["labels"]["app"]
        if app in budgets and name not in budgets[app].get("disruptedPods", {}):
            spent[app] += 1
            if spent[app] > budgets[app]["disruptionsAllowed"]:
                yield name
