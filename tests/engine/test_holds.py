"""A hold keeps all that its pod needs, from just those to whom it applies, at no cost to the others."""

import pytest

from moorage import Group, Plugin, Status
from moorage.testing import Harness, container, node, pod
from tests.engine.support import HOST, ZONE, affinity, finish_evictions, nodes, run, work_of

PORT = [container(cpu=1, ports=[{"containerPort": 80, "hostPort": 80}])]


class Holder(Plugin):
    pass


def holding(*manifests, plugins=(), **options):
    h = run(*manifests, plugins=[Holder, *plugins], **options)
    return h, h.plugin(Holder).scheduler


def absent(h, name, **fields):
    """A pod as the engine reads it, which does not exist."""
    manifest = pod(name, schedulerName="other", **fields)
    h.add(manifest)
    read = h.pod(name)
    h.delete(manifest)
    return read


def place(h, *manifests):
    h.add(*manifests)
    h.run()
    return [h.node_of(each["metadata"]["name"]) for each in manifests]


def test_resources_are_held_from_equal_and_lower_priorities_until_the_time_is_up():
    h, scheduler = holding(node("n", cpu=4))
    scheduler.hold_resources("default/job:n", "n", {"cpu": 3000}, 30, priority=5)
    assert place(h, pod("equal", cpu=2, priority=5), pod("higher", cpu=2, priority=6)) == [None, "n"]
    assert "1 Insufficient cpu. On 1 node(s) the room is held" in h.message("equal")
    assert [(hold.owner, hold.until, hold.shown) for hold in scheduler.holds()] == [
        ("Holder", h.now + 30, False)
    ]
    h.advance(30)
    h.run()
    assert (h.node_of("equal"), scheduler.holds()) == ("n", [])


def test_a_plugin_may_say_to_whom_it_applies():
    h, scheduler = holding(node("n", cpu=4))
    scheduler.hold_resources(
        "default/job:n", "n", {"cpu": 4000}, None, applies_to=lambda pod: pod.name != "short"
    )
    assert place(h, pod("long", cpu=1, priority=99), pod("short", cpu=1)) == [None, "n"]


def test_members_of_the_claiming_group_use_it_up():
    h, scheduler = holding(node("n", cpu=4))
    scheduler.hold_resources(
        "default/job:n", "n", {"cpu": 3000}, None, claimed_by=Group("default", "label", "job")
    )
    member = {"moorage.dev/group": "job"}
    assert place(h, pod("m0", cpu=2, labels=member), pod("large", cpu=2), pod("small", cpu=1)) == [
        "n",
        None,
        "n",
    ]
    assert [hold.pod.requests for hold in scheduler.holds()] == [{"cpu": 1000}]
    assert (place(h, pod("m1", cpu=1, labels=member)), scheduler.holds()) == (["n"], [])


def test_a_held_port_sends_a_pod_to_the_best_node_where_it_is_free():
    h, scheduler = holding(*(node(f"n{i}", cpu=100 - 4 * i) for i in range(20)))
    for i in range(18):
        scheduler.hold(absent(h, f"held-{i}", containers=PORT), f"n{i}", 30)
    placed = place(h, *(pod(f"p{i}", containers=PORT) for i in range(3)))
    assert placed == ["n18", "n19", None]
    scheduler.release("default/held-3")
    h.run()
    assert h.node_of("p2") == "n3"


def test_an_outside_filter_sees_the_held_pod_on_whichever_node_is_tried():
    class Alone(Plugin):
        def filter(self, pod, node):
            return Status.unschedulable("not alone") if self.cluster.pods_on(node.name) else None

    h, scheduler = holding(*nodes(250), plugins=[Alone], validate=False)
    for i in range(249):
        scheduler.hold_resources(f"default/job:{i}", f"n{i}", {}, 30)
    assert place(h, pod("p"), pod("q")) == ["n249", None]


@pytest.mark.parametrize(
    "wish",
    [
        {"affinity": affinity("podAntiAffinity", ZONE, app="x")},
        {
            "topologySpreadConstraints": [
                {
                    "topologyKey": ZONE,
                    "maxSkew": 1,
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": {"matchLabels": {"app": "x"}},
                }
            ]
        },
    ],
    ids=["anti-affinity", "spread"],
)
def test_a_lower_pod_on_another_node_does_not_undo_what_a_preemptor_evicted_for(wish):
    cluster = [node("a0", zone="a"), node("a1", zone="a", cpu=1), node("b0", zone="b", cpu=0)]
    h = run(
        *cluster,
        pod("victim", cpu=4, nodeName="a0"),
        pod("p", cpu=4, priority=9, labels={"app": "x"}, **wish),
    )
    assert place(h, pod("lower", cpu=1, labels={"app": "x"})) == [None]
    finish_evictions(h)
    assert (h.evicted, h.node_of("p"), h.node_of("lower")) == (
        ["victim"],
        "a0",
        "a1" if "affinity" not in wish else None,
    )


@pytest.mark.parametrize(
    "fields", [{}, {"containers": PORT}, {"affinity": affinity("podAntiAffinity", HOST, app="db")}]
)
def test_a_plain_pod_costs_no_more_beside_many_holds(fields):
    def cost(count):
        h, scheduler = holding(*nodes(300, cpu=64), validate=False)
        for i in range(count):
            scheduler.hold(
                absent(h, f"db-{i}", **{"cpu": 1, "labels": {"app": "db"}, **fields}), f"n{i % 300}", 30
            )
        place(h, pod("warm", cpu=1))
        return work_of(h, lambda: place(h, pod("p", cpu=1)))

    assert cost(900) == cost(1) < 2 * cost(0)


def test_the_end_of_a_hold_that_nobody_met_wakes_nobody():
    class Never(Plugin):
        def pre_filter(self, pod):
            return Status.unschedulable("never")

    h = Harness(Holder, Never)
    h.add(node("n"), pod("p"))
    h.run()
    h.plugin(Holder).scheduler.hold_resources("default/job:n", "n", {"cpu": 1}, 30)
    h.advance(30)
    assert h.run() == []


def test_its_end_wakes_a_preemptor_whom_it_had_kept_from_evicting():
    h, scheduler = holding(node("n", cpu=4), pod("low", cpu=2, nodeName="n"))
    scheduler.hold_resources("default/job:n", "n", {"cpu": 2000}, 30, applies_to=bool)
    assert (place(h, pod("p", cpu=4, priority=9)), h.evicted) == ([None], [])
    h.advance(30)
    h.run()
    assert h.evicted == ["low"]


@pytest.mark.parametrize("looser", [{}, {"moorage.dev/max-per": f"{ZONE}=2"}])
def test_a_lower_member_with_a_looser_cap_does_not_fill_a_nominated_members(looser):
    group = {"moorage.dev/group": "g"}
    urgent = pod("p", cpu=4, priority=9, labels=group, annotations={"moorage.dev/max-per": f"{ZONE}=1"})
    h = run(node("a", zone="z"), node("b", zone="z", cpu=1), pod("victim", cpu=4, nodeName="a"), urgent)
    assert place(h, pod("low", cpu=1, labels=group, annotations=looser)) == [None]
    finish_evictions(h)
    assert h.node_of("p") == "a"
