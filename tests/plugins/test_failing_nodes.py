from itertools import count

import pytest

from moorage.testing import Harness, node
from moorage.testing.manifests import member
from tests.plugins.support import GONE_SOON, HOST, ZONE, in_zones, stateful_set

DB = stateful_set(99, placement=f"spread={ZONE}")
ordinals = count(1)


def fail_on(h, *nodes, owner=DB, **metadata):
    for name in nodes:
        each = member(owner, next(ordinals), nodeName=name)
        h.add(each)
        h.patch(each, status={"phase": "Failed", "reason": "OutOfcpu"}, metadata=metadata)


def choice(h, owner=DB):
    probe = member(owner, next(ordinals))
    h.add(probe)
    chosen = h.step().node
    h.delete(probe)
    return chosen


@pytest.fixture
def h():
    """Zone a is the emptier, so it gets the next pod unless it is failing."""
    h = in_zones("ab")
    h.add(DB, member(DB, 0, nodeName="b0"), member(DB, "x", nodeName="b0"))
    h.run()
    return h


def test_a_node_ranks_last_after_five_failures_until_they_age(h):
    h.delete(node("a1"))
    fail_on(h, *["a0"] * 4)
    assert choice(h) == "a0"
    fail_on(h, "a0")
    h.advance(299)
    assert choice(h) == "b1"
    h.advance(1)
    assert choice(h) == "a0"


def test_failures_on_one_node_do_not_condemn_its_branch(h):
    fail_on(h, *["a0"] * 9)
    assert choice(h) == "a1"


def test_a_failing_datacenter_gets_no_new_pods_until_a_member_turns_ready_there(h):
    fail_on(h, "a0", "a1", "a0", "a1", "a0")
    assert choice(h) == "b1"
    survivor = member(DB, "y", nodeName="a0")
    h.add(survivor)
    h.patch(survivor, status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    assert choice(h) == "a1"


def test_a_failing_place_is_still_used_when_nothing_else_fits(h):
    fail_on(h, "a0", "a1", "a0", "a1", "a0")
    h.delete(node("b0"), node("b1"))
    assert choice(h)[0] == "a"


def test_pods_that_were_being_deleted_and_other_groups_pods_are_no_failures(h):
    fail_on(h, *["a0", "a1"] * 5, **GONE_SOON)
    fail_on(h, *["a0", "a1"] * 5, owner=stateful_set(99, name="other", placement=f"spread={ZONE}"))
    assert choice(h)[0] == "a"


def test_a_group_that_uses_no_rule_is_placed_as_kube_scheduler_would(h):
    plain = stateful_set(99, name="plain", cpu=1)
    fail_on(h, *["a0", "a1"] * 5, owner=plain)
    assert choice(h, plain)[0] == "a"


def test_a_restart_learns_recent_failures_from_the_pods_that_linger():
    h = in_zones("ab")
    h.add(DB, member(DB, 0, nodeName="b0"))
    fail_on(h, "a0", "a1", "a0", "a1", "a0")
    assert choice(h) == "b1"


def test_precedence_is_filters_failing_previous_node_ha_tree_and_then_scores():
    h = Harness()
    db = stateful_set(
        99,
        stable="preferred",
        ha="quorum",
        ha_topology_key=ZONE,
        placement="spread=rack",
        max_per=f"{HOST}=3",
    )
    db["spec"]["podManagementPolicy"] = "Parallel"  # Its members are not made in order here.
    places = {"previous": ("a", "1"), "ha": ("b", "1"), "tree": ("a", "2"), "score": ("a", "1")}
    h.add(
        *(
            node(name, zone=zone, labels={"rack": rack}, cpu=99 if name == "score" else 1)
            for name, (zone, rack) in places.items()
        )
    )
    h.add(db, member(db, 98, nodeName="previous"))
    h.run()

    def returns_to():
        h.add(member(db, 0, nodeName="previous"))
        h.add(member(db, 0))
        return h.step().node

    def cordon(name):
        h.patch(node(name), spec={"unschedulable": True})

    assert returns_to() == "previous"
    fail_on(h, *["previous"] * 5, owner=db)
    h.advance(30)  # The failed members' own seats run out.
    assert returns_to() == "ha"
    assert "failing there" in dict(h.events("db-0"))["UnableToRunOnPreviousNode"]
    cordon("ha")
    assert returns_to() == "tree"
    cordon("tree")
    assert returns_to() == "score"
    cordon("score")
    assert returns_to() == "previous"
