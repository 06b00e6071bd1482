import pytest

from moorage import Plugin, Status
from moorage.engine.commands import Evict
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from tests.plugins.support import ZONE, stateful_set


def on(node_name, name, cpu, priority=0, started="2024-01-01T00:00:00Z", **fields):
    made = pod(name, cpu=cpu, priority=priority, nodeName=node_name, labels={"app": name}, **fields)
    return {**made, "status": {"startTime": started}}


def budget(app, allowed=0):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }


def run(*manifests, nodes="a", plugins=()):
    h = Harness(*plugins)
    h.add(*map(node, nodes), *manifests)
    h.run()
    return h


def nominated(h, name="p"):
    return h.pod(name).status.nominated_node_name


def finish_evictions(h):
    h.delete(*(pod(each.name) for each in list(h.engine.cluster.pods.values()) if each.terminating))
    h.run()


URGENT = pod("p", cpu=4, priority=100)
HALF = pod("p", cpu=2, priority=100)
CHOICES = {
    "as few go as must, and the least important": (
        [on("a", "x", 1, 1), on("a", "y", 1, 2), on("a", "z", 2, 3), on("b", "w", 4, 9), HALF],
        ["y", "x"],
    ),
    "the node whose highest victim is lowest": (
        [on("a", "x", 4, 2), on("b", "y", 2, 1), on("b", "z", 2, 1), URGENT],
        ["y", "z"],
    ),
    "then the node with fewer victims": ([on("a", "x", 4), on("b", "y", 2), on("b", "z", 2), URGENT], ["x"]),
    "then the victim that started last": (
        [on("a", "x", 4), on("b", "y", 4, started="2024-06-01T00:00:00Z"), URGENT],
        ["y"],
    ),
    "a guarded pod is spared at the cost of a higher one": (
        [on("a", "x", 2, 1), on("a", "y", 2, 2), on("b", "w", 4, 999), budget("x"), HALF],
        ["y"],
    ),
    "or of a dearer node": ([on("a", "x", 4, 1), on("b", "y", 4, 2), budget("x"), URGENT], ["y"]),
    "a budget with room guards nothing": (
        [on("a", "x", 4, 1), on("b", "y", 4, 2), budget("x", 1), URGENT],
        ["x"],
    ),
    "a guarded pod goes when there is no other way": (
        [on("a", "x", 4), on("b", "y", 4, 999), budget("x"), URGENT],
        ["x"],
    ),
    "with budgets broken alike, the highest victim decides": (
        [
            on("a", "x", 2, 1),
            on("a", "high", 2, 50),
            on("b", "y", 2, 5),
            on("b", "mid", 2, 10),
            budget("x"),
            budget("y"),
            URGENT,
        ],
        ["y", "mid"],
    ),
    "nobody goes if that is not enough": (
        [on("a", "x", 2), on("a", "y", 2, 100), on("b", "z", 4, 100), URGENT],
        [],
    ),
}


@pytest.mark.parametrize(("cluster", "victims"), CHOICES.values(), ids=CHOICES)
def test_the_choice_of_victims(cluster, victims):
    h = run(*cluster, nodes="ab")
    assert h.evicted == victims
    finish_evictions(h)
    assert bool(h.node_of("p")) == bool(victims)


@pytest.mark.parametrize(("replenished", "second_victim"), [(False, "unguarded"), (True, "x2")])
def test_two_preemptors_do_not_spend_one_allowance_twice(replenished, second_victim):
    twin = on("b", "x2", 4, 1)
    twin["metadata"]["labels"] = {"app": "x"}
    h = run(on("a", "x", 4), twin, on("c", "unguarded", 4, 2), budget("x", 1), URGENT, nodes="abc")
    if replenished:
        h.patch(budget("x"), status={"disruptionsAllowed": 0})
        h.patch(budget("x"), status={"disruptionsAllowed": 1})
    h.add(pod("q", cpu=4, priority=100))
    h.run()
    assert h.evicted == ["x", second_victim]


def test_a_plan_that_is_not_carried_out_spends_no_allowance():
    asks = {"moorage.dev/gang": "g", "moorage.dev/gang-size": "4"}
    too_many = [pod(f"g{i}", cpu=4, priority=100, annotations=asks) for i in range(4)]
    twin = on("b", "x2", 4, 1)
    twin["metadata"]["labels"] = {"app": "x"}
    h = run(on("a", "x", 4), twin, on("c", "unguarded", 4, 2), budget("x", 1), *too_many, nodes="abc")
    assert h.evicted == []
    h.add(URGENT)
    h.run()
    assert h.evicted == ["x"]


def test_events_during_an_eviction_neither_strand_the_preemptor_nor_make_it_evict_again():
    h = run(on("a", "x", 2), on("a", "y", 2), on("b", "z", 4, 1), URGENT, nodes="ab")
    h.patch(node("a"), metadata={"labels": {"new": "label"}})
    h.patch(URGENT, metadata={"labels": {"new": "label"}})
    h.delete(pod("x"))
    assert h.run() == ["p"]
    assert (h.evicted, nominated(h)) == (["x", "y"], "a")
    h.delete(pod("y"))
    assert h.place_in_queue("p") == "active"
    h.run()
    assert (h.node_of("p"), nominated(h)) == ("a", "")


def test_freed_room_is_not_given_to_a_smaller_pod_of_the_same_priority():
    h = run(on("a", "x", 2), on("a", "y", 2), URGENT)
    h.delete(pod("x"))
    h.add(pod("small", cpu=1, priority=100))
    h.run()
    finish_evictions(h)
    assert (h.node_of("p"), h.node_of("small")) == ("a", None)


def test_when_a_higher_pod_takes_part_of_the_room_the_nomination_is_dropped_and_blocks_nobody():
    h = run(on("a", "x", 2), on("a", "y", 2), URGENT)
    h.delete(pod("x"))
    h.add(pod("higher", cpu=1, priority=200), pod("small", cpu=1))
    h.run()
    assert (h.node_of("higher"), nominated(h), h.node_of("small")) == ("a", "", "a")


def test_a_higher_preemptor_takes_over_the_room_with_no_new_victim():
    h = run(on("a", "x", 4), URGENT)
    h.add(pod("higher", cpu=4, priority=200))
    h.run()
    assert (h.evicted, nominated(h), nominated(h, "higher")) == (["x"], "", "a")


def test_when_the_nominated_node_is_deleted_the_pod_preempts_elsewhere():
    h = run(on("a", "x", 4), on("b", "y", 4, 1), URGENT, nodes="ab")
    h.delete(node("a"))
    h.run()
    assert (h.evicted, nominated(h)) == (["x", "y"], "b")


def test_a_deleted_preemptor_holds_nothing():
    h = run(on("a", "x", 4), URGENT, pod("small", cpu=1))
    h.delete(URGENT)
    finish_evictions(h)
    assert h.node_of("small") == "a"


def test_a_pod_that_never_preempts_still_gets_freed_room_before_an_older_lower_one():
    h = run(on("a", "x", 4), pod("older", cpu=4))
    h.advance(60)
    h.add(pod("p", cpu=4, priority=100, preemptionPolicy="Never"))
    h.run()
    assert h.evicted == []
    h.delete(pod("x"))
    h.run()
    assert (h.node_of("p"), h.node_of("older")) == ("a", None)


def test_a_pod_wakes_when_a_higher_pods_leaving_makes_preemption_enough():
    h = run(on("a", "x", 2), on("a", "higher", 2, 200), URGENT)
    h.delete(pod("higher"))
    h.run()
    assert h.evicted == ["x"]


def test_a_restart_picks_up_the_nominations_that_it_finds():
    leaving = on("a", "x", 2)
    leaving["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:30Z"
    h = run(
        leaving, pod("first-in-line", cpu=1, priority=100), {**URGENT, "status": {"nominatedNodeName": "a"}}
    )
    finish_evictions(h)
    assert (h.evicted, h.node_of("p"), h.node_of("first-in-line")) == ([], "a", None)


def test_a_victim_that_is_stuck_terminating_is_given_up_on():
    h = run(on("a", "x", 4), on("b", "y", 4, 1), URGENT, nodes="ab")
    h.advance(301)
    h.engine.queue.activate("default/p")  # As the sweep does.
    h.run()
    assert (h.evicted, nominated(h)) == (["x", "y"], "b")


def test_a_failed_eviction_is_told_and_holds_no_room():
    h = Harness()
    h.add(node("a"), on("a", "x", 3), URGENT)
    h.engine.start()
    h.engine.step()
    [eviction] = [command for command in h.engine.commands() if isinstance(command, Evict)]
    h.engine.eviction_failed(eviction, "denied by a webhook")
    h.add(pod("small", cpu=1))
    assert h.run() == ["small"]
    assert (h.message("p"), h.node_of("small")) == (
        "preemption: cannot evict pod default/x: denied by a webhook",
        "a",
    )


def test_an_outsiders_filter_decides_the_node_and_the_victims():
    class NotBesideY(Plugin):
        def filter(self, pod, node):
            if node.name == "a" or any(each.name == "y" for each in self.cluster.pods_on(node.name)):
                return Status.unschedulable("no")
            return None

    h = run(on("a", "x", 4), on("b", "y", 2, 2), on("b", "z", 2, 1), HALF, nodes="ab", plugins=[NotBesideY])
    assert h.evicted == ["y"]


def test_the_cap_of_a_quorum_holds_in_preemption_and_counts_nominated_members():
    db = stateful_set(3, cpu=4, ha="quorum", ha_topology_key=ZONE)
    full = [
        each
        for name in ("a0", "a1", "b0", "b1")
        for each in (node(name, zone=name[0]), on(name, f"on-{name}", 4))
    ]
    h = run(
        db,
        *full,
        member(db, 0, nodeName="a0", containers=[]),
        member(db, 1, priority=9),
        member(db, 2, priority=9),
        nodes="",
    )
    assert [name[:4] for name in h.evicted] == ["on-b"]


def test_a_victim_that_waits_in_permit_only_loses_its_place():
    class Slow(Plugin):
        def permit(self, pod, node):
            return Status.wait(60) if pod.name == "x" else None

    h = run(pod("x", cpu=4), plugins=[Slow])
    h.add(URGENT)
    h.run()
    assert (h.evicted, h.node_of("p")) == ([], "a")
