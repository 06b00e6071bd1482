"""Moorage and kube-scheduler agree on which nodes can serve a pod's claims. To run one cluster again:

make differential SEED=7 PROBES=25 ARGS="-k device_seed"
"""

import json
import os
from dataclasses import dataclass

import pytest

from moorage.testing import Harness
from tests.e2e.device_plane import device_plane
from tests.e2e.differential.device_clusters import PROBES_PER_CLUSTER, random_cluster
from tests.e2e.differential.oracle import Answer, offer, read_scores
from tests.e2e.differential.scenario import Probe

FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
PROBES = int(os.environ.get("DIFFERENTIAL_PROBES", "75"))
SEEDS = range(FIRST_SEED, FIRST_SEED + max(1, PROBES // PROBES_PER_CLUSTER))
CONFIG = {
    "percentageOfNodesToScore": 100,
    "profiles": [{"schedulerName": "moorage"}],
    "clientConnection": {"qps": 1000, "burst": 1000},
}


@dataclass
class Turn:
    answer: Answer
    before: list[dict]  # The pod's claims.
    after: list[dict]


def build(client, cluster):
    stored = client.create_all(cluster.objects)
    held = [
        client.patch("ResourceClaim", name, {"status": status}, subresource="status")
        for name, status in cluster.held.items()
    ]
    return [*(each for each in stored if each["kind"] != "ResourceClaim"), *held]


def take_turn(client, pod):
    def claims():
        named = pod["spec"]["resourceClaims"]
        return [client.get("ResourceClaim", each["resourceClaimName"]) for each in named]

    before = claims()
    return Turn(offer(client, Probe(pod, [])), before, claims())


def record(plane, seed):
    cluster = random_cluster(seed)
    stored = build(plane.client, cluster)
    with plane.start_kube_scheduler(CONFIG, "-v=10", "--logging-format=json") as scheduler:
        scheduler.wait_ready()
        turns = [take_turn(plane.client, pod) for pod in cluster.probes]
    scores = read_scores(scheduler.log())
    for turn in turns:
        turn.answer.verdict.scores = scores[turn.answer.offered["metadata"]["name"]]
    plane.reset()
    return stored, turns


@pytest.fixture(scope="module")
def records():
    with device_plane() as plane:
        return {seed: record(plane, seed) for seed in SEEDS}


def feasible(scores, node):
    """A lone feasible node is not scored."""
    return sorted(scores or {node} - {None})


def disagreements(stored, turns):
    """Each pod then gets the devices that kube-scheduler chose, so that both go on from the same state."""
    h = Harness()
    h.add(*stored)
    for turn in turns:
        answer, name = turn.answer, turn.answer.offered["metadata"]["name"]
        h.add(*turn.before, answer.offered)
        h.run()
        ours = feasible(h.decision(name).node_scores(), h.node_of(name))
        theirs = feasible(answer.verdict.scores, answer.verdict.node)
        if ours != theirs:
            asked = json.dumps([each["spec"] for each in turn.before])
            yield (
                f"{name}: kube-scheduler {theirs or answer.verdict.message}; "
                f"Moorage {ours or h.message(name)}\n  {asked}"
            )
        h.delete(answer.offered)
        h.add(*turn.after, *filter(None, [answer.bound]))
    yield from h.problems


@pytest.mark.parametrize("seed", SEEDS, ids="device_seed-{}".format)
def test_the_same_nodes_can_serve_each_pod(records, seed):
    if reports := list(disagreements(*records[seed])):
        pytest.fail("\n".join(reports), pytrace=False)


def test_a_quarter_of_the_probes_are_refused_and_a_quarter_suit_only_some_nodes(records):
    sizes = [
        (len(feasible(verdict.scores, verdict.node)), sum(each["kind"] == "Node" for each in stored))
        for stored, turns in records.values()
        for verdict in (turn.answer.verdict for turn in turns)
    ]
    refused, some = sum(not found for found, _ in sizes), sum(0 < found < of for found, of in sizes)
    print(f"{len(sizes)} device probes: {refused} refused, {some} that only some nodes can serve")

    assert min(refused, some) >= len(sizes) / 4
