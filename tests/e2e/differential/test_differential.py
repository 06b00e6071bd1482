"""Moorage chooses as kube-scheduler does, on random clusters.

Each scenario has its own seed, which a failure names. To run one again:

    make differential SEED=7 PROBES=25 ARGS="-k seed"
"""

import json
import os

import pytest

from tests.e2e.differential.oracle import ask_kube_scheduler, build_cluster
from tests.e2e.differential.pods import TRAITS
from tests.e2e.differential.profiles import SCORE_PLUGINS
from tests.e2e.differential.replay import ask_moorage
from tests.e2e.differential.scenario import PROBES_PER_SCENARIO, random_scenario
from tests.e2e.differential.verdict import differences

FIRST_SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
PROBES = int(os.environ.get("DIFFERENTIAL_PROBES", "200"))
SEEDS = range(FIRST_SEED, FIRST_SEED + max(1, PROBES // PROBES_PER_SCENARIO))

REASONS = [
    "node(s) were unschedulable",
    "node(s) had untolerated taint",
    "node(s) didn't match Pod's node affinity/selector",
    "node(s) didn't match scheduler-enforced node affinity",
    "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    "node(s) didn't have free ports",
    "node(s) didn't match pod topology spread constraints,",
    "node(s) didn't match pod topology spread constraints (missing required label)",
    "node(s) didn't match pod affinity rules",
    "node(s) didn't match pod anti-affinity rules",
    "node(s) didn't satisfy existing pods anti-affinity rules",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient hugepages-2Mi",
    "Insufficient nvidia.com/gpu",
]


@pytest.fixture(scope="module")
def records(shared_plane):
    """For each seed: the configuration, the cluster, and kube-scheduler's answer to each probe."""
    recorded = {}
    for seed in SEEDS:
        scenario = random_scenario(seed)
        try:
            cluster = build_cluster(shared_plane.client, scenario)
            recorded[seed] = (scenario.config, cluster, ask_kube_scheduler(shared_plane, scenario))
        finally:
            shared_plane.reset()
    return recorded


@pytest.fixture(scope="module")
def answers(records):
    return [answer for _, _, answers in records.values() for answer in answers]


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}".format)
def test_nodes_scores_and_reasons_are_kube_schedulers(records, seed):
    config, cluster, answers = records[seed]
    reports = [
        "\n  ".join([answer.offered["metadata"]["name"], *found, json.dumps(answer.probe.manifest["spec"])])
        for answer, ours in zip(answers, ask_moorage(config, cluster, answers), strict=True)
        if (found := list(differences(answer.verdict, ours)))
    ]
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


def test_a_third_of_the_probes_have_one_best_node_and_a_tenth_are_refused(answers):
    refused = sum(answer.bound is None for answer in answers)
    won_on_score = sum(
        bool(answer.verdict.scores) and len(answer.verdict.best_nodes()) == 1 for answer in answers
    )
    print(f"{len(answers)} probes: {won_on_score} with one best of several nodes, {refused} refused")

    assert won_on_score >= len(answers) / 3
    assert refused >= len(answers) / 10


def test_every_filter_refuses_some_probe(answers):
    tallies = " ".join(answer.verdict.tally() for answer in answers)
    assert [reason for reason in REASONS if reason not in tallies] == []


def test_every_score_tells_some_nodes_apart(answers):
    telling = {
        plugin
        for answer in answers
        for plugin in SCORE_PLUGINS
        if len({scores.get(plugin) for scores in answer.verdict.scores.values()}) > 1
    }
    assert telling == set(SCORE_PLUGINS)


def test_every_trait_and_profile_has_a_probe_that_is_placed(records, answers):
    profiles = {profile["schedulerName"] for profile in records[FIRST_SEED][0]["profiles"]}
    seen = {
        name
        for answer in answers
        if answer.bound
        for name in [*answer.probe.traits, answer.offered["spec"]["schedulerName"]]
    }
    assert seen == profiles | {add.__name__ for add in TRAITS}
