"""Rebalance moves a pod only when that is safe, and never back."""

import pytest
from msgspec.structs import replace

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from moorage_plugins.rebalance import Rebalance
from tests.plugins.support import ZONE, rules, spread, stateful_set
from tests.plugins.volumes.support import affinity, bound, mounts

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def lopsided(homes="aaabbb", **asks):
    h, db = (
        Harness(),
        stateful_set(len(homes), **{"placement": f"spread={ZONE}", "rebalance": "auto", **asks}),
    )
    h.add(*(node(zone, zone=zone) for zone in "abc"), db)
    h.add(*({**member(db, i, nodeName=home), "status": READY} for i, home in enumerate(homes)))
    h.run()
    return h, db


def due(h):
    """The moves that begin once an imbalance has lasted."""
    assert not any(h.plugin(Rebalance).sweep())
    h.advance(300)
    return list(filter(None, h.plugin(Rebalance).sweep()))


@pytest.mark.parametrize("asks", [{}, {"stable": "preferred"}, {"ha": "copies=2", "ha_topology_key": ZONE}])
def test_each_move_holds_its_destination_and_waits_for_the_one_before(asks):
    h, db = lopsided(**asks)
    moves = due(h)
    for _ in range(2):
        [(moved, to)] = moves
        h.delete(pod(moved.name))
        h.add(pod("intruder", cpu=4), member(db, moved.name[-1]))
        h.run()
        assert (h.node_of(moved.name), h.node_of("intruder"), any(h.plugin(Rebalance).sweep())) == (
            to,
            None,
            False,
        )
        h.patch(pod(moved.name), status=READY)
        moves = list(filter(None, h.plugin(Rebalance).sweep()))
    assert (spread(h), moves, due(h), h.engine.holds()) == ({"a": 2, "b": 2, "c": 2}, [], [], [])


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}},
        {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}},
        {"metadata": {"annotations": rules(stable="required")}},
        {"metadata": {"annotations": rules(rebalance="off")}},
        {
            "metadata": {
                "ownerReferences": None,
                "labels": {"moorage.dev/group": "g"},
                "annotations": rules(ha="copies=1", ha_replicas="6"),
            }
        },
        {"spec": {"schedulerName": "default-scheduler"}},
        {"spec": {"volumes": mounts("data")}},
    ],
)
def test_some_pods_never_move(change):
    h, _ = lopsided()
    h.add(*bound("data", nodeAffinity=affinity(ZONE, "a", "b", "c")))
    for i in range(6):
        h.patch(pod(f"db-{i}"), **change)
    assert due(h) == []


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
        {"metadata": {"labels": {"controller-revision-hash": "new"}}},
        {"metadata": {"deletionTimestamp": "2025-01-01T00:00:30Z"}},
    ],
)
def test_nothing_moves_while_the_group_is_short_or_rolling_out(change):
    h, _ = lopsided()
    h.patch(pod("db-0"), **change)
    assert due(h) == []


def test_a_move_never_costs_a_quorum():
    assert due(lopsided("aa", ha="quorum", ha_topology_key=ZONE)[0]) == []
    assert [each.to for each in due(lopsided("aab", ha="quorum", ha_topology_key=ZONE)[0])] == ["c"]


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"template": {"spec": {"nodeName": "a"}}}},
        {"spec": {"template": {"spec": {"nodeSelector": {"pool": "none"}}}}},
        {
            "spec": {
                "template": {
                    "spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "64"}}}]}
                }
            }
        },
        {"status": {"updateRevision": "new"}},
    ],
)
def test_no_pod_moves_whose_successor_would_differ(change):
    h, db = lopsided()
    for i in range(6):
        h.patch(pod(f"db-{i}"), metadata={"labels": {"controller-revision-hash": "old"}})
    h.patch(db, **change)
    assert due(h) == []


@pytest.mark.parametrize(
    "spec",
    [{"unschedulable": True}, {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}],
)
def test_no_pod_moves_to_a_node_that_is_out_of_service(spec):
    h, _ = lopsided()
    for i in range(6):
        h.patch(pod(f"db-{i}"), spec={"tolerations": [{"operator": "Exists"}]})
    h.patch(node("c"), spec=spec)
    assert due(h) == []


def test_a_replacement_is_steered_although_only_the_running_pods_were_annotated():
    h, db = Harness(), stateful_set(6, placement=f"spread={ZONE}")
    h.add(*(node(zone, zone=zone) for zone in "abc"), db)
    h.add(*(member(db, i, nodeName=home) for i, home in enumerate("aaabbb")))
    h.engine.dry_search(replace(h.pod("db-0"), spec=replace(h.pod("db-0").spec, node_name="")))
    for i in range(6):
        h.patch(pod(f"db-{i}"), metadata={"annotations": rules(rebalance="auto")}, status=READY)
    [(moved, to)] = due(h)
    h.delete(pod(moved.name))
    h.add(member(db, moved.name[-1]))
    h.run()
    assert h.node_of(moved.name) == to
    assert h.decision(moved.name).summary.startswith(f"rebalanced from {moved.node_name}")
