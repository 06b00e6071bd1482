import random

import pytest

from moorage import Plugin, Status
from moorage.engine.cycle.search import sample_size
from moorage.testing import Harness, node, pod

NO_SCORES = {"profiles": [{"plugins": {"score": {"disabled": [{"name": "*"}]}}}]}


def in_zones(**sizes):
    return [node(f"{zone}-{i}", zone=zone) for zone, size in sizes.items() for i in range(size)]


def test_with_scoring_off_thirty_pods_get_a_node_each_and_zones_take_turns():
    h = Harness(config=NO_SCORES)
    h.add(*in_zones(a=20, b=7, c=3), *(pod(f"p{i}") for i in range(30)))
    chosen = [h.node_of(name) for name in h.run()]
    assert len(set(chosen)) == 30
    assert "".join(name[0] for name in chosen) == "abc" * 3 + "ab" * 4 + "a" * 13


def test_with_sampling_on_no_node_is_starved_while_others_join_and_leave():
    rng = random.Random(1)
    h = Harness(config={"percentageOfNodesToScore": 5}, validate=False)
    steady = in_zones(a=300, b=120, c=30)
    h.add(*steady)
    passing, seen = [], set()
    for i in range(25):
        passing.append(node(f"passing-{i}", zone=rng.choice("abcd")))
        h.add(passing[-1], pod(f"p{i}"))
        if rng.random() < 0.6:
            h.delete(passing.pop(rng.randrange(len(passing))))
        scored = h.step().node_scores()
        assert len(scored) == 100
        seen |= scored.keys()
    assert {each["metadata"]["name"] for each in steady} <= seen
    h.engine.cluster.validate()


def test_the_cluster_may_shrink_to_nothing_and_grow_again():
    h = Harness(config={"percentageOfNodesToScore": 5})
    nodes = in_zones(a=110)
    h.add(*nodes, pod("first"))
    h.run()
    h.delete(*nodes)
    h.add(pod("second"))
    h.run()
    h.add(node("new"))
    h.run()
    assert h.node_of("second") == "new"


@pytest.mark.parametrize(
    ("nodes", "percentage", "per_node", "size"),
    [(5000, None, False, 5000), (5000, None, True, 500), (5000, 0, False, 500), (1000, 0, False, 420),
     (50_000, 0, False, 2500), (5000, 100, True, 5000), (600, 5, False, 100)],
)  # fmt: skip
def test_how_many_feasible_nodes_are_enough(nodes, percentage, per_node, size):
    assert sample_size(nodes, percentage, per_node) == size


def test_a_sampled_search_tries_every_node_before_it_gives_up():
    class OnlyOne(Plugin):
        def filter(self, pod, node):
            return None if node.name == "a-99" else Status.unschedulable("not it")

    h = Harness(OnlyOne)
    h.add(*in_zones(a=300), pod("p"))
    h.run()
    assert h.node_of("p") == "a-99"


def test_ranks_come_before_sampling():
    class Favourite(Plugin):
        def prefer(self, pod, node):
            return node.name != "a-99"

    h = Harness(Favourite, config={"percentageOfNodesToScore": 5})
    h.add(*in_zones(a=300), pod("p"))
    h.run()
    assert h.node_of("p") == "a-99"
