import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
from tests.plugins.support import (
    GONE_SOON,
    ZONE,
    deployment,
    in_zones,
    reasons,
    revision,
    rules,
    spread,
    stateful_set,
)


def zonal(size, ha="quorum", **more):
    return stateful_set(size, ha=ha, ha_topology_key=ZONE, **more)


def created(h, db, one_by_one=False, seed=0):
    ordinals = list(range(db["spec"]["replicas"]))
    random.Random(seed).shuffle(ordinals)
    h.add(db)
    for ordinal in ordinals:
        h.add(member(db, ordinal))
        if one_by_one:
            h.run()
    h.run()
    return sorted(spread(h).values())


QUORUM_CAP = {1: 1, 2: 1, 3: 1, 4: 1, 5: 2, 6: 2, 7: 3, 8: 3, 9: 4, 10: 4, 11: 5, 12: 5}
EVEN = {1: [1], 2: [1, 1], 3: [1, 1, 1], 4: [1, 1, 2], 5: [1, 2, 2], 6: [2, 2, 2], 7: [2, 2, 3], 8: [2, 3, 3],
        9: [3, 3, 3], 10: [3, 3, 4], 11: [3, 4, 4], 12: [4, 4, 4]}  # fmt: skip


@pytest.mark.parametrize("size", range(1, 13))
class TestTheTables:
    def test_quorum_caps_a_domain(self, size):
        assert created(in_zones("a"), zonal(size)) == [QUORUM_CAP[size]]

    @pytest.mark.parametrize("one_by_one", [False, True])
    def test_quorum_on_three_zones(self, size, one_by_one):
        assert created(in_zones("abc"), zonal(size), one_by_one, seed=size) == EVEN[3 if size == 4 else size]

    @pytest.mark.parametrize("one_by_one", [False, True])
    def test_three_copies_on_three_zones(self, size, one_by_one):
        assert created(in_zones("abc"), zonal(size, "copies=3"), one_by_one, seed=size) == EVEN[size]

    def test_three_copies_on_two_zones_run_two_members_until_a_third_zone_comes(self, size):
        h = in_zones("ab")
        assert created(h, zonal(size, "copies=3")) == EVEN[min(size, 2)]
        h.add(node("c0", zone="c"))
        h.run()
        assert sorted(spread(h).values()) == EVEN[size]


def test_fewer_members_than_copies_have_no_cap():
    assert created(in_zones("a"), zonal(2, "copies=3")) == [2]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    size=st.integers(3, 12), room=st.lists(st.integers(0, 9), min_size=2, max_size=5), seed=st.integers(0, 99)
)
def test_a_whole_quorum_group_keeps_a_majority_without_any_one_domain(size, room, seed):
    h = Harness(validate=False)
    h.add(*(node(f"n{i}", zone=f"z{i}", pods=pods) for i, pods in enumerate(room)))
    counts = created(h, zonal(size), seed=seed)
    assert sum(counts) == min(size, sum(min(pods, QUORUM_CAP[size]) for pods in room))
    if sum(counts) == size:
        assert size - max(counts) > size / 2


def stuck():
    """Four of five members run on two zones, and db-4 waits."""
    h, db = in_zones("ab"), zonal(5)
    h.add(db, *(member(db, i) for i in range(5)))
    h.run()
    assert h.node_of("db-4") is None
    return h, db


def test_a_refusal_gives_the_figures_and_warns_of_autoscalers():
    h, _ = stuck()
    assert "2 zone a already holds 2 of 5 members; quorum allows 2" in h.message("db-4")
    assert reasons(h, "db-4") == ["FailedScheduling", "AutoscalerWillNotHelp"]
    assert h.engine.unseen_by_autoscalers == {"default/db-4"}
    h.delete(pod("db-4"))
    assert not h.engine.unseen_by_autoscalers


def test_a_pod_that_lacks_room_anyway_gets_no_autoscaler_warning():
    h, db = in_zones("a"), zonal(3, cpu=1000)
    h.add(db, member(db, 0, nodeName="a0"), member(db, 1))
    h.run()
    assert reasons(h, "db-1") == ["FailedScheduling"]


def test_many_full_domains_make_one_reason():
    h, db = in_zones("a", each=7), stateful_set(8, ha="copies=8")
    h.add(db, *(member(db, i) for i in range(8)))
    h.run()
    assert "7 node(s) already hold at least 1 of 8 members; copies=8 allows 1 until 8 domains" in h.message(
        "db-7"
    )


CURES = {
    "a node in a new zone": lambda h, db: h.add(node("c0", zone="c")),
    "a node that moves": lambda h, db: h.patch(node("a0"), metadata={"labels": {ZONE: "c"}}),
    "a member's node that leaves": lambda h, db: h.delete(node(h.node_of("db-0"))),
    "a member that is deleted": lambda h, db: h.delete(pod("db-0")),
    "a member that terminates": lambda h, db: h.patch(pod("db-0"), metadata=GONE_SOON),
    "a member that fails": lambda h, db: h.patch(pod("db-0"), status={"phase": "Failed"}),
    "a member that is orphaned": lambda h, db: h.patch(pod("db-0"), metadata={"ownerReferences": None}),
    "a member that changes group": lambda h, db: h.patch(
        pod("db-0"), metadata={"labels": {"moorage.dev/group": "x"}}
    ),
    "scaling up": lambda h, db: h.patch(db, spec={"replicas": 7}),
    "a later first ordinal": lambda h, db: h.patch(db, spec={"ordinals": {"start": 1}}),
    "a size on the workload": lambda h, db: h.patch(db, metadata={"annotations": rules(ha_replicas="7")}),
}


@pytest.mark.parametrize("cure", CURES.values(), ids=CURES)
def test_the_waiting_member_wakes_for_its_cure_and_for_nothing_else(cure):
    h, db = stuck()
    other = stateful_set(1, name="other")
    h.add(other, member(other, 0, nodeName="a0"), node("a9", zone="a"), node("nowhere"))
    h.patch(other, spec={"replicas": 9})
    h.patch(db, metadata={"annotations": {"note": "x"}})
    h.patch(node("a0"), metadata={"labels": {"other": "label"}})
    h.patch(pod("db-0"), status={"phase": "Running"}, metadata={"labels": {"role": "leader"}})
    h.delete(member(other, 0), other, node("a9"))
    assert h.run() == []
    cure(h, db)
    assert h.run() == ["db-4"]
    assert h.node_of("db-4")


def test_a_member_on_a_node_too_full_for_the_next_still_counts_for_its_zone():
    h, db = Harness(), zonal(3, cpu=1)
    h.add(node("a0", zone="a", cpu=1), node("a1", zone="a"), db, member(db, 0, nodeName="a0"), member(db, 1))
    h.run()
    assert h.node_of("db-1") is None


def test_nodes_without_the_key_are_refused():
    h = Harness()
    h.add(node("bare"))
    assert created(h, zonal(1)) == []
    assert f"1 node(s) lack the label {ZONE}" in h.message("db-0")


def test_with_the_size_unknown_the_pod_waits_until_its_workload_is_seen():
    h, db = in_zones("a"), zonal(3)
    h.add(member(db, 0))
    h.run()
    assert "needs the size of StatefulSet db: set moorage.dev/ha-replicas" in h.message("db-0")
    h.add(db)
    h.run()
    assert h.node_of("db-0")


def test_bare_pods_form_a_group_by_label_and_give_its_size_themselves():
    h, asks = in_zones("a"), rules(ha="quorum", ha_topology_key=ZONE, ha_replicas="5")
    h.add(*(pod(f"p{i}", labels={"moorage.dev/group": "etcd"}, annotations=asks) for i in range(5)))
    h.run()
    assert spread(h) == {"a": 2}


def test_the_workloads_of_a_labelled_group_are_summed():
    h = in_zones("a")
    sets = [
        zonal(size, name=name, labels={"moorage.dev/group": "g"}) for name, size in [("one", 3), ("two", 4)]
    ]
    h.add(*sets, *(member(each, i) for each in sets for i in range(3)))
    h.run()
    assert spread(h) == {"a": 3}


def test_a_jobs_size_is_its_parallelism():
    template = pod("train", annotations=rules(ha="quorum", ha_topology_key=ZONE))
    h, job = in_zones("a"), {**workload("Job", template, 1, parallelism=5), "apiVersion": "batch/v1"}
    h.add(job, *(member(job, i) for i in range(5)))
    h.run()
    assert spread(h) == {"a": 2}


def test_old_pods_that_stall_a_rollout_are_named_as_the_cause():
    h, web = in_zones("abc"), deployment(3, ha="quorum", ha_topology_key=ZONE)
    old, new = revision(web, "old"), revision(web, "new")
    h.add(
        *(member(old, i, nodeName=f"{zone}0") for i, zone in enumerate("abc")), web, old, new, member(new, 0)
    )
    h.run()
    assert "set maxUnavailable to 1 or more" in h.message("web-new-0")


def test_a_pod_with_a_group_label_of_its_own_wakes_when_its_workload_is_seen():
    h, db = in_zones("a"), zonal(3)
    h.add(member(db, 0))
    h.patch(pod("db-0"), metadata={"labels": {"moorage.dev/group": "g"}})
    h.run()
    h.add(db)
    h.run()
    assert h.node_of("db-0")
