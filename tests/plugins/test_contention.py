"""`contention` names every pod that can make a filter refuse another, and few besides."""

from itertools import permutations, product
from random import Random

import msgspec
import numpy as np
import pytest

from moorage import Contention, Pod
from moorage.model.pod import placed_on
from moorage.testing import Harness, node, pod
from moorage_plugins.inter_pod_affinity import InterPodAffinity
from moorage_plugins.node_ports import NodePorts
from moorage_plugins.pod_topology_spread import PodTopologySpread
from tests.plugins.random_pods import HOST, REQUIRED, random_namespace, random_node, random_pod

PLUGINS = {NodePorts: "ports", InterPodAffinity: "pod", PodTopologySpread: "Spread"}


def refused(plugin, subject):
    nodes = plugin.cluster.nodes
    masks = [mask for mask, _ in plugin.filter_nodes(subject, nodes)]
    return {each.name for each in nodes.select(np.any([np.zeros(len(nodes), bool), *masks], axis=0))}


def reach(plugin, subject, other):
    """Where `other` may be in the way of `subject`."""
    own, takes = plugin.contention(subject) or Contention(), set((plugin.contention(other) or [()])[0])
    return (
        "anywhere"
        if takes & set(own.avoids_anywhere)
        else "node"
        if takes & set(own.avoids_on_node)
        else None
    )


@pytest.mark.parametrize("kind", PLUGINS)
def test_no_real_conflict_is_missed(kind):
    conflicts = 0
    for random in map(Random, range(8)):
        h = Harness()
        h.add(*(random_node(random, name) for name in "lmn"), random_namespace(random, "one"))
        h.add(random_pod(random, "running", nodeName="l"))
        pods = [msgspec.convert(random_pod(random, f"p{i}", PLUGINS[kind]), Pod) for i in range(10)]
        plugin = h.plugin(kind)
        for (subject, other), where in product(permutations(pods, 2), "mn"):
            before = refused(plugin, subject)
            with plugin.cluster.trial() as trial:
                trial.add(placed_on(other, where))
                lost = refused(plugin, subject) - before
            if lost:
                conflicts += 1
                assert reach(plugin, subject, other) in {
                    "anywhere",
                    "node" if lost == {where} else "anywhere",
                }
    assert conflicts > 20


@pytest.mark.parametrize("kind", PLUGINS)
def test_plain_pods_that_share_labels_contend_for_nothing(kind):
    a, b = (msgspec.convert(pod(name, labels={"app": "web"}), Pod) for name in "ab")
    assert reach(Harness().plugin(kind), a, b) is None


def test_anti_affinity_by_hostname_stays_on_the_node_until_two_nodes_share_a_hostname():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}
    shy = msgspec.convert(pod("shy", affinity={"podAntiAffinity": {REQUIRED: [term]}}), Pod)
    web, db = (msgspec.convert(pod(app, labels={"app": app}), Pod) for app in ("web", "db"))
    h = Harness()
    h.add(node("m"), node("n"))
    plugin = h.plugin(InterPodAffinity)
    assert [reach(plugin, *pair) for pair in ((shy, web), (web, shy), (shy, db))] == ["node", "node", None]
    h.add(node("twin", labels={HOST: "n"}))
    assert [reach(plugin, *pair) for pair in ((shy, web), (web, shy))] == ["anywhere", "anywhere"]
