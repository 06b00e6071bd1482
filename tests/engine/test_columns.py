"""What is kept from one attempt to the next equals what would be worked out afresh."""

import random
from collections import Counter

import numpy as np
import pytest

from moorage import Index, Tally
from moorage.testing import Harness, node, pod


def test_kept_totals_and_kept_scores_follow_pods_and_nodes():
    rng, h, tally = random.Random(7), Harness(validate=False), Tally()
    names = [f"n{i}" for i in range(60)]
    for step in range(600):
        name = rng.choice(names)
        if step < 60 or rng.random() < 0.1:
            h.add(node(name, zone=rng.choice("abc")))
        elif rng.random() < 0.05 and name in h.engine.cluster.node_names:
            h.delete(node(name))
        else:
            tally.add(name, rng.choice([-1, 1, 2]))
            h.add(pod(f"p{rng.randrange(99)}", cpu=1, nodeName=name))
        nodes, zones = h.engine.cluster.nodes, Counter()
        for each in nodes:
            zones[each.labels["topology.kubernetes.io/zone"]] += tally[each.name]
        expected = [zones[each.labels["topology.kubernetes.io/zone"]] for each in nodes]
        assert nodes.domain_counts(tally, "topology.kubernetes.io/zone").tolist() == expected
        np.testing.assert_array_equal(
            nodes.cached_by_load("free", lambda some: some.free("cpu")), nodes.free("cpu")
        )


def test_an_index_hears_of_a_new_status_by_one_call_and_of_any_other_change_by_two():
    heard = []

    class Listens(Index):
        def add(self, pod):
            heard.append("add")

        def remove(self, pod):
            heard.append("remove")

        def follow_status(self, old, new):
            heard.append(new.status.phase)

    h = Harness(validate=False)
    h.add(node("n"), pod("p", nodeName="n"))
    h.engine.cluster.index(Listens)
    h.patch(pod("p"), status={"phase": "Running"})
    h.patch(pod("p"), metadata={"labels": {"a": "b"}})
    assert heard == ["add", "Running", "remove", "add"]
    assert h.engine.cluster.pods["default/p"].status.phase == "Running"


@pytest.mark.parametrize("method", ["cached", "cached_by_load"])
def test_a_cached_array_has_the_nodes_on_its_last_axis(method):
    h = Harness()
    h.add(node("a", cpu=1), node("b", cpu=2), node("c", cpu=3))
    cached = getattr(h.engine.cluster.nodes.select([2]), method)

    def both(nodes):
        return np.stack([nodes.allocatable("cpu"), nodes.requested("cpu")])

    assert cached("right", both).tolist() == [[3000], [0]]
    with pytest.raises(ValueError, match=r"shape \(3, 2\); its last axis must run over the 3 nodes"):
        cached("wrong", lambda nodes: both(nodes).T)


def test_take_refuses_an_array_that_is_not_over_all_nodes():
    h = Harness()
    h.add(node("a"), node("b"), node("c"))
    last = h.engine.cluster.nodes.select([2])
    assert last.take(np.array([7, 8, 9])).tolist() == [9]
    with pytest.raises(ValueError, match=r"shape \(2,\); its last axis must run over the 3 nodes"):
        last.take(np.array([7, 8]))
