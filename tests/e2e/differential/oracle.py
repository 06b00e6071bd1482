"""Asks the real kube-scheduler, and reads its scores from its log."""

import json
from collections import defaultdict
from dataclasses import dataclass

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
    stored = []
    for manifest in scenario.objects:
        created = client.create(manifest)
        name, namespace = created["metadata"]["name"], created["metadata"].get("namespace")
        if created["kind"] == "Pod" and name in scenario.statuses:
            created = client.patch("Pod", name, {"status": scenario.statuses[name]}, namespace, "status")
        stored.append(created)
    return stored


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
