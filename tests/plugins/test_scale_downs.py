"""What is left after a scale-down is as safe and as even as a fresh deployment of that size."""

import random
from collections import Counter

import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from moorage_plugins.deletion_costs import DeletionCosts
from moorage_plugins.deletion_costs.costs import COST
from tests.plugins.support import HOST, ZONE, deployment, in_zones, revision, rules, stateful_set


def zones_of(h, size):
    return [(h.node_of(f"db-{i}") or " ")[0] for i in range(size)]


def test_a_drained_member_goes_where_the_first_three_stay_apart():
    h, db = in_zones("abc"), stateful_set(5, ha="quorum", ha_topology_key=ZONE)
    h.add(db, *(member(db, i, nodeName=f"{zone}0") for i, zone in enumerate("cacb", 1)), member(db, 0))
    h.run()
    assert h.node_of("db-0")[0] == "b"
    assert "zone b" in h.decision("db-0").summary


@pytest.mark.parametrize("seed", range(40))
def test_any_history_leaves_every_odd_size_a_majority_through_the_loss_of_a_zone(seed):
    draw, size = random.Random(seed), 0
    zones = draw.choice(["abc", "abcd", "abcde"])
    key = {"ha_topology_key": ZONE} if seed % 4 else {}
    h, db = in_zones(zones, each=5, validate=False), stateful_set(0, ha="quorum", **key)
    h.add(db)
    for _ in range(15):
        closed = draw.sample(zones, draw.randint(0, len(zones) - 3))
        for zone in zones:
            for i in range(5):
                h.patch(node(f"{zone}{i}"), spec={"unschedulable": zone in closed})
        former, size = size, draw.choice([size, draw.randint(3, 13)]) or 5
        h.patch(db, spec={"replicas": size})
        kept = range(min(former, size))
        replaced = [i for i in kept if draw.random() < 0.3 or zones_of(h, i + 1)[i] in closed]
        h.delete(*(pod(f"db-{i}") for i in (*range(size, former), *replaced)))
        made = [*replaced, *range(former, size)]
        for i in draw.sample(made, len(made)):
            h.add(member(db, i))
            h.run()
        h.advance(10)
        h.run()
        homes = zones_of(h, size)
        assert size % 2 == 0 or " " not in homes
        for odd in range(3, size + 1, 2):
            assert max(Counter(each for each in homes[:odd] if each != " ").values()) <= odd // 2, homes


def corrected(h):
    """As the plugin's task would. Gives the number of writes."""
    patches = list(filter(None, h.plugin(DeletionCosts).patches("default/web-a")))
    for each, annotations in patches:
        h.patch(pod(each.name), metadata={"annotations": annotations})
    return len(patches)


def survivors(h, size):
    pods = sorted(h.engine.cluster.pods.values(), key=lambda each: -int(each.annotations.get(COST, 0)))
    return [each.node_name for each in pods[:size]]


def deployed(replicas, **asks):
    h, web = Harness(validate=False), deployment(replicas, **asks)
    for zone, racks in (("a", 4), ("b", 2), ("c", 1)):
        h.add(
            *(
                node(f"{zone}{r}{i}", zone=zone, labels={"rack": f"{zone}{r}"})
                for r in range(racks)
                for i in range(2)
            )
        )
    h.add(web, replica_set := revision(web, "a"), *(member(replica_set, i) for i in range(replicas)))
    h.run()
    return h, replica_set


@pytest.mark.parametrize(
    ("asks", "depth"),
    [
        ({"placement": f"spread={ZONE}"}, 1),
        ({"placement": f"spread={ZONE}, spread=rack"}, 2),
        ({"placement": f"spread={ZONE}, pack=rack"}, 2),
        ({"placement": f"spread={ZONE}", "spread_weights": f"{ZONE}=a:2"}, 1),
        ({"ha": "copies=3", "ha_topology_key": ZONE}, 1),
        ({"ha": "quorum"}, 1),
    ],
)
def test_costs_leave_the_counts_of_a_fresh_deployment_also_after_replacements(asks, depth):
    def shape(homes):
        return [sorted(Counter(name[:level] for name in homes).values()) for level in range(1, depth + 1)]

    (h, replica_set), draw = deployed(30, **asks), random.Random(0)
    fresh = {size: shape(survivors(deployed(size, **asks)[0], size)) for size in (3, 6, 15)}
    for turn in range(5):
        assert {size: shape(survivors(h, size)) for size in fresh} == fresh
        h.delete(*(pod(each.name) for each in draw.sample(list(h.engine.cluster.pods.values()), 3)))
        corrected(h)
        h.add(*(member(replica_set, f"{turn}-{i}") for i in range(3)))
        h.run()
        corrected(h)
        assert corrected(h) == 0


def test_a_fresh_deployment_needs_no_correction_and_a_lost_member_few():
    h, _ = deployed(90, placement=f"spread={ZONE}, spread={HOST}")
    assert corrected(h) == 0
    h.delete(pod("web-a-4"))
    assert 0 < corrected(h) <= 10


def test_a_replacement_that_comes_before_the_correction_needs_few():
    h, replica_set = deployed(140, placement=f"spread={ZONE}")
    for i in range(0, 80, 9):
        h.delete(pod(f"web-a-{i}"))
        h.add(member(replica_set, f"x{i}"))
        h.run()
        assert corrected(h) <= 10


def test_somebody_elses_cost_stays_and_counts():
    h, replica_set = deployed(6, placement=f"spread={ZONE}")
    h.patch(pod("web-a-5"), metadata={"annotations": {COST: "100"}})
    theirs = member(replica_set, "x")
    theirs["metadata"]["annotations"] = {**theirs["metadata"]["annotations"], COST: "-99"}
    h.add(theirs)
    h.run()
    corrected(h)
    assert (h.pod("web-a-5").annotations[COST], h.pod("web-a-x").annotations[COST]) == ("100", "-99")
    assert sorted(name[0] for name in survivors(h, 3)) == ["a", "b", "c"]


def test_it_can_be_turned_off_in_the_template_or_later_on_the_deployment():
    assert COST not in deployed(1, placement=f"spread={ZONE}", scale_down="off")[0].pod("web-a-0").annotations
    assert "neither" in deployed(1, placement=f"spread={ZONE}", scale_down="no")[0].message("web-a-0")
    h, _ = deployed(1, placement=f"spread={ZONE}")
    h.patch(deployment(1), metadata={"annotations": rules(scale_down="off")})
    assert (corrected(h), COST in h.pod("web-a-0").annotations) == (1, False)
