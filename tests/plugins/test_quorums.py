"""A quorum survives the loss of a zone, preemption and slow disks, and a cap holds while members go."""

import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from tests.engine.support import finish_evictions
from tests.plugins.support import GONE_SOON, HOST, ZONE, deployment, in_zones, revision, spread, stateful_set
from tests.plugins.volumes.support import SELECTED, claim, database, replica, storage_class

READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.mark.parametrize(("zones", "expected"), [("abc", {"a": 1, "b": 1, "c": 1}), ("a", {"a": 3})])
def test_with_no_key_members_go_to_different_zones_where_there_are_any(zones, expected):
    h, db = in_zones(zones, each=3), stateful_set(3, cpu=1, ha="quorum")
    h.add(db, *(member(db, i) for i in range(3)))
    h.run()
    assert (spread(h), len(spread(h, HOST))) == (expected, 3)


def test_a_preemptor_takes_other_pods_rather_than_two_of_three_members():
    h, db = Harness(), stateful_set(3, cpu=2, ha="quorum")
    h.add(node("a"), node("b"), node("c", cpu=2), db, *(member(db, i, nodeName="aac"[i]) for i in range(3)))
    h.add(
        *(pod(f"other-{i}", cpu=1, nodeName="b", priority=1) for i in range(4)),
        pod("urgent", cpu=4, priority=9),
    )
    h.run()
    assert sorted(h.evicted) == [f"other-{i}" for i in range(4)]


def test_on_one_node_it_spares_the_member_that_it_can():
    h, db = Harness(), stateful_set(3, cpu=1, ha="quorum")
    large = member(db, 1, nodeName="a", containers=pod("x", cpu=3)["spec"]["containers"])
    h.add(
        node("a", cpu=5),
        node("c", cpu=1),
        db,
        member(db, 0, nodeName="a"),
        large,
        member(db, 2, nodeName="c"),
    )
    h.add(pod("other", cpu=1, nodeName="a", priority=1), pod("urgent", cpu=4, priority=9))
    h.run()
    assert sorted(h.evicted) == ["db-1", "other"]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_second_preemptor_does_not_take_the_second_member_while_the_first_is_not_ready_again(replaced):
    h, db = Harness(), stateful_set(3, cpu=4, ha="quorum")
    h.add(*(node(name) for name in "abcd"), db, *(member(db, i, nodeName="abc"[i]) | READY for i in range(3)))
    h.add(pod("other", cpu=4, nodeName="d", priority=1), pod("first", cpu=4, priority=9))
    h.run()
    [taken] = h.evicted
    finish_evictions(h)
    if replaced:
        h.add(node("e", taints=[{"key": "db", "effect": "NoSchedule"}]), member(db, taken[-1], nodeName="e"))
    h.add(pod("second", cpu=4, priority=9))
    h.run()
    assert h.evicted == [taken, "other"]


def test_the_majority_goes_if_there_is_no_other_way():
    h, db = Harness(), stateful_set(3, cpu=2, ha="quorum")
    h.add(node("a"), db, *(member(db, i, nodeName="a") for i in range(2)), pod("urgent", cpu=4, priority=9))
    h.run()
    assert len(h.evicted) == 2


def test_a_member_counts_where_its_disk_is_being_made_until_the_provisioner_gives_up():
    h, db = in_zones("a"), database(3)
    told = claim("data-db-0", of="fast", metadata={"annotations": {SELECTED: "a0"}})
    h.add(storage_class("fast", "csi.example.com"), db, told, claim("data-db-1", of="fast"), replica(db, 1))
    h.run()
    assert "zone a already holds 1 of 3" in h.message("db-1")
    h.patch(told, metadata={"annotations": {SELECTED: None}})
    h.run()
    assert spread(h, ZONE) == {"a": 1}


def test_a_terminating_member_fills_its_place_under_max_per_until_it_is_gone():
    h, web = Harness(), revision(deployment(1, max_per=f"{HOST}=1"), "abc")
    h.add(node("n"), web, member(web, "old", nodeName="n"))
    h.patch(member(web, "old"), metadata=GONE_SOON)
    h.add(member(web, "new"))
    h.run()
    assert h.node_of("web-abc-new") is None
    h.delete(member(web, "old"))
    h.run()
    assert h.node_of("web-abc-new") == "n"


def test_a_stalled_rollout_is_told_a_max_unavailable_that_covers_the_replicas_with_no_node():
    h, web = Harness(), deployment(6, max_per=f"{HOST}=2")
    old, new = revision(web, "old"), revision(web, "new")
    h.add(
        node("a"),
        node("b"),
        web,
        old,
        new,
        *(member(old, i, nodeName="ab"[i % 2]) for i in range(4)),
        member(new, 0),
    )
    h.run()
    assert "set maxUnavailable to 3 or more" in h.message("web-new-0")


def test_members_that_are_starting_count_towards_the_majority():
    h, db = Harness(), stateful_set(3, cpu=2, ha="quorum")
    h.add(node("a"), node("b"), node("c", cpu=2), db, member(db, 2, nodeName="c") | READY)
    h.add(*(member(db, i, nodeName="a") for i in range(2)))
    h.add(
        *(pod(f"other{i}", cpu=2, nodeName="b", priority=1) for i in range(2)),
        pod("urgent", cpu=4, priority=9),
    )
    h.run()
    assert sorted(h.evicted) == ["other0", "other1"]


def test_one_large_member_goes_rather_than_two_small_ones():
    h, db = Harness(), stateful_set(3, ha="quorum")
    members = (
        member(db, i, nodeName="n", containers=pod("", cpu=cpu)["spec"]["containers"])
        for i, cpu in enumerate((2, 4, 1))
    )
    h.add(node("n", cpu=8), db, *members, pod("other", cpu=1, nodeName="n"), pod("urgent", cpu=4, priority=9))
    h.run()
    assert h.evicted == ["db-1"]
