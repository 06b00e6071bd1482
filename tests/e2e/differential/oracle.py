"""Asks the real kube-scheduler, and reads its scores from its log."""

import json
from collections import defaultdict
from dataclasses import dataclass

from moorage.testing.client import concurrently
from moorage.testing.control_plane import wait_for
from tests.e2e.differential.scenario import Probe
from tests.e2e.differential.verdict import Verdict


@dataclass
class Answer:
    probe: Probe
    offered: dict  # The pod as the server stored it, with defaults and overhead.
    bound: dict | None  # The same once placed.
    verdict: Verdict


def build_cluster(client, scenario):
    """Creates the scenario's objects, and gives them as the server has them."""

    def settle(manifest):
        name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
        stored = client.create(manifest)
        if name in scenario.terminating:  # While it is unfinished: a finished pod would go at once.
            client.delete("Pod", name, namespace, grace_seconds=600)
            stored = client.get("Pod", name, namespace)
        if name in scenario.statuses:
            stored = client.patch("Pod", name, {"status": scenario.statuses[name]}, namespace, "status")
        return stored

    # A namespace must be there before what it holds.
    namespaces = client.create_all(each for each in scenario.objects if each["kind"] == "Namespace")
    others = client.create_all(each for each in scenario.objects if each["kind"] != "Namespace")
    return [
        client.get("Namespace", "default"),
        *namespaces,
        *others,
        *concurrently(settle, scenario.residents),
    ]


def ask_kube_scheduler(plane, scenario):
    """It starts after the cluster is built and no bound pod is deleted, so its view is never behind."""
    config = {**scenario.config, "clientConnection": {"qps": 1000, "burst": 1000}}
    with plane.start_kube_scheduler(config, "-v=10", "--logging-format=json") as scheduler:
        scheduler.wait_ready()
        answers = [offer(plane.client, probe) for probe in scenario.probes]
    scores = read_scores(scheduler.log())
    for answer in answers:
        answer.verdict.scores = scores[answer.offered["metadata"]["name"]]
    return answers


def offer(client, probe):
    offered = client.create(probe.manifest)
    name, namespace = offered["metadata"]["name"], offered["metadata"]["namespace"]

    def attempted():
        pod = client.get("Pod", name, namespace)
        return pod if pod["status"].get("conditions") else None

    pod = wait_for(attempted, f"kube-scheduler to attempt {name}")
    if node := pod["spec"].get("nodeName"):
        return Answer(probe, offered, pod, Verdict(node, None, {}))
    client.delete("Pod", name, namespace)
    return Answer(probe, offered, None, Verdict(None, pod["status"]["conditions"][0]["message"], {}))


def read_scores(log):
    scores = defaultdict(dict)
    for line in log.splitlines():
        if '"msg":"Plugin scored node for pod"' in line:
            entry = json.loads(line)
            scores[entry["pod"]["name"]].setdefault(entry["node"], {})[entry["plugin"]] = entry["score"]
    return scores
