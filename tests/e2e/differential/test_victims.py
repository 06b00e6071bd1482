"""Moorage evicts when kube-scheduler does, and its victims are no worse. One cluster for every five probes."""

import os
from dataclasses import dataclass

import pytest

from moorage.testing import Harness
from moorage.testing.client import concurrently
from moorage.testing.control_plane import wait_for
from tests.e2e.differential.full_clusters import PRIORITY_CLASSES, cost, random_full_cluster

FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + max(1, int(os.environ.get("DIFFERENTIAL_PROBES", "200")) // 5))


@dataclass
class Record:
    stored: list[dict]  # The cluster and its preemptor, before kube-scheduler started.
    bound: bool
    victims: list[str]


@pytest.fixture(scope="module")
def records(shared_plane):
    try:
        yield ask_kube_scheduler(shared_plane)
    finally:
        shared_plane.reset()


def ask_kube_scheduler(plane):
    """With no kubelet the victims stay terminating, so each preemptor chooses once."""
    client = plane.client
    client.create_all(PRIORITY_CLASSES)
    clusters = [random_full_cluster(seed) for seed in SEEDS]
    stored = concurrently(
        lambda each: [store(client, one) for one in (*each.objects, each.preemptor)], clusters
    )

    def all_attempted():
        pods = {each["metadata"]["name"]: each for each in client.list("Pod")}
        return all(pods[f"c{seed}"]["status"].get("conditions") for seed in SEEDS) and pods

    config = {"profiles": [{"schedulerName": "moorage"}], "clientConnection": {"qps": 1000, "burst": 1000}}
    # So a preemptor's condition is written after its last eviction.
    with plane.start_kube_scheduler(config, "--feature-gates=SchedulerAsyncPreemption=false"):
        pods = wait_for(all_attempted, "kube-scheduler to attempt every preemptor", timeout=300)
    evicted = [name for name, each in pods.items() if "deletionTimestamp" in each["metadata"]]
    return {
        seed: Record(
            objects,
            "nodeName" in pods[f"c{seed}"]["spec"],
            [name for name in evicted if name.startswith(f"c{seed}-")],
        )
        for seed, objects in zip(SEEDS, stored, strict=True)
    }


def store(client, manifest):
    created = client.create(manifest)
    if manifest["kind"] == "Node" or "status" not in manifest:
        return created
    patch = {"status": manifest["status"]}
    return client.patch(manifest["kind"], manifest["metadata"]["name"], patch, subresource="status")


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}".format)
def test_moorage_evicts_when_kube_scheduler_does_and_no_worse(records, seed):
    theirs, h = records[seed], Harness()
    h.add(*theirs.stored)
    h.run()
    ours = list(h.evicted)
    assert (bool(h.node_of(f"c{seed}")), bool(ours)) == (theirs.bound, bool(theirs.victims))
    if ours:
        assert cost(ours, theirs.stored) <= cost(theirs.victims, theirs.stored), (ours, theirs.victims)
        h.delete(*(each for each in theirs.stored if each["metadata"]["name"] in ours))
        h.run()
        assert h.node_of(f"c{seed}")
        assert h.evicted == ours


def test_the_clusters_include_refusals_several_victims_and_broken_budgets(records):
    costs = [cost(each.victims, each.stored) for each in records.values() if each.victims]
    refused = sum(not (each.bound or each.victims) for each in records.values())
    broken, several = sum(each[0] > 0 for each in costs), sum(each[3] > 1 for each in costs)
    print(f"{len(records)} clusters: {len(costs)} evict, {several} several pods, {broken} break a budget")

    assert len(costs) >= len(records) / 3
    assert min(refused, broken, several) >= len(records) / 20
