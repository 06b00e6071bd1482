"""An attempt for one member, or one event, costs about the same in a large group as in a small one."""

import json

import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container, member
from moorage_plugins.support.tidb import TidbCluster
from tests.plugins.support import HOST, ZONE, calls_of, in_zones, rules, stateful_set, work_of
from tests.plugins.volumes.support import affinity, bound, database, replica

RETURNING = 10


def emptied(size, db, volumes):
    """Every member had a node of its own. All of them are deleted, and one has come back."""
    h = Harness(validate=False, check_hints=False)
    h.add(*(node(f"n{i}", zone="abc"[i % 3]) for i in range(size)), db)
    made = replica if volumes else member
    for i in range(size):
        h.add(*(bound(f"data-db-{i}", on=f"n{i}") if volumes else ()))
        manifest = made(db, i)
        h.add({**manifest, "spec": {**manifest["spec"], "nodeName": f"n{i}"}})
    h.run()
    h.delete(*(pod(f"db-{i}") for i in range(size)))
    h.add(made(db, 0))
    h.run()
    return h, [made(db, i + 1) for i in range(RETURNING)]


@pytest.mark.parametrize(
    ("make", "volumes"),
    [
        pytest.param(
            lambda size: stateful_set(size, stable="required", ha="quorum"), False, id="seats under ha"
        ),
        pytest.param(
            lambda size: stateful_set(size, stable="preferred", max_per=f"{HOST}=1"),
            False,
            id="seats under max-per",
        ),
        pytest.param(
            lambda size: database(size, stable="required"), True, id="seats and bound volumes under ha"
        ),
    ],
)
def test_a_returning_member_costs_no_more_among_1000_absent_ones_than_among_100(make, volumes):
    def cost(size):
        h, returning = emptied(size, make(size), volumes)
        calls = calls_of(lambda: (h.add(*returning), h.run()))
        assert [h.node_of(f"db-{i + 1}") for i in range(RETURNING)] == [f"n{i + 1}" for i in range(RETURNING)]
        return calls

    assert cost(1000) < 1.5 * cost(100)


def test_a_member_that_has_both_a_seat_and_a_volume_counts_once_in_its_zone():
    h, db = in_zones("a"), database(5, stable="required")
    h.add(db, *bound("data-db-0", nodeAffinity=affinity(ZONE, "a")), replica(db, 0))
    h.run()
    h.delete(pod("db-0"))
    h.add(member(db, 1), member(db, 2))
    h.run()
    assert (bool(h.node_of("db-1")), h.node_of("db-2")) == (True, None)


def test_a_new_stable_set_costs_the_same_however_many_pods_there_are():
    def cost(sets):
        h = Harness(validate=False)
        h.add(node("n"))
        h.run()
        for i in range(sets):
            h.add(db := stateful_set(1, name=f"db{i}", stable="required"), member(db, 0, nodeName="n"))
        return calls_of(lambda: h.add(stateful_set(1, name="new", stable="required")))

    assert cost(300) < 1.2 * cost(30)


def test_two_billion_replicas_cost_no_more_than_three():
    def cost(replicas):
        h, db = in_zones("abc"), database(replicas, stable="required")
        h.add(db, *bound("data-db-1", on="b0"), member(db, 0))
        work = work_of(h, h.run)
        assert h.node_of("db-0")
        return work + calls_of(lambda: h.patch(db, spec={"replicas": replicas - 1}))

    assert cost(2**31 - 1) < 1.2 * cost(3)


def test_a_template_too_large_to_copy_for_each_seat_leaves_the_seat_as_the_member_was():
    h, db = Harness(), stateful_set(1, cpu=1, stable="required")
    h.add(node("home", cpu=1), db, member(db, 0, nodeName="home"), pod("rival", cpu=1))
    h.run()
    h.patch(db, spec={"template": {"spec": {"containers": [container(f"c{i}") for i in range(3000)]}}})
    assert calls_of(lambda: h.delete(pod("db-0"))) < 3000
    h.run()
    assert h.node_of("rival") is None


def test_a_tidb_clusters_delete_slots_are_read_once_and_not_for_each_pod():
    labels = {"managed-by": "tidb-operator", "instance": "db", "component": "tikv"}
    tikv = stateful_set(
        3, name="db-tikv", labels={f"app.kubernetes.io/{key}": value for key, value in labels.items()}
    )
    slots = {"tikv.tidb.pingcap.com/delete-slots": json.dumps(list(range(10, 35_000)))}
    metadata = {"name": "db", "annotations": slots}
    h = in_zones("abc")
    h.add(
        tikv,
        member(tikv, 0),
        {
            "apiVersion": "pingcap.com/v1alpha1",
            "kind": "TidbCluster",
            "metadata": metadata,
            "spec": {"tikv": {"replicas": 3}},
        },
    )
    h.run()
    decodes = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TidbCluster, "_delete_slots", lambda self, component: decodes.append(component))
        h.add(member(tikv, 1))
        h.run()
    assert (bool(h.node_of("db-tikv-1")), decodes) == (True, [])


def test_the_end_of_a_pod_of_another_group_costs_the_same_for_ten_times_as_many_parked_members():
    def cost(parked):
        h = Harness(validate=False)
        h.add(node("n", pods=999), pod("other", nodeName="n"))
        for i in range(parked):
            capped = {
                "labels": {"moorage.dev/group": f"g{i}"},
                "annotations": rules(max_per=f"{HOST}=1", ha="quorum", ha_replicas="3"),
            }
            h.add(pod(f"in{i}", nodeName="n", **capped), pod(f"out{i}", **capped))
        h.run()
        return work_of(h, lambda: (h.delete(pod("other")), h.add(stateful_set(1)), h.run()))

    assert cost(100) <= 2 * cost(10)
