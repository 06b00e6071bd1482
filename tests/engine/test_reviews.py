"""Another scheduler asks to bind a pod."""

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container, member, workload
from tests.engine.support import HOST, ZONE, affinity, finish_evictions, gang, nodes, nominated, run
from tests.plugins.volumes.support import bound, csi_node, mounts

PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
SHUNS = {"affinity": affinity("podAntiAffinity", ZONE, app="a")}
SHUNNED = {"labels": {"app": "a"}}
# Our pod, theirs, the node that theirs is bound to, and the problem.
CLASHES = {
    "cpu": ({"cpu": 3}, {"cpu": 2}, "n", "node n is over its allocatable cpu"),
    "port": (PORT, PORT, "n", "host port 80/TCP of node n is used twice"),
    "attach limit": (
        {"volumes": mounts("v0")},
        {"volumes": mounts("v1")},
        "n",
        "limit of attached csi.example.com volumes",
    ),
    "our anti-affinity": (SHUNS, SHUNNED, "same-zone", "anti-affinity is broken"),
    "their anti-affinity": (SHUNNED, SHUNS, "same-zone", "anti-affinity is broken"),
}
each_clash = pytest.mark.parametrize(("our", "their", "where", "problem"), CLASHES.values(), ids=CLASHES)


def theirs(name="theirs", **fields):
    return pod(name, schedulerName="default-scheduler", **fields)


def ours(name="ours", **fields):
    return pod(name, nodeSelector={HOST: "n"}, **fields)


def cluster(*manifests, **options):
    equipment = [csi_node("n", 1), *bound("v0"), *bound("v1")]
    return run(
        node("n", zone="a"),
        node("same-zone", zone="a"),
        node("far", zone="b"),
        *equipment,
        *manifests,
        **options,
    )


def seat(**fields):
    """A stable member has run on n for long, and has just been deleted."""
    owner = workload("StatefulSet", ours("db", annotations={"moorage.dev/stable": "preferred"}, **fields), 1)
    h = cluster(
        owner,
        member(owner, 0),
        config={"profiles": [{"pluginConfig": [{"name": "StableScheduling", "args": {"holdSeconds": 300}}]}]},
    )
    h.advance(60)
    h.delete(member(owner, 0))
    return h


class Waits(Plugin):
    def permit(self, pod, node):
        return Status.wait(600) if pod.name == "ours" and node.name == "n" else None


class Prepares(Plugin):
    async def pre_bind(self, pod, node, api):
        return None


def takes_room(h, name="theirs"):
    placed = h.engine.cluster.pods.get(f"default/{name}")
    return placed and placed.node_name


@each_clash
def test_a_clash_with_a_pod_that_we_have_just_bound_is_refused_for_thirty_seconds(our, their, where, problem):
    h = cluster(ours("secret-name", **our), theirs(priority=99, **their))
    h.advance(29)
    refusal = h.review_binding("theirs", where)
    assert problem in refusal
    assert "try again" in refusal
    assert "secret-name" not in refusal
    assert not takes_room(h)
    assert h.review_binding("theirs", "far", dry_run=True) is None
    h.advance(1)
    assert h.review_binding("theirs", where) is None


@each_clash
def test_a_clash_with_a_seat_is_refused(our, their, where, problem):
    h = seat(**our)
    h.add(theirs(**their))
    assert problem in h.review_binding("theirs", where)
    assert h.review_binding("theirs", "far") is None


@each_clash
def test_an_admitted_pod_keeps_ours_off_before_the_watch_shows_it(our, their, where, problem):
    h = cluster(theirs(**their))
    assert h.review_binding("theirs", where) is None
    h.add(ours(**our))
    h.run()
    assert h.node_of("ours") is None


@each_clash
def test_what_gets_through_is_counted_and_warned_of(our, their, where, problem):
    h = cluster(ours(**our))
    h.advance(600)
    h.add(theirs(nodeName=where, **their))
    [(reason, note)] = h.events("theirs")
    assert (reason, problem in note, h.engine.overfills.count) == ("NodeOverfilled", True, 1)


@each_clash
def test_a_clash_among_others_is_their_business(our, their, where, problem):
    h = cluster(theirs("old", nodeName="n", **our), ours(memory="1Gi"), theirs(**their))
    assert h.node_of("ours") == "n"
    assert h.review_binding("theirs", where) is None
    h.patch(theirs(), spec={"nodeName": where})
    assert h.engine.overfills.count == 0


def test_taints_selectors_and_a_shared_volume_are_no_clash():
    h = cluster(
        ours(cpu=1, volumes=mounts("v0")), theirs(cpu=1, volumes=mounts("v0"), nodeSelector={"no": "such"})
    )
    h.patch(node("n"), spec={"unschedulable": True, "taints": [{"key": "k", "effect": "NoSchedule"}]})
    assert h.review_binding("theirs", "n") is None


def test_a_binding_whose_outcome_is_unknown_stays_protected():
    h = cluster(theirs(cpu=2))
    h.auto_bind = False
    h.add(ours(cpu=3))
    h.run()
    h.advance(100)
    assert "just given" in h.review_binding("theirs", "n")
    h.finish_binding("ours", Status.error("denied"))
    assert h.review_binding("theirs", "n") is None


def test_admitted_pods_add_up():
    h = cluster(ours(cpu=1), theirs("a", cpu=2), theirs("b", cpu=2))
    assert h.review_binding("a", "n") is None
    assert h.review_binding("a", "n") is None
    assert "allocatable cpu" in h.review_binding("b", "n")


def test_a_hold_refuses_a_pod_for_45_seconds_from_its_first_real_refusal_and_never_a_more_urgent_one():
    h = seat(cpu=3)
    h.add(theirs(cpu=2), theirs("later", cpu=2), theirs("urgent", cpu=2, priority=1))
    assert h.review_binding("urgent", "n", dry_run=True) is None
    assert h.review_binding("later", "n", dry_run=True)
    assert h.review_binding("theirs", "n")
    h.advance(44)
    assert h.review_binding("theirs", "n")
    h.advance(1)
    assert h.review_binding("later", "n")
    assert h.review_binding("theirs", "n") is None


def test_a_preemptor_keeps_its_first_victims_room():
    victims = [theirs(f"v{i}", cpu=2, nodeName="n") for i in range(2)]
    h = cluster(*victims, ours(cpu=4, priority=5), theirs(cpu=2))
    h.delete(victims[0])
    assert "keeping this room" in h.review_binding("theirs", "n")
    finish_evictions(h)
    assert (h.node_of("ours"), len(h.evicted)) == ("n", 2)


def test_reviews_give_a_pod_room_on_one_node_at_a_time_for_thirty_seconds_in_all():
    h = cluster(theirs(cpu=4), check_hints=True)
    h.review_binding("theirs", "n", dry_run=True)
    assert not takes_room(h)
    h.review_binding("theirs", "far")
    h.advance(20)
    h.review_binding("theirs", "n")
    h.patch(theirs(), metadata={"labels": {"a": "b"}})
    h.add(ours(cpu=4))
    h.run()
    assert (takes_room(h), h.node_of("ours")) == ("n", None)
    h.advance(10)
    h.review_binding("theirs", "n")
    h.run()
    assert (takes_room(h), h.node_of("ours")) == (None, "n")


@pytest.mark.parametrize("end", ["bound", "bound elsewhere", "deleted", "replaced"])
def test_the_watch_settles_an_admission(end):
    h = cluster(theirs(cpu=4), check_hints=True)
    h.review_binding("theirs", "n")
    h.add(ours(cpu=4))
    h.run()
    if end == "deleted":
        h.delete(theirs())
    elif end == "replaced":
        h.add(theirs(cpu=4))
    else:
        h.patch(theirs(), spec={"nodeName": "n" if end == "bound" else "far"})
    h.advance(60)
    h.run()
    assert h.node_of("ours") == (None if end == "bound" else "n")
    assert h.engine.unreviewed_bindings == (end == "bound elsewhere")


def test_only_a_known_pod_that_can_be_bound_takes_room():
    h = cluster(
        theirs("gated", schedulingGates=[{"name": "g"}]),
        theirs("running", nodeName="far"),
        theirs(),
        ours(cpu=9),
    )
    for name in ("absent", "gated", "running", "ours"):
        h.review_binding(name, "same-zone")
    assert h.engine.review_binding("default/theirs", "same-zone", uid="a-former-one") is None
    assert not h.engine.cluster.pods_on("same-zone")


@pytest.mark.parametrize("lands", [True, False])
def test_an_admitted_pod_is_evicted_only_once_it_is_really_there(lands):
    h = cluster(theirs(cpu=4))
    h.review_binding("theirs", "n")
    h.add(ours(cpu=4, priority=5))
    h.run()
    assert (nominated(h, "ours"), h.evicted) == ("n", [])
    if lands:
        h.patch(theirs(), spec={"nodeName": "n"})
        h.run()
    h.advance(30)
    finish_evictions(h)
    assert (h.node_of("ours"), h.evicted) == ("n", ["theirs"] * lands)


@pytest.mark.parametrize("priority", [0, 9])
def test_no_running_pod_is_evicted_for_room_that_only_a_review_has_taken(priority):
    h = run(
        *nodes(2),
        theirs("running", cpu=4, nodeName="n1"),
        *(theirs(name, cpu=2, priority=priority) for name in "ab"),
    )
    for name in "ab":
        h.review_binding(name, "n0")
    h.add(pod("ours", cpu=4, priority=5))
    h.run()
    h.advance(30)
    h.run()
    assert (h.node_of("ours"), h.evicted) == ("n0", [])


def test_nobody_is_evicted_beside_an_admitted_pod_that_may_yet_spoil_the_plan():
    h = cluster(theirs("running", cpu=2, nodeName="n"), theirs(cpu=2, priority=9))
    h.review_binding("theirs", "n")
    h.add(ours(cpu=4, priority=5))
    h.run()
    h.patch(theirs(), spec={"nodeName": "n"})
    h.run()
    assert (nominated(h, "ours"), h.evicted) == ("", [])


def test_a_review_for_another_node_does_not_lift_their_nomination():
    h = cluster({**theirs(cpu=4), "status": {"nominatedNodeName": "n"}}, ours(cpu=1), check_hints=True)
    h.review_binding("theirs", "far")
    h.advance(11)
    h.run()
    assert h.node_of("ours") is None
    h.patch(theirs(), spec={"nodeName": "far"})
    h.run()
    assert (h.node_of("ours"), h.engine.holds()) == ("n", [])


def test_a_hold_on_a_node_that_goes_is_in_nobodys_way():
    h = cluster({**theirs(**SHUNS), "status": {"nominatedNodeName": "same-zone"}}, ours(**SHUNNED))
    h.delete(node("same-zone"))
    h.run()
    assert h.node_of("ours") == "n"


def test_the_binding_that_an_extender_sends_for_us_is_admitted():
    h = seat(cpu=3)
    h.auto_bind = False
    h.add(ours(cpu=3, priority=1))
    h.run()
    assert h.review_binding("ours", "n") is None
    h.finish_binding("ours")
    assert h.node_of("ours") == "n"


@pytest.mark.parametrize("plugin", [Waits, Prepares])
@pytest.mark.parametrize("loses_to", ["urgency", "patience", "nodeName"])
def test_a_pod_that_waits_to_be_bound_is_a_hold_and_is_placed_anew_if_it_loses_its_room(plugin, loses_to):
    h = Harness(plugin)
    h.auto_bind = False
    h.add(node("n"), pod("ours", cpu=3), theirs(cpu=2), theirs("urgent", cpu=2, priority=1))
    h.run()
    assert "keeping this room" in h.review_binding("theirs", "n")
    if loses_to == "urgency":
        assert h.review_binding("urgent", "n") is None
    elif loses_to == "patience":
        h.advance(45)
        assert h.review_binding("theirs", "n") is None
    else:
        h.add(theirs("direct", cpu=2, nodeName="n"))
    assert (h.binding, takes_room(h, "ours"), h.engine.overfills.count) == ([], None, 0)
    assert "lost its room on n" in h.message("ours")
    h.auto_bind = True
    h.add(node("other"))
    h.advance(2)
    h.run()
    assert h.node_of("ours") == "other"


def test_only_as_many_waiting_pods_lose_their_room_as_must_and_the_lowest_first():
    h = Harness(Prepares)
    h.auto_bind = False
    h.add(node("n"), pod("high", cpu=2, priority=2), pod("low", cpu=2, priority=1), theirs(cpu=2, priority=2))
    h.run()
    assert h.review_binding("theirs", "n") is None
    assert h.binding == ["default/high"]


def test_a_gang_of_which_nothing_is_sent_gives_way_as_a_whole():
    h = Harness(Prepares)
    h.auto_bind = False
    h.add(*nodes(2), *gang(2, cpu=3), theirs(cpu=2, priority=1))
    h.run()
    h.review_binding("theirs", "n0")
    assert (h.binding, h.engine.holds()) == ([], [])


def test_pods_that_another_moorage_refuses_do_not_come_back_together():
    refusal = cluster(ours(cpu=3), theirs(cpu=2)).review_binding("theirs", "n")
    h = Harness()
    h.auto_bind = False
    h.add(node("n"), *(pod(f"p{i}") for i in range(20)))
    h.run()
    for key in h.binding:
        h.finish_binding(key, Status.error(f"admission webhook denied the request: {refusal}"))
    waits = sorted(entry.ready_at - h.now for entry in h.engine.queue)
    assert 1 <= waits[0] < 1.3 < 1.7 < waits[-1] <= 2
    assert len(set(waits)) == 20


def test_their_nomination_keeps_its_room_from_our_equal_pods_until_it_ends():
    h = cluster(theirs(cpu=3, priority=5), check_hints=True)
    h.patch(theirs(), status={"nominatedNodeName": "n"})
    h.add(ours(cpu=2, priority=5), theirs("third", cpu=2))
    h.run()
    assert h.node_of("ours") is None
    assert h.review_binding("third", "n", dry_run=True) is None  # It is not ours to defend.
    h.patch(theirs(), status={"nominatedNodeName": "far"})
    h.advance(1)
    h.run()
    assert h.node_of("ours") == "n"
    h.delete(theirs())
    assert h.engine.holds() == []


@each_clash
def test_their_nomination_keeps_more_than_resources_but_nothing_from_a_more_urgent_pod(
    our, their, where, problem
):
    h = cluster({**theirs(**their), "status": {"nominatedNodeName": where}}, ours(**our))
    assert h.node_of("ours") is None
    h.add(ours("urgent", priority=1, **our))
    h.run()
    assert h.node_of("urgent") == "n"


def test_a_binding_with_no_review_is_counted_unless_its_pod_is_in_our_own_namespace():
    waiting = [theirs(), theirs("own", namespace="kube-system")]
    h = cluster(*waiting, ours())
    h.add(theirs("direct", nodeName="n"))
    h.review_binding("theirs", "far")
    for each in waiting:
        h.patch(each, spec={"nodeName": "n"})
    assert h.engine.unreviewed_bindings == 1


class Broken(Plugin):
    def find_clashes(self, pod):
        raise ValueError("no")


def test_a_plugin_that_raises_refuses_nothing_and_silences_no_other():
    h = cluster(ours(cpu=3), theirs("small", cpu=1), theirs(cpu=2), plugins=[Broken])
    assert h.review_binding("small", "n") is None
    assert "allocatable cpu" in h.review_binding("theirs", "n")
    assert "Broken.find_clashes for pod default/small raised ValueError" in h.problems[0]
